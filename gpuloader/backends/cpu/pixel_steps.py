"""One step of an RGBA, I;16 or F image. The twin of pixel_step.cu.

Images are planes of float32, which holds the values of all three modes, so one compiled function serves them all.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.backends.cpu.sample import cubic, in_fixed_point, to_fixed
from gpuloader.core.jit import helper, i64
from gpuloader.plan.filters import BILINEAR, NEAREST
from gpuloader.plan.pixel_steps import ACROSS, DOWN
from gpuloader.plan.pixels import FLOATS, RGBA
from gpuloader.plan.warps import AFFINE, PERSPECTIVE, padded_position

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
View = tuple[int, int, int, int, int]  # start, the strides down and across, height, width
u64 = np.uint64  # an index that Numba need not test for being negative


@helper
def view_of(step: Any, areas: NDArray[np.int64]) -> View:
    strides, extent = step["strides"], step.extent
    return areas[step.area] + step.start, i64(strides[0]), i64(strides[1]), i64(extent[0]), i64(extent[1])


@helper
def _stored(value: float, mode: int) -> np.float32:
    """Processors differ in the bits of a NaN that they compute, so all become one."""
    if mode == FLOATS:
        return np.float32(value) if value == value else np.float32(np.nan)
    return np.float32(min(max(np.floor(value + 0.5), 0.0), 255.0 if mode == RGBA else 65535.0))


@helper
def _pad(result: Floats, plane: Floats, view: View, step: Any, fill: np.float32) -> None:
    (start, down, across, height, width), kind, columns = view, i64(step.kind), i64(step["size"][1])
    top, left = int(step["map"][5]), int(step["map"][2])
    for y in range(step["size"][0]):
        from_y = padded_position(top + y, height, kind)
        for x in range(columns):
            from_x = left + x if 0 <= left + x < width else padded_position(left + x, width, kind)
            inside = min(from_y, from_x) >= 0
            result[u64(y * columns + x)] = plane[u64(start + from_y * down + from_x * across)] if inside else fill


@helper
def _resize(result: Floats, plane: Floats, view: View, step: Any, taps: Doubles, sums: Doubles, mode: int) -> None:
    (start, down, across, _, _), columns, stride = view, i64(step["size"][1]), i64(step.taps_stride)
    for y in range(step["size"][0]):
        if step.kind == ACROSS:
            for x in range(columns):
                own = step.taps + x * stride
                first, total = start + y * down + int(taps[u64(own)]) * across, 0.0
                for tap in range(int(taps[u64(own + 1)])):
                    total += plane[u64(first + tap * across)] * taps[u64(own + 2 + tap)]
                sums[x] = total
        else:
            own = step.taps + y * stride
            for x in range(columns):
                sums[x] = 0
            for tap in range(int(taps[own + 1])):
                first, weight = start + (int(taps[own]) + tap) * down, taps[own + 2 + tap]
                for x in range(columns):
                    sums[x] += plane[u64(first + x * across)] * weight
        for x in range(columns):
            result[u64(y * columns + x)] = _stored(sums[x], mode)


@helper
def _along_row(plane: Floats, view: View, y: int, x: int, part: float, kind: int) -> float:
    """Pillow takes the differences in float32."""
    start, down, across, height, width = view
    row, last = start + min(max(y, 0), height - 1) * down, width - 1
    second, third = plane[u64(row + max(x, 0) * across)], plane[u64(row + min(x + 1, last) * across)]
    if kind == BILINEAR:
        return float(second + (third - second) * part)
    first, fourth = plane[u64(row + max(x - 1, 0) * across)], plane[u64(row + min(x + 2, last) * across)]
    square, cube = np.float32(2) * (first - second) + third - fourth, -first + second - third + fourth
    return float(second + part * (-first + third + part * (square + part * cube)))


@helper
def _interpolated(plane: Floats, view: View, y: float, x: float, kind: int, mode: int) -> np.float32:
    top, left = int(np.floor(y - 0.5)), int(np.floor(x - 0.5))
    down, across = y - 0.5 - top, x - 0.5 - left
    upper, lower = (
        _along_row(plane, view, top, left, across, kind),
        _along_row(plane, view, top + 1, left, across, kind),
    )
    if kind == BILINEAR:
        value = upper + (lower - upper) * down
    else:
        above = _along_row(plane, view, top - 1, left, across, kind)
        value = cubic(above, upper, lower, _along_row(plane, view, top + 2, left, across, kind), down)
    # Pillow cuts off a byte's fraction. I;16 gets the result of F, rounded.
    return _stored(np.floor(value) if mode == RGBA else np.float64(np.float32(value)), mode)


@helper
def _warp(result: Floats, plane: Floats, view: View, step: Any, fill: np.float32, mode: int) -> None:
    (start, down, across, height, width), own, kind = view, step["map"], i64(step.filter)
    a, b, c, d, e, f, g, h = entries = own[0], own[1], own[2], own[3], own[4], own[5], own[6], own[7]
    rows, columns, perspective = i64(step["size"][0]), i64(step["size"][1]), step.kind == PERSPECTIVE
    walks = kind == NEAREST and not perspective  # Pillow then adds up steps, and their rounding decides ties
    fixed_point = walks and in_fixed_point(entries, rows, columns)
    row_x, row_y, unit = c + b * 0.5 + a * 0.5, f + e * 0.5 + d * 0.5, 1.0
    if fixed_point:  # sums of these whole numbers are exact
        row_x, row_y, unit = to_fixed(c + a * 0.5 + b * 0.5), to_fixed(f + d * 0.5 + e * 0.5), 1 / 65536
        a, b, d, e = to_fixed(a), to_fixed(b), to_fixed(d), to_fixed(e)
    for y in range(rows):
        summed_x, summed_y = row_x, row_y
        for x in range(columns):
            if walks:
                from_x, from_y, summed_x, summed_y = summed_x * unit, summed_y * unit, summed_x + a, summed_y + d
            else:
                from_x, from_y = a * (x + 0.5) + b * (y + 0.5) + c, d * (x + 0.5) + e * (y + 0.5) + f
            if perspective:
                depth = g * (x + 0.5) + h * (y + 0.5) + 1
                from_x, from_y = from_x / depth, from_y / depth
            if not (0 <= from_x < width and 0 <= from_y < height):
                value = fill
            elif kind == NEAREST:
                value = plane[u64(start + int(from_y) * down + int(from_x) * across)]
            else:
                value = _interpolated(plane, view, from_y, from_x, kind, mode)
            result[u64(y * columns + x)] = value
        row_x, row_y = row_x + b, row_y + e


@helper
def _multiply(colours: Floats, alphas: Floats, view: View) -> None:
    start, down, across, height, width = view
    for y in range(height):
        first = start + y * down + min(across, 0) * (width - 1)
        for at in range(u64(first), u64(first + width)):
            colours[at] = np.floor(colours[at] * alphas[at] / np.float32(255) + np.float32(0.5))


@helper
def _divide(colours: Floats, alphas: Floats, count: int) -> None:
    for at in range(count):
        level = min(np.floor(np.float32(255) * colours[at] / alphas[at]), np.float32(255))
        colours[at] = level if alphas[at] else colours[at]


@helper
def apply_step(planes: Floats, areas: NDArray[np.int64], step: Any, taps: Doubles, sums: Doubles, mode: int) -> None:
    """`planes` has a row for each channel, in which `areas` start. `sums` is room for a row of the result."""
    view, target = view_of(step, areas), areas[step.target_area]
    for channel in range(3 if mode == RGBA and step.multiplies else 0):
        _multiply(planes[channel], planes[3], view)
    for channel in range(len(planes)):
        plane, result, fill = planes[channel], planes[channel][target:], np.float32(step.fill[channel])
        if step.kind == ACROSS or step.kind == DOWN:
            _resize(result, plane, view, step, taps, sums, mode)
        elif step.kind >= AFFINE:
            _warp(result, plane, view, step, fill, mode)
        else:
            _pad(result, plane, view, step, fill)
    for channel in range(3 if mode == RGBA and step.divides else 0):
        _divide(planes[channel][target:], planes[3][target:], i64(step["size"][0]) * step["size"][1])
