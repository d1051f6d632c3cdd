"""Keeps a rank within the streamed shards that it has at hand, since any other costs a whole download."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.order.base import Lap, Order, Positions
from gpuloader.order.lanes import start_of_share

_TRIES_AT_HAND = 6
_GOLDEN = (5**0.5 - 1) / 2


def share_by_lanes(first: int, end: int, rank: int, ranks: int, period: int) -> Positions:
    """A rank's positions of a step, if the lanes were dealt out for another number of ranks.

    Taking turns would then lead it through all lanes. It takes a run of them instead.
    """
    lanes = _scattered(period)
    firsts = first + (lanes - first) % period
    counts = (end - firsts + period - 1) // period
    places = np.arange(start_of_share(end - first, ranks, rank), start_of_share(end - first, ranks, rank + 1))
    within = (ends := np.cumsum(counts)).searchsorted(places, "right")
    return np.sort(firsts[within] + (places - ends[within] + counts[within]) * period)


@functools.lru_cache(4)
def _scattered(period: int) -> Positions:
    """Neighbouring lanes have one sample more in the same steps. Side by side, they would shift the ranks' runs."""
    return np.argsort(np.arange(period) * _GOLDEN % 1)


def nearby(order: Order, lap: Lap, positions: Positions, shares: NDArray[np.float64], attempts: Any) -> Positions:
    """For each share from 0 to 1, another position. Further attempts go further, since a whole shard may be bad."""
    period, reach = order.period(lap), max(order.shard_size // 4, 1)
    distances = period * (1 + shares * reach + np.maximum(attempts - _TRIES_AT_HAND, 0) ** 2 * order.shard_size)
    stride = np.where(attempts == 1, period, min(lap.ranks, period))  # which also reaches the rank's other lanes
    steps, size = (distances // stride).astype(np.int64) * stride, min(order.size(lap), np.iinfo(np.int64).max)
    others = np.where(positions + steps < size, positions + steps, positions - steps)
    return np.where((others >= 0) & (others < size), others, (shares * min(size, 1 << 53)).astype(np.int64))


def padding(order: Order, lap: Lap, positions: Positions) -> Positions:
    """Those past the end become the last of their lanes."""
    size, period = order.size(lap), order.period(lap)
    return np.where(positions < size, positions, size - period + (positions - size) % period) % size  # type: ignore[no-any-return]
