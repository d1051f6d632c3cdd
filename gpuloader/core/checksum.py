"""A checksum of 128 bits that keeps pace with the processor's cache. It tells files apart, but is not cryptographic.

Each block is summed as in UMAC's NH (Black and others, 1999), which LLVM turns into vector code.
"""

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.jit import helper
from gpuloader.core.rng import derive, mix

Checksum = tuple[np.uint64, np.uint64]

_BLOCK_WORDS = 256
_KEYS = np.array([derive(0, index) for index in range(_BLOCK_WORDS)], np.uint64)
_HALF, _LOW = np.uint64(32), np.uint64(2**32 - 1)


@helper
def checksum_of_words(words: NDArray[np.uint64], first: np.uint64, second: np.uint64) -> Checksum:
    """It goes on from the checksum `first`, `second`."""
    for start in range(0, len(words), _BLOCK_WORDS):
        block, products, total = words[start : start + _BLOCK_WORDS], np.uint64(0), np.uint64(0)
        for index in range(len(block)):
            keyed = block[index] ^ _KEYS[index]
            products += (keyed & _LOW) * (keyed >> _HALF)
            total += keyed  # a product loses one half where the other is zero
        first = mix(first, products)
        second = mix(second ^ first, total)
    return mix(first, second), second


@helper
def checksum(data: NDArray[np.uint8]) -> Checksum:
    whole, rest = len(data) // 8 * 8, np.uint64(0)
    for index in range(whole, len(data)):
        rest = rest << np.uint64(8) | np.uint64(data[index])
    return checksum_of_words(data[:whole].view(np.uint64), mix(rest, len(data)), mix(~rest, len(data)))
