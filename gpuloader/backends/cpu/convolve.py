"""Sharpness and blur of one plane. The twin of convolve.cuh."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.backends.cpu.levels import blend
from gpuloader.core.jit import helper
from gpuloader.plan.effects import BLUR_BITS
from gpuloader.plan.warps import reflected

Bytes = NDArray[np.uint8]
i32 = np.int32
_KEPT_BITS = 8  # below a level, between the two passes


@helper
def sharpen(target: Bytes, source: Bytes, factor: np.float32) -> None:
    """Blends with Pillow's SMOOTH, which leaves the border as it is."""
    for y in range(1, len(source) - 1):
        above, row, below, result = source[y - 1], source[y], source[y + 1], target[y][1:]
        for x in range(len(row) - 2):
            ring = i32(above[x]) + above[x + 1] + above[x + 2] + row[x] + row[x + 2] + below[x] + below[x + 1]
            smooth = np.uint16(ring + below[x + 2] + 5 * row[x + 1] + 6) // np.uint16(13)
            result[x] = blend(smooth, row[x + 1], factor)


@helper
def blur(target: Bytes, source: Bytes, record: Any, line: NDArray[np.int32], sums: NDArray[np.int32]) -> None:
    """Down each column, then along each row."""
    (height, width), down, across = source.shape, int(record["values"][0]), int(record["values"][1])
    middle, first, second = line[across:], i32(BLUR_BITS - _KEPT_BITS), i32(BLUR_BITS + _KEPT_BITS)
    for y in range(height):
        row, weight = source[y], i32(record.weights[0, 0])
        for x in range(width):
            sums[x] = weight * row[x] + (1 << BLUR_BITS - _KEPT_BITS - 1)
        for distance in range(1, down + 1):
            above, below = source[reflected(y - distance, height)], source[reflected(y + distance, height)]
            weight = i32(record.weights[0, distance])
            for x in range(width):
                sums[x] += weight * (i32(above[x]) + below[x])
        for x in range(width):
            middle[x] = sums[x] >> first
        for distance in range(1, across + 1):
            line[across - distance] = middle[reflected(-distance, width)]
            middle[width - 1 + distance] = middle[reflected(width - 1 + distance, width)]
        weight = i32(record.weights[1, 0])
        for x in range(width):
            sums[x] = weight * middle[x] + (1 << BLUR_BITS + _KEPT_BITS - 1)
        for distance in range(1, across + 1):
            left, right, weight = line[across - distance :], line[across + distance :], i32(record.weights[1, distance])
            for x in range(width):
                sums[x] += weight * (left[x] + right[x])
        result = target[y]
        for x in range(width):
            result[x] = sums[x] >> second
