import numpy as np

from gpuloader.core.digest import digest
from gpuloader.order.base import Lap, Order, Picks, Positions, Variation, tables_to_keep
from gpuloader.order.prescan import UNSHUFFLED, Prescan


class FlatMap(Order):
    """The prescan gives an itemized order for each element of `inner`."""

    itemized = True

    def __init__(self, inner: Order, children: Prescan) -> None:
        self._inner, self._children = inner, children
        self.variation, self.length = children.variation, None
        orders, self._keep = children.results(UNSHUFFLED), tables_to_keep(None)
        self.forward_only = any(order.forward_only for order in orders)
        if self.variation != Variation.REDRAWN:
            self._keep = tables_to_keep(2 * len(orders))
            self.variation = max([self.variation, *(order.variation for order in orders)])
            lengths = [order.length for order in orders]
            self.length = None if None in lengths else sum(lengths)

    def size(self, lap: Lap) -> int:
        return int(lap.tables(self._table, self._keep)(lap)[1][-1]) if self.length is None else self.length

    def picks(self, positions: Positions, lap: Lap) -> Picks:
        orders, starts = lap.tables(self._table, self._keep)(lap)
        parents = np.searchsorted(starts, positions, "right") - 1
        picks = np.empty(len(positions), object)
        for parent in dict.fromkeys(parents.tolist()):
            chosen = parents == parent
            picks[chosen] = orders[parent].picks(positions[chosen] - starts[parent], _child_lap(lap, parent))
        return picks

    def describe(self, lap: Lap) -> str:
        orders, _ = lap.tables(self._table, self._keep)(lap)
        children = (order.describe(_child_lap(lap, parent)) for parent, order in enumerate(orders))
        return f"{self._inner.describe(lap)} flat_map {digest(*children)}"

    def _table(self, lap: Lap) -> tuple[Picks, Positions]:
        orders = self._children.results(lap)
        return orders, np.cumsum([0, *(order.size(_child_lap(lap, parent)) for parent, order in enumerate(orders))])


def _child_lap(lap: Lap, parent: int) -> Lap:
    # Negative, so that no child shares its draws with a turn of a repeat.
    return lap.turn(-2 - parent)
