"""A user's function applied to every element of a stream, for the stages whose order depends on the results."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.elements import Call
from gpuloader.core.rng import Draw
from gpuloader.core.tree import Tree
from gpuloader.order.base import Lap, Order, Positions, Variation
from gpuloader.sources.base import Source

_CHUNK = 64  # a generator's elements are loaded as they are picked
_ROWS_AT_ONCE = 1 << 16  # as Python's integers, which are large
UNSHUFFLED = Lap(shuffling=False)


class Prescan:
    """It runs once for each row of the source if it can, and else once for each position of each lap.

    `on_row` is a faster form of a call that draws nothing. It takes an element and its row.
    """

    def __init__(
        self, order: Order, source: Source, call: Call, dtype: type, on_row: Callable[[Tree, int], Any] | None = None
    ) -> None:
        self._on_row = on_row
        self._order, self._source, self._call, self._dtype = order, source, call, dtype
        self.variation = Variation.REDRAWN if call.random else order.variation
        self._known: tuple[Positions, NDArray[Any]] = np.empty(0, np.int64), np.empty(0, dtype)
        self._fixed = self._run(UNSHUFFLED) if self.variation == Variation.FIXED else None

    def results(self, lap: Lap) -> NDArray[Any]:
        """One for each position."""
        return self._run(lap) if self._fixed is None else self._fixed

    def _run(self, lap: Lap) -> NDArray[Any]:
        positions, lap = np.arange(self._order.size(lap)), lap.apart()
        if not len(positions):
            return np.empty(0, self._dtype)
        if not (self._order.itemized or self._call.random):
            return self._by_row(self._order.picks(positions, lap))
        chunks = (positions[first : first + _CHUNK] for first in range(0, len(positions), _CHUNK))
        pairs = (pair for chunk in chunks for pair in zip(self._order.picks(chunk, lap), chunk.tolist(), strict=True))
        return np.fromiter((self._judge(pick, Draw(lap.seed, lap.key, at)) for pick, at in pairs), self._dtype)

    def _by_row(self, rows: Positions) -> NDArray[Any]:
        known, results = self._known
        if len(new := _unknown(rows, known)):
            found: NDArray[Any] = np.fromiter(self._judge_rows(new), self._dtype)
            places = np.searchsorted(known, new)
            known, results = self._known = np.insert(known, places, new), np.insert(results, places, found)
        return results[np.searchsorted(known, rows)]

    def _judge_rows(self, rows: Positions) -> Iterator[Any]:
        on_row = self._on_row or self._call_on_row
        for first in range(0, len(rows), _ROWS_AT_ONCE):
            elements = self._source.lazy_elements(chunk := rows[first : first + _ROWS_AT_ONCE].tolist())
            for row in chunk:
                try:
                    result = on_row(next(elements), row)
                except Exception:  # only now is the sample's name needed
                    with self._source.item(row).blamed():
                        raise
                yield result

    def _call_on_row(self, element: Tree, row: int) -> Any:
        return self._call.function(element, Draw(0, 0, row))

    def _judge(self, pick: Any, draw: Draw) -> Any:
        item = self._source.item(pick, lazy=True)
        try:
            return self._call.function(item.load(), draw)
        except Exception:
            with item.blamed():
                raise


def _unknown(rows: Positions, known: Positions) -> Positions:
    """As np.setdiff1d, whose hash table takes longer than a function on labels."""
    rows = np.sort(rows)
    rows = rows[np.diff(rows, prepend=-1) > 0]
    return np.compress(np.searchsorted(known, rows) == np.searchsorted(known, rows, "right"), rows)
