"""Pillow's GaussianBlur: box blurs along the rows and then down the columns. The twin of box_blur.cuh."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.jit import helper
from gpuloader.plan.effects import BOX_BITS, BOX_PASSES

Bytes = NDArray[np.uint8]
i32 = np.int32


@helper
def _add(sums: NDArray[np.int32], levels: NDArray[Any], record: Any, step: int) -> None:
    """The sums use all 32 bits, and so may pass for negative."""
    weight = i32(record["values"][1 if abs(step) <= record["values"][0] else 2])
    for x in range(len(sums)):
        sums[x] += weight * i32(levels[x])


@helper
def _flush(row: Bytes, sums: NDArray[np.int32]) -> None:
    for x in range(len(row)):
        row[x], sums[x] = sums[x] >> BOX_BITS & 255, 1 << BOX_BITS - 1


@helper
def box_blur(target: Bytes, source: Bytes, record: Any, line: NDArray[np.int32], room: NDArray[np.int32]) -> None:
    """`source` is overwritten."""
    (height, width), reach = source.shape, int(record["values"][0]) + 1
    sums, middle = room[:width], line[reach:]
    _flush(target[0], sums)
    for y in range(height):
        row = source[y]
        for _ in range(BOX_PASSES):
            for x in range(width):
                middle[x] = row[x]
            for x in range(reach):
                line[x], middle[width + x] = row[0], row[width - 1]
            for step in range(-reach, reach + 1):
                _add(sums, line[reach + step :], record, step)
            _flush(row, sums)
    for _ in range(BOX_PASSES):  # an odd number, so the last one writes `target`
        for y in range(height):
            for step in range(-reach, reach + 1):
                _add(sums, source[min(max(y + step, 0), height - 1)], record, step)
            _flush(target[y], sums)
        source, target = target, source
