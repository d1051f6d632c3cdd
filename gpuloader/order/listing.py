"""The samples that an order holds, whatever the epoch. `labels`, `paths`, `subset` and `split` all count by this."""

from typing import NamedTuple

import numpy as np

from gpuloader.order.base import Order, Positions, Stage, Variation
from gpuloader.order.filter import Filter
from gpuloader.order.flat_map import FlatMap
from gpuloader.order.prescan import UNSHUFFLED
from gpuloader.order.repeat import Repeat
from gpuloader.order.repeat_each import RepeatEach
from gpuloader.order.sample import Sample
from gpuloader.order.shard_shuffle import ShardShuffle
from gpuloader.order.shuffle import Shuffle
from gpuloader.order.shuffles import Shuffling
from gpuloader.order.slice import Slice
from gpuloader.order.subset import Subset

_REPEATING = {Repeat: "repeat", RepeatEach: "repeat_each", Sample: "sample"}


class Listing(NamedTuple):
    order: Order  # it never varies
    shuffles: tuple[Shuffling, ...] = ()  # those that were left out of it
    repeated_by: str | None = None  # the first stage that was left out, and that may deliver a sample again

    def rows(self) -> Positions:
        return all_rows(self.order)


def all_rows(order: Order) -> Positions:
    """Of a finite order whose length is known."""
    positions = np.arange(order.size(UNSHUFFLED))
    return order.picks(positions, UNSHUFFLED) if len(positions) else positions


def listing(order: Order, asker: str) -> Listing:
    """`asker` is the call that an error names."""
    if isinstance(order, FlatMap):
        raise ValueError(
            f"{asker} cannot follow flat_map, whose elements are no rows of the source; use it before flat_map"
        )
    if not isinstance(order, Stage):
        return Listing(order)
    inner = listing(order.inner, asker)
    if isinstance(order, Shuffle) and not isinstance(order, ShardShuffle):  # that one comes with its buffer shuffle
        return inner._replace(shuffles=(*inner.shuffles, Shuffling.of(order)))
    if isinstance(order, Filter):
        if order.variation == Variation.REDRAWN:
            raise ValueError(f"{asker} cannot follow a filter that keeps other samples in each epoch; use it before")
        rows = inner.rows()
        return inner._replace(order=Subset(rows[np.isin(rows, all_rows(order))]))
    if isinstance(order, Slice) and not order.keeps_all:
        if inner.repeated_by:
            raise ValueError(f"{asker} cannot follow take, skip or shard after {inner.repeated_by}; use it before them")
        if order.variation != Variation.FIXED:
            raise ValueError(
                f"{asker} cannot follow take, skip or shard of a shuffle that changes with the epoch or the loader's "
                "seed, since their samples change too; use it before them, or pick the samples with .split([0.8, 0.2])"
            )
        return Listing(order)
    return inner._replace(repeated_by=inner.repeated_by or _REPEATING.get(type(order)))
