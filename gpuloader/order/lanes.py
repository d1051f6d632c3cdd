"""The order of streamed shards, which lets each rank fetch shards of its own.

The shards are laid end to end and cut into lanes of equal length. Position p is the next sample of lane p mod K. Ranks
take turns through the positions and K is a multiple of their number, so each stays in its own lanes.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuloader.core.jit import jit
from gpuloader.core.rng import derive, derive_cached, mix
from gpuloader.order.base import Lap, Length, Order, Picks, Positions, Variation
from gpuloader.order.shuffle import permute
from gpuloader.order.slice import Slice

# Small jobs share one number of lanes, and so one order.
_SMALL_JOBS, _THEIR_LANES, _LANES_A_RANK = (1, 2, 3, 4, 6), 12, 3


class ShuffleSettings(NamedTuple):
    buffer_size: int | None
    seed: int | None
    reshuffle: bool
    salt: int


class Lanes(Order):
    """`bounds` are each shard's first row, and the end of the last."""

    length: int

    def __init__(self, bounds: Positions, shuffling: ShuffleSettings | None = None) -> None:
        self.bounds, self.shuffling = np.unique(bounds), shuffling
        self.length = int(self.bounds[-1] - self.bounds[0])
        self.shard_size = max(self.length // max(len(self.bounds) - 1, 1), 1)
        self.variation = Variation.REORDERED if shuffling else Variation.FIXED

    def between(self, start: Length, stop: Length) -> "Lanes":
        """These samples, counted in the order of the shards."""
        first = int(self.bounds[0])
        return Lanes(self.bounds.clip(first + min(start, self.length), first + min(stop, self.length)), self.shuffling)

    def part(self, parts: int, index: int) -> "Lanes":
        start = start_of_share(self.length, parts, index)
        return self.between(start, start_of_share(self.length, parts, index + 1))

    def period(self, lap: Lap) -> int:
        if not (self.shuffling and lap.shuffling):
            return lap.ranks
        return _THEIR_LANES if lap.ranks in _SMALL_JOBS else _LANES_A_RANK * lap.ranks

    def picks(self, positions: Positions, lap: Lap) -> Picks:
        if not (self.shuffling and lap.shuffling):
            turns, lanes = np.divmod(positions, lap.ranks)
            return self.bounds[0] + lap.tables(self._lane_starts)(lap.ranks, lap.ranks)[lanes] + turns  # type: ignore[no-any-return]
        size, seed, reshuffle, salt = self.shuffling
        period, shards = self.period(lap), min((size or 1) / self.shard_size, len(self.bounds) - 1)
        count = period * math.ceil(shards / period)
        turns, lanes = np.divmod(positions, count)
        places = lap.tables(self._lane_starts)(count, period // _LANES_A_RANK)[lanes] + turns
        key = derive_cached(0, lap.seed if seed is None else seed, salt, lap.key if reshuffle else 0)
        order, ends = lap.tables(self._shuffled_shards)(key)
        return _rows(places, ends.searchsorted(places, "right"), order, ends, self.bounds, np.uint64(key))

    def describe(self, lap: Lap) -> str:
        shuffled = " shuffle {} {} {}".format(*self.shuffling) if self.shuffling else ""
        return f"lanes {self.bounds[0]} {self.bounds[-1]}{shuffled}"

    def _lane_starts(self, count: int, ranks: int) -> Positions:
        """A rank's lanes lie side by side, so that few shards are split between ranks."""
        lanes, starts = np.argsort(np.arange(count) % ranks, kind="stable"), np.empty(count, np.int64)
        lengths = self.length // count + (lanes < self.length % count)
        starts[lanes] = np.cumsum(lengths) - lengths
        return starts

    def _shuffled_shards(self, key: int) -> tuple[Positions, Positions]:
        """Their new order, and where each ends in it."""
        counts = np.diff(self.bounds)
        order = permute(np.arange(len(counts)), len(counts), np.uint64(derive(key, -2)))
        return order, np.cumsum(counts[order])


class LaneShare(Slice):
    """shard(), for which the shards are dealt out as they would be to as many ranks."""

    def __init__(self, inner: Order, parts: int, index: int) -> None:
        self._parts = parts
        super().__init__(inner, index, step=parts)

    def period(self, lap: Lap) -> int:
        return max(self.inner.period(self._dealt(lap)) // self._parts, 1)

    def picks(self, positions: Positions, lap: Lap) -> Picks:
        return super().picks(positions, self._dealt(lap))

    def _dealt(self, lap: Lap) -> Lap:
        return replace(lap, ranks=lap.ranks * self._parts)


def start_of_share(length: int, parts: int, index: int) -> int:
    """Shares as large as those that taking turns gives."""
    return index * (length // parts) + min(index, length % parts)


@jit
def _rows(
    places: Positions, within: Positions, order: Positions, ends: Positions, bounds: Positions, key: np.uint64
) -> Positions:
    """A shard is at hand as a whole, so all its samples change places, whatever the buffer's size."""
    rows = np.empty(len(places), np.int64)
    for index in range(len(places)):
        shard = order[within[index]]
        count = bounds[shard + 1] - bounds[shard]
        rows[index] = places[index] - ends[within[index]] + count
        rows[index] = bounds[shard] + permute(rows[index : index + 1], count, mix(key, shard))[0]
    return rows
