"""A stream of global batches, so that take, skip and repeat can count them as they count samples."""

import math

from gpuloader.core.columns import objects
from gpuloader.order.base import Lap, Length, Order, Picks, Positions, Stage
from gpuloader.order.repeat import Repeat
from gpuloader.order.slice import Slice


class Batches(Stage):
    """Its picks are (lap, first position). The samples before `start` were delivered by an earlier run."""

    def __init__(self, samples: Order, size: int, drop_remainder: bool, start: int) -> None:
        self._size, self._drop_remainder, self._start = size, drop_remainder, start
        super().__init__(samples)
        self.itemized = True

    def resized(self, length: Length) -> Length:
        if length == math.inf:
            return length
        left = max(length - self._start, 0)
        return left // self._size if self._drop_remainder else -(-left // self._size)

    def picks(self, positions: Positions, lap: Lap) -> Picks:
        return objects((lap, self._start + index * self._size) for index in positions.tolist())

    def describe(self, lap: Lap) -> str:
        return f"{self.inner.describe(lap)} batches {self._drop_remainder}"


def reaches_last_batch(order: Order, first: Length, end: Length) -> bool:
    """Whether these positions hold a lap's last batch, the one that may be short. Lengths must be known."""
    if first >= end:
        return False
    if isinstance(order, Slice):
        return reaches_last_batch(order.inner, order.start + first, order.start + end)
    if isinstance(order, Repeat) and order.inner.length != math.inf:
        period: Length = order.inner.length
        first, end = first % period, first % period + min(end - first, period)
        return reaches_last_batch(order.inner, first, min(end, period)) or reaches_last_batch(
            order.inner, 0, end - period
        )
    if isinstance(order, Repeat):
        return reaches_last_batch(order.inner, first, end)
    return bool(end == order.length)
