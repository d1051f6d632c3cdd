"""Notices take(n) and skip(n) that are meant to split a data set, but whose input is shuffled anew in each epoch."""

import logging
import math
import weakref
from typing import Any

from gpuloader.batch.definition import Definition
from gpuloader.order.base import Length, Order, Stage
from gpuloader.order.lanes import Lanes
from gpuloader.order.shuffle import Shuffle

# Either half alone is ordinary: take draws a subset, and skip resumes. So each waits here for the other, for as long
# as its input lives. The key holds no identity, since scripts often build the source once for each half.
_halves: "weakref.WeakValueDictionary[tuple[Any, ...], Order]" = weakref.WeakValueDictionary()


def warn_of_leak(definition: Definition, stage: str, count: Length) -> None:
    order, batching = definition.order, definition.batching
    if order.length == math.inf or count in (0, math.inf) or not _reshuffles(order):
        return
    cut = definition.source.description, order.length, batching and batching.size, count
    if _halves.pop((*cut, "skip" if stage == "take" else "take"), None) is None:
        _halves[(*cut, stage)] = order
        return
    advice = (
        "write training, validation = pipeline.split([0.8, 0.2]), or put .shuffle(seed=0, "
        "reshuffle_each_iteration=False) before them"
    )
    leak = "changes in each epoch, so over the epochs both get the same samples"
    if order.shard_size:
        leak = "in a stream may change with the epoch and with the number of ranks, so both may get the same samples"
    logging.getLogger("gpuloader").warning(
        f"gpuloader: take({count}) and skip({count}) follow a shuffle that {leak}; to split a data set, "
        f"{'put them before it' if order.shard_size else advice}"
    )


def _reshuffles(order: Order) -> bool:
    if isinstance(order, Lanes):  # whose order also depends on the number of ranks
        return bool(order.shuffling)
    return (isinstance(order, Shuffle) and order.reshuffle) or (isinstance(order, Stage) and _reshuffles(order.inner))
