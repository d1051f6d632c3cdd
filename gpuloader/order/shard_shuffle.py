"""Shuffling for sources whose rows are unpacked in parts: the parts change places, and each keeps its order."""

import logging
import math

import numpy as np

from gpuloader.core import cache
from gpuloader.core.digest import digest
from gpuloader.core.rng import derive
from gpuloader.order.base import Lap, Order, Picks, Positions, Variation
from gpuloader.order.repeat import Repeat
from gpuloader.order.shuffle import Shuffle, permute
from gpuloader.sources.base import Source
from gpuloader.sources.shards.table import ShardTable


class ShardShuffle(Shuffle):
    def __init__(self, inner: Order, starts: Positions, seed: int | None, reshuffle: bool, salt: int) -> None:
        super().__init__(inner, seed, reshuffle, salt)
        self._starts, self._counts = starts, np.diff(starts, append=inner.size(Lap()))

    def picks(self, positions: Positions, lap: Lap) -> Picks:
        if self.rests(lap):
            return self.inner.picks(positions, lap)
        ends, shifts = lap.tables(self._layout)(derive(self.key(lap), -2))
        return self.inner.picks(positions + shifts[ends.searchsorted(positions, "right")], lap)

    def describe(self, lap: Lap) -> str:
        return f"{super().describe(lap)} shards {digest(self._starts)}"

    def _layout(self, key: int) -> tuple[Positions, Positions]:
        """For the parts in their new order: where each ends, and how far it is from where it was."""
        order = permute(np.arange(len(self._starts)), len(self._starts), np.uint64(key))
        ends = np.cumsum(self._counts[order])
        return ends, self._starts[order] + self._counts[order] - ends


def with_shards_shuffled(order: Order, source: Source, seed: int | None, reshuffle: bool, salt: int) -> Order:
    """What goes under a buffer shuffle. An order that is shuffled already, or of another source, stays as it is."""
    if not isinstance(source, ShardTable) or (source.parts["bytes"] < 0).all():
        return order
    if isinstance(order, Repeat):
        return Repeat(with_shards_shuffled(order.inner, source, seed, reshuffle, salt), order.count)
    if order.variation != Variation.FIXED or order.itemized or not order.length or order.length > source.length:
        return order
    parts = source.parts["start"].searchsorted(order.picks(np.arange(order.length), Lap()), "right")
    return ShardShuffle(order, np.flatnonzero(np.diff(parts, prepend=-1)), seed, reshuffle, salt)


def warn_of_fixed_shards(order: Order, source: Source, buffer_size: int) -> None:
    """Shards that are read in place stay in their order, since saved states rest on it."""
    if not isinstance(source, ShardTable) or len(source.parts) < 2 or (source.parts["bytes"] >= 0).any():
        return
    while isinstance(order, Repeat):
        order = order.inner
    if order.variation == Variation.FIXED and 2 * buffer_size < min(order.length or 0, source.length):
        logging.getLogger("gpuloader").warning(
            f"gpuloader: shuffle({buffer_size}) mixes only neighbours among the {source.length:,} samples of "
            f"{source.description}, so every epoch goes through the shards in the same order; write shuffle(), "
            "which mixes all of them and needs no buffer for uncompressed shards"
        )


def warn_of_thrashing(source: Source, buffer_size: int | None) -> None:
    if not isinstance(source, ShardTable):
        return
    sizes, capacity = np.maximum(source.parts["bytes"], 0), cache.capacity()
    total = int(sizes.sum())
    rows = max(capacity - 2 * int(sizes.max()), 0) * source.length // max(total, 1)
    # A sample stays in a buffer of size B for up to about B ln B steps.
    fitting = max(int(rows / math.log(max(rows, 3))), 2)
    if total > capacity and (buffer_size is None or buffer_size > fitting):
        logging.getLogger("gpuloader").warning(
            f"gpuloader: shuffle({buffer_size or ''}) will unpack the shards of {source.description} again and again, "
            f"since they take {total / 1e9:.3g} GB and the cache holds {capacity / 1e9:.3g} GB; write "
            f".shuffle({fitting}), which shuffles the shards and then within a window, or raise {cache.SIZE_VARIABLE}"
        )
