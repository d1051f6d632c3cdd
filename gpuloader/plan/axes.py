"""A Resample's record for one axis of an image: a window, a resize, and a window of that.

The windows' low and high are narrowed to the pixels that reach the output, so nothing else is decoded.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.jit import helper, jit
from gpuloader.errors import UnusableImageError
from gpuloader.plan.filters import BICUBIC, NEAREST, SUPPORTS
from gpuloader.plan.passes import Resample, Warp
from gpuloader.plan.windows import Windows, whole

WEIGHT_BITS = 22
MAX_PASS_PIXELS = 1 << 28

AXIS = np.dtype(
    [
        (name, np.int16 if name in ("filter", "output_step") else np.int32)
        for name in (
            *("source_start", "source_step", "source_length", "source_low", "source_high"),
            "resized_length",
            *("output_start", "filter", "output_step", "output_length", "output_low", "output_high"),
            *("read_start", "read_end"),  # the stored pixels that source_low to source_high stand for
            "max_taps",
        )
    ]
)

# For each EXIF orientation: whether upright rows and upright columns run against the stored direction.
# From 5 on, upright rows are stored columns.
MIRRORED = np.array([(0, 0), (0, 0), (0, 1), (1, 1), (1, 0), (0, 0), (0, 1), (1, 1), (1, 0)])
FIRST_TRANSPOSED = 5


def lower_resample(axes: NDArray[Any], windows: list[Windows], own: Resample | Warp, headers: NDArray[Any]) -> None:
    """Fill `axes`, of shape (batch, 2), from a plan's entry for this pass."""
    outputs = windows[1] if windows[1:] else whole(np.ascontiguousarray(windows[0]["length"]))
    too_large = _lower(axes, windows[0], outputs, headers, own.reads == 0)
    if isinstance(own, Resample) and own.filled:
        axes["max_taps"] += 1  # the last holds the weight of the fill
    if too_large >= 0:
        height, width = outputs[too_large]["extent"]
        cause = f"it would be {height} high and {width} wide, more than {MAX_PASS_PIXELS:,} pixels"
        raise UnusableImageError(too_large, cause)


@helper
def tap_range(axis: Any, filter_number: int, position: int) -> tuple[int, int]:
    """The pixels of the source window that Pillow weighs for one pixel of the resized image."""
    scale = axis.source_length / axis.resized_length
    centre, support = (position + 0.5) * scale, SUPPORTS[filter_number] * max(scale, 1.0)
    return max(int(centre - support + 0.5), 0), min(int(centre + support + 0.5), axis.source_length)


@helper
def _reads(axes: NDArray[Any]) -> bool:
    return bool(axes[0].read_end and axes[1].read_end)


@helper
def read_span(all_axes: NDArray[Any], firsts: NDArray[np.int64], place: int, side: int) -> tuple[int, int]:
    """The stored pixels along one upright axis that any view of an image reads; (0, 0) if all are padding."""
    start, end = MAX_PASS_PIXELS, 0
    for index in range(len(firsts)):
        axes = all_axes[firsts[index], place]
        if _reads(axes):
            start, end = min(start, axes[side].read_start), max(end, axes[side].read_end)
    return min(start, end), end


@helper
def move_origins(all_axes: NDArray[Any], firsts: NDArray[np.int64], place: int, origin: tuple[int, int]) -> None:
    """Count the stored pixels along both upright axes from `origin`."""
    for index in range(len(firsts)):
        axes = all_axes[firsts[index], place]
        for side in range(2 if _reads(axes) else 0):
            axes[side].source_start -= origin[side]
            axes[side].read_start -= origin[side]
            axes[side].read_end -= origin[side]


@helper
def _narrow(axis: Any) -> None:
    first = axis.output_start + axis.output_step * axis.output_low
    last = axis.output_start + axis.output_step * (axis.output_high - 1)
    low, high = min(first, last), max(first, last) + 1
    axis.max_taps = 1
    if axis.source_length != axis.resized_length:
        # Nearest finds its pixel by a running sum, whose rounding bicubic's support covers.
        reach = BICUBIC if axis.filter == NEAREST else axis.filter
        low, high = tap_range(axis, reach, low)[0], tap_range(axis, reach, high - 1)[1]
        if axis.filter != NEAREST:
            axis.max_taps = int(2 * SUPPORTS[reach] * max(axis.source_length / axis.resized_length, 1.0)) + 2
    axis.source_low, axis.source_high = max(axis.source_low, low), min(axis.source_high, high)
    if axis.output_low >= axis.output_high or axis.source_low >= axis.source_high:  # all padding
        axis.output_low = axis.output_high = axis.source_low = axis.source_high = 0
        axis.read_start = axis.read_end = 0
    else:
        first = axis.source_start + axis.source_step * axis.source_low
        last = axis.source_start + axis.source_step * (axis.source_high - 1)
        axis.read_start, axis.read_end = min(first, last), max(first, last) + 1


@jit
def _lower(
    axes: NDArray[Any],
    sources: NDArray[Any],
    outputs: NDArray[Any],
    headers: NDArray[Any],
    oriented: bool,
) -> int:
    """Returns the place of the first image that is too large, or -1."""
    for place in range(len(sources)):
        pixels = outputs[place, 0].length * outputs[place, 1].length
        if max(pixels, outputs[place, 0].extent, outputs[place, 1].extent) > MAX_PASS_PIXELS:
            return place
        for side in range(2):
            axis, source, output = axes[place, side], sources[place, side], outputs[place, side]
            axis.source_start, axis.source_step = source.start, source.step
            if oriented and MIRRORED[headers[place].orientation, side]:
                axis.source_start, axis.source_step = source.extent - 1 - source.start, -source.step
            axis.source_length, axis.source_low, axis.source_high = source.length, source.low, source.high
            axis.resized_length, axis.filter = output.extent, output.filter
            axis.output_start, axis.output_step = output.start, output.step
            axis.output_length, axis.output_low, axis.output_high = output.length, output.low, output.high
            _narrow(axis)
    return -1
