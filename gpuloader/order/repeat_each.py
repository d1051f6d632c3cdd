from gpuloader.order.base import Lap, Length, Order, Picks, Positions, Stage, Variation


class RepeatEach(Stage):
    def __init__(self, inner: Order, count: int, same_length: bool) -> None:
        self._count, self._same_length = count, same_length
        super().__init__(inner)
        if same_length and self.variation != Variation.FIXED:
            self.variation = Variation.REDRAWN

    def resized(self, length: Length) -> Length:
        return length * (1 if self._same_length else self._count) if self._count else 0

    def picks(self, positions: Positions, lap: Lap) -> Picks:
        return self.inner.picks(positions // self._count, lap)

    def describe(self, lap: Lap) -> str:
        return f"{self.inner.describe(lap)} each {self._count}{' cut' * self._same_length}"
