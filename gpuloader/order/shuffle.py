from dataclasses import dataclass

import numpy as np

from gpuloader.jit import jit
from gpuloader.order.base import Order, Positions
from gpuloader.rng import derive, mix

_ROUNDS = 8
# Narrower halves would leave small data sets with a visibly uneven shuffle.
_MIN_HALF_BITS = 4


@dataclass(frozen=True)
class Shuffle:
    """A permutation of the whole data set that needs no table."""

    inner: Order
    length: int
    seed: int | None
    reshuffle: bool
    ordinal: int  # tells a pipeline's shuffles apart

    def rows(self, positions: Positions, seed: int, lap: int) -> Positions:
        key = derive(0, seed if self.seed is None else self.seed, self.ordinal, lap if self.reshuffle else 0)
        return self.inner.rows(_permute(positions, self.length, np.uint64(key)), seed, lap)


@jit
def _permute(positions: Positions, length: int, key: np.uint64) -> Positions:
    """A Feistel network over the next power of four, applied again until it lands below `length`."""
    bits = _MIN_HALF_BITS
    while 1 << 2 * bits < length:
        bits += 1
    mask = (1 << bits) - 1
    values, places, count = positions.copy(), np.arange(len(positions)), len(positions)
    results = np.empty(count, np.int64)
    while count:
        for turn in range(_ROUNDS):
            for index in range(count):  # innermost, so that it vectorizes
                high, low = values[index] >> bits, values[index] & mask
                values[index] = low << bits | high ^ (np.int64(mix(key, low * _ROUNDS + turn)) & mask)
        left = 0
        for index in range(count):
            results[places[index]] = values[left] = values[index]
            places[left] = places[index]
            left += values[index] >= length
        count = left
    return results
