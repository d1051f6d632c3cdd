"""Affine warps, step for step in Pillow's float64. The twin of warp.cuh.

The source is first packed, a word a pixel, with its edges repeated. One gather then serves three channels, no tap
needs a bounds test, and the loops vectorize.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.jit import helper, i64
from gpuloader.plan.axes import BILINEAR, NEAREST

Bytes = NDArray[np.uint8]
Words = NDArray[np.uint32]
MARGIN = 2
TAP_ROWS = 18  # a word for each of 16 taps, its offset, and whether it is inside


@helper
def _pack(packed: Words, image: Bytes) -> None:
    _, height, width = image.shape
    for y in range(height + 2 * MARGIN):
        own, row = min(max(y - MARGIN, 0), height - 1), packed[y * (width + 2 * MARGIN) :]
        red, green, blue, inner = image[0, own], image[1, own], image[2, own], row[MARGIN:]
        for x in range(width):
            inner[x] = np.uint32(red[x]) | np.uint32(green[x]) << 8 | np.uint32(blue[x]) << 16
        for x in range(MARGIN):
            row[x], inner[width + x] = inner[0], inner[width - 1]


@helper
def _fixed(value: float) -> int:
    return int(np.floor(value * 65536.0 + 0.5))


@helper
def _nearest(image: Bytes, packed: Words, record: Any) -> None:
    """Pillow steps through the source in 16.16 fixed point, or if the map keeps the axes, by sums in float64."""
    (_, height, width), (a, b, c, d, e, f) = image.shape, _entries(record)
    left, top, scaling = c + a * 0.5 + b * 0.5, f + d * 0.5 + e * 0.5, b == 0 and d == 0
    fill = np.uint32(record.fill[0]) | np.uint32(record.fill[1]) << 8 | np.uint32(record.fill[2]) << 16
    right, down, summed_y = _fixed(a), _fixed(d), top
    for y in range(height):
        first_x, first_y, summed_x = _fixed(left) + y * _fixed(b), _fixed(top) + y * _fixed(e), left
        for x in range(width):
            if scaling:
                from_x, from_y = -1 if summed_x < 0 else int(summed_x), -1 if summed_y < 0 else int(summed_y)
                summed_x += a
            else:
                from_x, from_y = first_x + x * right >> 16, first_y + x * down >> 16
            inside = 0 <= from_x < width and 0 <= from_y < height
            pixel = packed[(from_y + MARGIN) * (width + 2 * MARGIN) + from_x + MARGIN] if inside else fill
            image[0, y, x], image[1, y, x], image[2, y, x] = pixel, pixel >> 8, pixel >> 16
        summed_y += e


@helper
def _entries(record: Any) -> tuple[float, float, float, float, float, float]:
    values = record["values"]
    return values[0], values[1], values[2], values[3], values[4], values[5]


@helper
def _level(word: np.uint32, shift: int) -> Any:
    return np.float64(np.int32(word >> np.uint32(shift) & np.uint32(255)))


@helper
def _cubic(first: float, second: float, third: float, fourth: float, part: float) -> float:
    square, cube = 2 * (first - second) + third - fourth, -first + second - third + fourth
    return second + part * (-first + third + part * (square + part * cube))


@helper
def _cubic_row(taps: Words, first: int, x: int, shift: int, part: float) -> float:
    return _cubic(
        _level(taps[first, x], shift),
        _level(taps[first + 1, x], shift),
        _level(taps[first + 2, x], shift),
        _level(taps[first + 3, x], shift),
        part,
    )


@helper
def _interpolate_row(result: Bytes, taps: Words, parts: NDArray[np.float64], shift: int, side: int, fill: Any) -> None:
    across, down, inside = parts[0], parts[1], taps[17]
    if side == 2:
        for x in range(len(result)):
            top_left, bottom_left = _level(taps[0, x], shift), _level(taps[2, x], shift)
            top = top_left + (_level(taps[1, x], shift) - top_left) * across[x]
            bottom = bottom_left + (_level(taps[3, x], shift) - bottom_left) * across[x]
            level = np.uint8(np.int32(top + (bottom - top) * down[x]))
            result[x] = level if inside[x] else fill
        return
    for x in range(len(result)):
        value = _cubic(
            _cubic_row(taps, 0, x, shift, across[x]),
            _cubic_row(taps, 4, x, shift, across[x]),
            _cubic_row(taps, 8, x, shift, across[x]),
            _cubic_row(taps, 12, x, shift, across[x]),
            down[x],
        )
        level = np.uint8(min(max(np.int32(value), np.int32(0)), np.int32(255)))
        result[x] = level if inside[x] else fill


@helper
def warp(image: Bytes, record: Any, packed: Words, taps: Words, parts: NDArray[np.float64]) -> None:
    _pack(packed, image)
    if record.filter == NEAREST:
        _nearest(image, packed, record)
        return
    (_, height, width), (a, b, c, d, e, f) = image.shape, _entries(record)
    side, pitch = 2 if record.filter == BILINEAR else 4, width + 2 * MARGIN
    offsets, inside, across, down, corner = taps[16], taps[17], parts[0], parts[1], MARGIN + 1 - side // 2
    for y in range(height):
        for x in range(width):
            from_x, from_y = a * (x + 0.5) + b * (y + 0.5) + c, d * (x + 0.5) + e * (y + 0.5) + f
            within = (from_x >= 0) & (from_x < width) & (from_y >= 0) & (from_y < height)
            left, top = np.floor(from_x - 0.5), np.floor(from_y - 0.5)
            across[x], down[x], inside[x] = from_x - 0.5 - left, from_y - 0.5 - top, within
            offsets[x] = np.int32((top + corner) * pitch + left + corner if within else 0.0)
        for tap in range(side * side):
            source, gathered = packed[i64(tap // side * pitch + tap % side) :], taps[tap]
            for x in range(width):
                gathered[x] = source[offsets[x]]
        for channel in range(3):
            _interpolate_row(image[channel, y], taps, parts, 8 * channel, side, np.uint8(record.fill[channel]))
