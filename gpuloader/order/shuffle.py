import numpy as np

from gpuloader.core.jit import jit
from gpuloader.core.rng import derive_cached, mix
from gpuloader.order.base import Lap, Order, Picks, Positions, Stage, Variation

_ROUNDS = 8
# Narrower halves would leave small data sets with a visibly uneven shuffle.
_MIN_HALF_BITS = 4


class Shuffle(Stage):
    """A permutation of the whole data set that needs no table. `salt` tells a pipeline's shuffles apart."""

    def __init__(self, inner: Order, seed: int | None, reshuffle: bool, salt: int) -> None:
        self.seed, self.reshuffle, self.salt = seed, reshuffle, salt
        self.varies = seed is None or reshuffle
        super().__init__(inner, Variation.REORDERED if self.varies else Variation.FIXED)

    def picks(self, positions: Positions, lap: Lap) -> Picks:
        if not self.rests(lap):
            positions = permute(positions, self.size(lap), np.uint64(self.key(lap)))
        return self.inner.picks(positions, lap)

    def describe(self, lap: Lap) -> str:
        return f"{self.inner.describe(lap)} shuffle {self.seed} {self.reshuffle}"

    def key(self, lap: Lap) -> int:
        seed = lap.seed if self.seed is None else self.seed
        return derive_cached(0, seed, self.salt, lap.key if self.reshuffle else 0)

    def rests(self, lap: Lap) -> bool:
        return self.varies and not lap.shuffling


@jit
def permute(positions: Positions, length: int, key: np.uint64) -> Positions:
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
