"""take, skip and shard. Before a shuffle, they choose the same samples of a stream for any number of ranks."""

import functools
import math
from dataclasses import replace

from gpuloader.batch.definition import Definition
from gpuloader.order.base import Length, Order
from gpuloader.order.lanes import Lanes, LaneShare
from gpuloader.order.slice import Slice
from gpuloader.pipeline.batching import with_counting


def with_slice(definition: Definition, start: Length = 0, stop: Length = math.inf) -> Definition:
    order = definition.order
    if isinstance(order, Lanes) and not (order.shuffling or definition.batching):
        return replace(definition, order=order.between(start, stop))
    return with_counting(definition, functools.partial(Slice, start=start, stop=stop))


def share(order: Order, parts: int, index: int) -> Order:
    if isinstance(order, Lanes) and not order.shuffling:
        return order.part(parts, index)
    return LaneShare(order, parts, index) if order.shard_size else Slice(order, index, step=parts)
