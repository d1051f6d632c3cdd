from gpuloader.core.digest import digest
from gpuloader.order.base import Lap, Order, Picks, Positions


class Subset(Order):
    """Given rows of the source, in a given order."""

    def __init__(self, rows: Positions) -> None:
        self._rows, self._digest, self.length = rows, digest(rows), len(rows)

    def picks(self, positions: Positions, lap: Lap) -> Picks:
        return self._rows[positions]

    def describe(self, lap: Lap) -> str:
        return f"subset {self._digest}"
