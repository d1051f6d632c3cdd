"""What every ordering stage has in common."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.rng import derive_cached

Positions = NDArray[np.int64]
Picks = NDArray[Any]  # rows of the source, or Items if the order is `itemized`
Length = Any  # an int, or math.inf
Method = TypeVar("Method", bound=Callable[..., Any])

MAX_LENGTH = 1 << 62


class Variation(IntEnum):
    """How a stream differs between epochs, repeats and seeds."""

    FIXED = 0
    REORDERED = 1
    REDRAWN = 2  # it may hold other elements


class Memo:
    """Keeps the last few results of stages' methods for a run, since stages themselves never change."""

    def __init__(self) -> None:
        self._cached = functools.lru_cache(256)(lambda method, keep: functools.lru_cache(keep)(method))

    def __call__(self, method: Method, keep: int = 4) -> Method:
        return self._cached(method, keep)  # type: ignore[return-value]

    def clear(self) -> None:
        self._cached.cache_clear()


@dataclass(frozen=True)
class Lap:
    """One time through a stream. `key` is a hash of the epoch and of the repeats further down."""

    seed: int = 0
    key: int = 0
    shuffling: bool = True  # without it, a stream that is only REORDERED comes in a fixed order
    tables: Memo = field(default_factory=Memo, compare=False)
    replays: Memo = field(default_factory=Memo, compare=False)
    ranks: int = 1  # that the epoch began with, and that streamed shards are dealt out for

    def turn(self, number: int) -> "Lap":
        return Lap(self.seed, derive_cached(self.key, number), self.shuffling, self.tables, self.replays, self.ranks)

    def apart(self) -> "Lap":
        """For reading a forward-only stream without disturbing its other reader."""
        return replace(self, replays=Memo())


def tables_to_keep(length: Length | None) -> int:
    """A shuffle after a repeat reads from all turns at once, so as many of their tables are kept as 128 MB hold."""
    return 4 if length is None else int(min(max(2**24 // max(length, 1), 4), 1024))


class Order(ABC):
    length: Length | None  # None if it differs from lap to lap; it is then finite
    variation = Variation.FIXED
    itemized = False
    forward_only = False
    shard_size = 0  # the samples in an average shard, if it streams shards

    def size(self, lap: Lap) -> Length:
        return self.length

    def period(self, lap: Lap) -> int:
        """Positions that lie a small multiple of this apart come from the same few streamed shards."""
        return 1

    @abstractmethod
    def picks(self, positions: Positions, lap: Lap) -> Picks: ...

    @abstractmethod
    def describe(self, lap: Lap) -> str:
        """Equal only for equal orders. Saved states hold its hash, so it must never change."""


class SourceOrder(Order):
    def __init__(self, length: Length) -> None:
        self.length = length

    def picks(self, positions: Positions, lap: Lap) -> Picks:
        return positions

    def describe(self, lap: Lap) -> str:
        return "rows"


class Stage(Order):
    """An order on top of another. Subclasses set their own fields before they call this constructor."""

    def __init__(self, inner: Order, variation: Variation = Variation.FIXED) -> None:
        self.inner, self.variation = inner, max(inner.variation, variation)
        self.itemized, self.forward_only, self.shard_size = inner.itemized, inner.forward_only, inner.shard_size
        self.length = None if inner.length is None else self.resized(inner.length)
        if self.length is not None and MAX_LENGTH < self.length < math.inf:
            raise ValueError(f"the stream would have {self.length} elements, above 2**62; use repeat() without a count")

    def resized(self, length: Length) -> Length:
        return length

    def period(self, lap: Lap) -> int:
        return self.inner.period(lap)

    def size(self, lap: Lap) -> Length:
        return self.resized(self.inner.size(lap)) if self.length is None else self.length
