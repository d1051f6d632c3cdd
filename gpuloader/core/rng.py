"""Keyed random numbers: a draw is a pure function of a key and a counter.

The hash is SplitMix64. Every order and augmentation follows from it, so golden tests pin it.
"""

import functools
import zlib
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.jit import helper, jit

Keys = NDArray[np.uint64]

_STEP, _FIRST, _SECOND = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB
_MASK = 2**64 - 1


def derive(key: int, *counters: int) -> int:
    """`mix` for Python integers, applied once for each counter."""
    for counter in counters:
        key = (key + (counter + 1) * _STEP) & _MASK
        key = ((key ^ key >> 30) * _FIRST) & _MASK
        key = ((key ^ key >> 27) * _SECOND) & _MASK
        key ^= key >> 31
    return key


# For keys that are the same from batch to batch.
derive_cached = functools.lru_cache(1024)(derive)


def salt(name: str, ordinal: int) -> int:
    """Ops and functions are keyed by name, so adding another leaves their draws as they were."""
    return derive(0, zlib.crc32(name.encode()), ordinal)


class Draw(NamedTuple):
    """All that a sample's random draws depend on. `lap` is a hash of the epoch."""

    seed: int
    lap: int
    position: int

    def key(self, salt: int) -> int:
        return derive(0, self.seed, salt, self.lap, self.position)


class Draws(NamedTuple):
    """The same for each sample of a batch."""

    seed: int
    lap: int
    positions: NDArray[np.int64]

    def keys(self, salt: int) -> Keys:
        return sample_keys(np.uint64(derive_cached(0, self.seed, salt, self.lap)), self.positions)

    def at(self, place: int) -> Draw:
        return Draw(self.seed, self.lap, int(self.positions[place]))


@helper
def mix(key: np.uint64, counter: int | np.uint64) -> np.uint64:
    z = key + (np.uint64(counter) + np.uint64(1)) * np.uint64(_STEP)
    z = (z ^ z >> np.uint64(30)) * np.uint64(_FIRST)
    z = (z ^ z >> np.uint64(27)) * np.uint64(_SECOND)
    return z ^ z >> np.uint64(31)


@helper
def uniform(key: np.uint64, counter: int) -> float:
    """Uniform in [0, 1)."""
    return np.float64(mix(key, counter) >> np.uint64(11)) * 2.0**-53


@helper
def below(key: np.uint64, counter: int, limit: int) -> int:
    """Uniform among 0 to limit - 1."""
    return int(uniform(key, counter) * limit)


@jit
def uniforms(keys: Keys, count: int) -> NDArray[np.float64]:
    """The first `count` draws of each key, of shape (count, keys)."""
    draws = np.empty((count, len(keys)))
    for counter in range(count):
        for place in range(len(keys)):
            draws[counter, place] = uniform(keys[place], counter)
    return draws


@jit
def sample_keys(key: np.uint64, positions: NDArray[np.int64]) -> Keys:
    keys = np.empty(len(positions), np.uint64)
    for place in range(len(positions)):
        keys[place] = mix(key, positions[place])
    return keys
