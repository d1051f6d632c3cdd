"""A Combine pass, by the rule in plan/combines.py. The twin of combine.cu."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.backends.cpu.effect import Area
from gpuloader.backends.cpu.levels import blend
from gpuloader.core.jit import fetch_add, jit_nogil

_STRETCH = 4096  # bytes whose sums stay in the cache


@jit_nogil
def apply_combines(
    data: NDArray[np.uint8],
    sources: NDArray[np.int64],
    targets: Area,
    records: NDArray[Any],
    in_turn: bool,
    cursor: NDArray[np.int64],
) -> None:
    """Several threads run this at once. `sources` has the images' area, and then each chain's."""
    sums = np.empty(_STRETCH, np.float32)
    while True:
        place = fetch_add(cursor, 0, 1)
        if place >= len(targets):
            return
        record, size = records[place], 3 * targets[place, 1] * targets[place, 2]
        own, share = record.own, record.share
        for first in range(0, size, _STRETCH):
            image, result = data[sources[0, place, 0] + first :], data[targets[place, 0] + first :]
            count = min(_STRETCH, size - first)
            for index in range(count):
                result[index], sums[index] = image[index], own * np.float32(image[index])
            for chain in range(len(sources) - 1):
                other, weight = data[sources[1 + chain, place, 0] + first :], record.weights[chain]
                for index in range(count if in_turn else 0):
                    result[index] = blend(result[index], other[index], weight)
                for index in range(0 if in_turn else count):
                    sums[index] += weight * np.float32(other[index])
            for index in range(0 if in_turn else count):
                result[index] = blend(result[index], min(np.int32(sums[index]), np.int32(255)), share)
