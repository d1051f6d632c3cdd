"""What the orders of `batch_by_aspect` have in common.

An epoch is cut into windows of steps. Within each, the samples change places so that those of a step suit one shape.
So the epoch keeps its length, a state stays one position, and no rank needs a size from outside the window.
"""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.once import Once
from gpuloader.order.base import Lap, Length, Order, Picks, Positions, Stage
from gpuloader.sources.aspects import Aspects, Ratios

Shape = tuple[int, int]
Numbers = NDArray[np.int16]  # of shapes

_PICKS_AT_ONCE = 1 << 14  # a repeat goes through all of them for each of its turns


@dataclass(frozen=True, eq=False)
class Buckets:
    """`shapes` go from the tallest to the widest, and so do a stream's `shares`."""

    shapes: tuple[Shape, ...]
    aspects: Aspects
    shares: tuple[float, ...] | None = None
    window: int | None = None
    once: Once = field(default_factory=Once)
    measured: dict[str, Any] = field(default_factory=dict)  # what holds for all epochs

    @property
    def ratios(self) -> NDArray[np.float64]:
        return np.array([width / height for height, width in self.shapes])

    def nearest(self, ratios: NDArray[Any]) -> Numbers:
        """The shape that crops the least of each."""
        own = self.ratios
        return np.sqrt(own[:-1] * own[1:]).searchsorted(ratios).astype(np.int16)


class Bucketed(Stage):
    """`batch` is the global batch size. The last window takes in the steps that would not fill another."""

    def __init__(self, inner: Order, buckets: Buckets, batch: int, drop_remainder: bool) -> None:
        self._buckets, self._batch, self._drop_remainder = buckets, batch, drop_remainder
        super().__init__(inner)

    @abstractmethod
    def _steps(self, lap: Lap) -> int:
        """Of a window, unless the user has chosen."""

    @abstractmethod
    def _shapes(self, lap: Lap, window: int) -> Numbers:
        """For each of its steps."""

    @abstractmethod
    def _group(self, lap: Lap, window: int, group: int) -> tuple[Positions, Positions]:
        """The positions of the window that leave this remainder by `period`, and their rows."""

    def shape(self, position: int, lap: Lap) -> Shape:
        window = int(self.window_of(position, lap))
        return self._buckets.shapes[self._shapes(lap, window)[(position - window * self._span(lap)) // self._batch]]

    def picks(self, positions: Positions, lap: Lap) -> Picks:
        rows, period = np.empty_like(positions), self.period(lap)
        keys = self.window_of(positions, lap) * period + positions % period
        for key in np.unique(keys).tolist():
            own, dealt = self._group(lap, *divmod(key, period))
            rows[keys == key] = dealt[own.searchsorted(positions[keys == key])]
        return rows

    def alike(self, position: int, key: int, lap: Lap) -> int | None:
        """The row of a sample that gets the same shape in another step, and lies in the same streamed shards."""
        window = int(self.window_of(position, lap))
        (positions, rows), shapes = self._group(lap, window, position % self.period(lap)), self._shapes(lap, window)
        steps, step = ((each - window * self._span(lap)) // self._batch for each in (positions, np.int64(position)))
        others = rows[(shapes[steps] == shapes[step]) & (steps != step)]
        return int(others[key % len(others)]) if len(others) else None

    def window_of(self, positions: Any, lap: Lap) -> Any:
        return np.minimum(positions // self._span(lap), self._last_window(lap))

    def describe(self, lap: Lap) -> str:
        buckets = self._buckets  # only the shapes' ratios count, so a run may go on at another resolution
        settings = buckets.ratios.tolist(), buckets.aspects.description, buckets.shares, buckets.window
        return f"{self.inner.describe(lap)} aspect {' '.join(map(str, settings))} {self._drop_remainder}"

    def _span(self, lap: Lap) -> int:
        return (self._buckets.window or self._steps(lap)) * self._batch

    def _end(self, lap: Lap) -> Length:
        """The samples that are dropped are those that `batch` would drop, whatever their shapes."""
        size = min(self.size(lap), np.iinfo(np.int64).max)
        return size - size % self._batch if self._drop_remainder else size

    def _last_window(self, lap: Lap) -> int:
        return int(max(self._end(lap) // self._span(lap) - 1, 0))

    def _bounds(self, lap: Lap, window: int) -> tuple[int, int]:
        start = window * self._span(lap)
        return start, self._end(lap) if window == self._last_window(lap) else start + self._span(lap)

    def _inner_rows(self, positions: Positions, lap: Lap) -> Positions:
        chunks = (positions[first : first + _PICKS_AT_ONCE] for first in range(0, len(positions), _PICKS_AT_ONCE))
        return np.concatenate([positions[:0], *(self.inner.picks(chunk, lap) for chunk in chunks)])

    def _ratios(self, rows: Positions) -> Ratios:
        """A sample of unknown size is most likely bad. It goes with the usual ones, among which it has substitutes."""
        ratios = self._buckets.aspects.of(rows) if len(rows) else np.empty(0, np.float32)
        known = np.sort(ratios[~np.isnan(ratios)])
        return np.where(np.isnan(ratios), known[len(known) // 2] if len(known) else np.float32(1), ratios)
