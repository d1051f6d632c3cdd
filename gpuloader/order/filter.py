import numpy as np

from gpuloader.digest import digest
from gpuloader.order.base import Lap, Order, Picks, Positions, Stage, Variation
from gpuloader.order.survey import UNSHUFFLED, Survey


class Filter(Stage):
    def __init__(self, inner: Order, verdicts: Survey) -> None:
        super().__init__(inner, verdicts.variation)
        self._verdicts = verdicts
        self.length = None if self.variation == Variation.REDRAWN else len(self._kept(UNSHUFFLED))

    def size(self, lap: Lap) -> int:
        return len(lap.tables(self._kept)(lap)) if self.length is None else self.length

    def picks(self, positions: Positions, lap: Lap) -> Picks:
        return self.inner.picks(lap.tables(self._kept)(lap)[positions], lap)

    def describe(self, lap: Lap) -> str:
        return f"{self.inner.describe(lap)} filter {digest(lap.tables(self._kept)(lap))}"

    def _kept(self, lap: Lap) -> Positions:
        return np.flatnonzero(self._verdicts.results(lap))
