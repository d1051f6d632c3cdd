import numpy as np

from gpuloader.core.digest import digest
from gpuloader.order.base import Lap, Order, Picks, Positions, Stage, Variation, tables_to_keep
from gpuloader.order.prescan import UNSHUFFLED, Prescan


class Filter(Stage):
    def __init__(self, inner: Order, verdicts: Prescan) -> None:
        super().__init__(inner, verdicts.variation)
        self._verdicts, self._keep = verdicts, tables_to_keep(inner.length)
        self.length = None if self.variation == Variation.REDRAWN and inner.length != 0 else len(self._kept(UNSHUFFLED))

    def size(self, lap: Lap) -> int:
        return len(lap.tables(self._kept, self._keep)(lap)) if self.length is None else self.length

    def picks(self, positions: Positions, lap: Lap) -> Picks:
        return self.inner.picks(lap.tables(self._kept, self._keep)(lap)[positions], lap)

    def describe(self, lap: Lap) -> str:
        return f"{self.inner.describe(lap)} filter {digest(lap.tables(self._kept, self._keep)(lap))}"

    def _kept(self, lap: Lap) -> Positions:
        return np.flatnonzero(self._verdicts.results(lap))
