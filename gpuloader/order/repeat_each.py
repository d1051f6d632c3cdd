from gpuloader.order.base import Lap, Length, Order, Picks, Positions, Stage


class RepeatEach(Stage):
    def __init__(self, inner: Order, count: int) -> None:
        self._count = count
        super().__init__(inner)

    def resized(self, length: Length) -> Length:
        return length * self._count if self._count else 0

    def picks(self, positions: Positions, lap: Lap) -> Picks:
        return self.inner.picks(positions // self._count, lap)

    def describe(self, lap: Lap) -> str:
        return f"{self.inner.describe(lap)} each {self._count}"
