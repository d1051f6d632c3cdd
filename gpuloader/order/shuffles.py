"""Which orders a shuffle() stage takes, on this input."""

import copy
import math
from typing import NamedTuple

import numpy as np

from gpuloader.order.base import Order
from gpuloader.order.buffer_shuffle import BufferShuffle
from gpuloader.order.lanes import Lanes, ShuffleSettings
from gpuloader.order.mix import Mix
from gpuloader.order.repeat import Repeat
from gpuloader.order.shard_shuffle import warn_of_fixed_shards, warn_of_thrashing, with_shards_shuffled
from gpuloader.order.shuffle import Shuffle
from gpuloader.sources.base import Source
from gpuloader.sources.joined import JoinedFiles
from gpuloader.sources.shards.table import ShardTable


class Shuffling(NamedTuple):
    buffer_size: int | None
    seed: int | None
    reshuffle: bool
    salt: int

    @classmethod
    def of(cls, order: Shuffle) -> "Shuffling":
        size = order.buffer_size if isinstance(order, BufferShuffle) else None
        return cls(size, order.seed, order.reshuffle, order.salt)

    def on(self, order: Order, source: Source) -> Order:
        size, keys = self.buffer_size, (self.seed, self.reshuffle, self.salt)
        if order.shard_size and size != 1:
            return self._within_lanes(order)
        if size is None:
            return Shuffle(order, *keys)
        if size == 1:
            return order
        return BufferShuffle(with_shards_shuffled(order, _as_shards(source), *keys), size, *keys)

    def warn_if_poor(self, order: Order, source: Source) -> None:
        if order.shard_size:
            return
        warn_of_thrashing(shards := _as_shards(source), self.buffer_size)
        if self.buffer_size and self.buffer_size > 1:
            warn_of_fixed_shards(order, shards, self.buffer_size)

    def _within_lanes(self, order: Order) -> Order:
        """A shuffle across the lanes would have every rank fetch every shard."""
        if isinstance(order, Lanes):
            return Lanes(order.bounds, ShuffleSettings(*self))
        if isinstance(order, Repeat):
            return Repeat(self._within_lanes(order.inner), order.count)
        if isinstance(order, Mix):
            return Mix(list(map(self._within_lanes, order.inputs)), order.starts, order.weights, order.salt)
        if not order.shard_size and order.length != math.inf:  # in a mix with a stream
            return Shuffle(order, self.seed, self.reshuffle, self.salt)
        raise ValueError(
            "a stream is shuffled by dealing out its shards, which cannot follow repeat_each, nor a take, skip or "
            "shard that comes after a shuffle, repeat or mix; put shuffle before that stage"
        )


def _as_shards(source: Source) -> Source:
    """For joined shards, a table that has only the right `parts`, `length` and `description`."""
    if not isinstance(source, JoinedFiles):
        return source
    tables = [each for each in source.origins.sources if isinstance(each, ShardTable)]
    if not tables:
        return source
    numbers, sizes = np.empty(source.length, np.int64), list[int]()
    for table, places, rows in source.origins.grouped(np.arange(source.length)):
        if isinstance(table, ShardTable):
            numbers[places] = len(sizes) + table.parts["start"].searchsorted(rows, "right") - 1
            sizes += table.parts["bytes"].tolist()
        else:
            numbers[places] = len(sizes)
            sizes.append(-1)
    starts = np.flatnonzero(np.diff(numbers, prepend=-1))
    used, first = np.unique(numbers[starts], return_index=True)
    shards, parts = copy.copy(tables[0]), np.zeros(len(starts), tables[0].parts.dtype)
    parts["start"], parts["bytes"] = starts, -1
    parts["bytes"][first] = np.array(sizes)[used]  # a part that comes up again takes no more room
    shards.parts, shards.length, shards.description = parts, source.length, source.description
    return shards
