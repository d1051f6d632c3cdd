"""For each output row or column: which source pixels it weighs, and by how much.

The weights are Pillow's: computed in float64, step for step in its order, and rounded to 22 bits.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.backends.cpu.filters import filter_weight
from gpuloader.core.jit import helper, i64
from gpuloader.plan.axes import WEIGHT_BITS, tap_range
from gpuloader.plan.filters import NEAREST


@helper
def taps_stride(axis: Any) -> int:
    """Each output has its first source pixel, its count of taps, and then their weights."""
    return i64(2 + axis.max_taps)


@helper
def _fixed(weight: float) -> int:
    return int((-0.5 if weight < 0 else 0.5) + weight * (1 << WEIGHT_BITS))


@helper
def resize_taps(taps: NDArray[np.int32], axis: Any, filled: bool) -> None:
    """If `filled`, the place of each output's last tap gets the weight of the padding."""
    stride, mirrored, kind = taps_stride(axis), axis.source_step < 0, i64(axis.filter)
    resized = axis.source_length != axis.resized_length
    weighted = resized and kind != NEAREST
    scale = axis.source_length / axis.resized_length
    shrink = 1 / max(scale, 1.0)
    for output in range(axis.output_length):  # black, unless it is shown
        taps[output * stride], taps[output * stride + 1], taps[output * stride + 2] = axis.read_start, 1, 0

    walked, nearest = 0, scale * 0.5
    for index in range(axis.output_high - axis.output_low):
        output = axis.output_low + index if axis.output_step > 0 else axis.output_high - 1 - index
        position = axis.output_start + axis.output_step * output
        first, end, centre, total = position, position + 1, (position + 0.5) * scale, 0.0
        if weighted:
            first, end = tap_range(axis, kind, position)
            for pixel in range(first, end):
                total += filter_weight(kind, (pixel - centre + 0.5) * shrink)
        elif resized:
            # Pillow walks there in steps, and their rounding decides ties.
            while walked < position:
                walked, nearest = walked + 1, nearest + scale
            first, end = int(nearest), int(nearest) + 1

        if filled:
            outside = 0
            for pixel in range(first, end):
                if not axis.source_low <= pixel < axis.source_high:
                    outside += _fixed(filter_weight(kind, (pixel - centre + 0.5) * shrink) / total if weighted else 1.0)
            taps[(output + 1) * stride - 1] = outside

        # Black pixels count towards the total, but need no tap.
        first, end = max(first, axis.source_low), min(end, axis.source_high)
        if first >= end:
            continue
        own = taps[output * stride :]
        own[0], own[1] = axis.source_start + 1 - end if mirrored else axis.source_start + first, end - first
        for pixel in range(first, end):
            fixed = _fixed(filter_weight(kind, (pixel - centre + 0.5) * shrink) / total if weighted else 1.0)
            own[np.uint64(2 + (end - 1 - pixel if mirrored else pixel - first))] = fixed
