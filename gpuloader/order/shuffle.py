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
    results = np.empty(len(positions), np.int64)
    for place in range(len(positions)):
        value = positions[place]
        while True:
            high, low = value >> bits, value & mask
            for turn in range(_ROUNDS):
                high, low = low, high ^ (np.int64(mix(key, low * _ROUNDS + turn)) & mask)
            value = high << bits | low
            if value < length:
                break
        results[place] = value
    return results
