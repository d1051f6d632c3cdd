import math

from gpuloader.order.base import Lap, Length, Order, Picks, Positions, Stage, Variation


class Slice(Stage):
    """take, skip and shard."""

    def __init__(self, inner: Order, start: Length = 0, stop: Length = math.inf, step: int = 1) -> None:
        self.start, self._stop, self._step = start, stop, step
        super().__init__(inner)
        if self.variation != Variation.FIXED and self.length != inner.length:
            self.variation = Variation.REDRAWN

    @property
    def keeps_all(self) -> bool:
        return self.start == 0 and self._step == 1 and self._stop >= (self.inner.length or math.inf)

    def resized(self, length: Length) -> Length:
        stop = min(self._stop, length)
        if stop <= self.start:
            return 0
        return stop if stop == math.inf else len(range(self.start, stop, self._step))

    def picks(self, positions: Positions, lap: Lap) -> Picks:
        return self.inner.picks(self.start + self._step * positions, lap)

    def describe(self, lap: Lap) -> str:
        return f"{self.inner.describe(lap)} slice {self.start} {self._stop} {self._step}"
