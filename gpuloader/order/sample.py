from dataclasses import replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.digest import digest
from gpuloader.core.rng import derive, sample_keys
from gpuloader.order.base import Lap, Length, Order, Picks, Positions, Stage, Variation
from gpuloader.order.prescan import UNSHUFFLED


class Weigher(Protocol):
    variation: Variation

    def results(self, lap: Lap) -> NDArray[Any]:
        """A weight for each position."""


class Sample(Stage):
    """Draws with replacement. A shuffle of the input is left out, so that each weight stays with its element."""

    def __init__(self, inner: Order, weights: NDArray[np.float64] | Weigher, count: int | None, salt: int) -> None:
        self._weights, self._count, self._salt = weights, count, salt
        super().__init__(inner, Variation.REDRAWN)
        self.length = self.length if count is None else count
        varies = inner.variation if isinstance(weights, np.ndarray) else weights.variation
        self._fixed = None if varies == Variation.REDRAWN else self._running_sum(UNSHUFFLED)
        if inner.length is not None and isinstance(weights, np.ndarray):
            _check(weights, inner.length, self.length)

    def resized(self, length: Length) -> Length:
        return length if self._count is None else self._count

    def picks(self, positions: Positions, lap: Lap) -> Picks:
        sums = self._sums(lap)
        keys = sample_keys(np.uint64(derive(0, lap.seed, self._salt, lap.key)), positions)
        chosen = np.searchsorted(sums, (keys >> np.uint64(11)) * 2.0**-53, "right")
        return self.inner.picks(chosen, lap if self._fixed is None else replace(lap, shuffling=False))

    def describe(self, lap: Lap) -> str:
        return f"{self.inner.describe(lap)} sample {self._count} {digest(self._sums(lap))}"

    def _sums(self, lap: Lap) -> NDArray[np.float64]:
        return lap.tables(self._running_sum)(lap) if self._fixed is None else self._fixed

    def _running_sum(self, lap: Lap) -> NDArray[np.float64]:
        """It ends at exactly 1."""
        weights = self._weights if isinstance(self._weights, np.ndarray) else self._weights.results(lap)
        _check(weights, self.inner.size(lap), self.size(lap))
        if not weights.any():
            return weights
        sums = np.cumsum(weights / weights.max())
        return sums / sums[-1]  # type: ignore[no-any-return]


def _check(weights: NDArray[np.float64], elements: int, count: Length) -> None:
    if weights.shape != (elements,):
        raise ValueError(f"sample's weights have shape {weights.shape}, for {elements} elements; pass one for each")
    if len(wrong := weights[~(np.isfinite(weights) & (weights >= 0))]):
        raise ValueError(f"sample's weights hold {wrong[0]}; pass finite numbers of at least 0")
    if count and not weights.any():
        raise ValueError(f"none of sample's {elements} weights is above 0; give some element a chance")
