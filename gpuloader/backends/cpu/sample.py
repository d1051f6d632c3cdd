"""Affine and perspective warps, step for step in Pillow's float64. The twin of sample.cuh.

The source is first packed, a word a pixel, with its edges repeated. One gather then serves three channels, no tap
needs a bounds test, and the loops vectorize.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.jit import helper, i64, jit
from gpuloader.plan.filters import BILINEAR, NEAREST

Bytes = NDArray[np.uint8]
Words = NDArray[np.uint32]
Map = tuple[float, float, float, float, float, float, float, float]
Colour = tuple[int, int, int]
Room = tuple[Words, Words, NDArray[np.float64]]
_MARGIN = 2
_TAP_ROWS = 18  # a word for each of 16 taps, its offset, and whether it is inside


@jit
def new_room(sources: NDArray[np.int64], targets: NDArray[np.int64]) -> Room:
    """Working memory for any image of these areas."""
    widest = most = 0
    for place in range(len(sources)):
        widest = max(widest, targets[place, 2])
        most = max(most, (sources[place, 1] + 2 * _MARGIN) * (sources[place, 2] + 2 * _MARGIN))
    return np.empty(most, np.uint32), np.empty((_TAP_ROWS, widest), np.uint32), np.empty((2, widest))


@helper
def _pack(packed: Words, image: Bytes) -> None:
    _, height, width = image.shape
    for y in range(height + 2 * _MARGIN):
        own, row = min(max(y - _MARGIN, 0), height - 1), packed[y * (width + 2 * _MARGIN) :]
        red, green, blue, inner = image[0, own], image[1, own], image[2, own], row[_MARGIN:]
        for x in range(width):
            inner[x] = np.uint32(red[x]) | np.uint32(green[x]) << 8 | np.uint32(blue[x]) << 16
        for x in range(_MARGIN):
            row[x], inner[width + x] = inner[0], inner[width - 1]


@helper
def to_fixed(value: float) -> int:
    return int(np.floor(value * 65536.0 + 0.5))


@helper
def in_fixed_point(entries: Map, height: int, width: int) -> bool:
    """Pillow steps through the source in 16.16 fixed point, unless the map keeps the axes or leaves that range."""
    (a, b, c, d, e, f, _, _), most = entries, 0.0
    for corner in range(4):
        x, y = corner % 2 * width, corner // 2 * height
        most = max(most, abs(x * a + y * b + c), abs(x * d + y * e + f))
    return most < 32768 and (b != 0 or d != 0)


@helper
def nearest_position(across: float, down: float, move: float, fixed_point: bool, y: int, x: int) -> float:
    """Where one row of a map leads a single pixel, as `_nearest` reaches it in steps."""
    if fixed_point:
        return float(to_fixed(move + across * 0.5 + down * 0.5) + y * to_fixed(down) + x * to_fixed(across) >> 16)
    start = move + down * 0.5 + across * 0.5
    product = start + down * y + across * x
    # The rounding of the steps can matter only close to a whole number, and sums of whole numbers are exact.
    drift = (x + y + 4) * (abs(start) + abs(down * y) + abs(across * x)) * 2.0**-52
    whole = start == np.floor(start) and across == np.floor(across) and down == np.floor(down)
    if drift < 0.25 and (whole or np.floor(product - drift) == np.floor(product + drift)):
        return product
    for _ in range(y if down else 0):
        start += down
    for _ in range(x if across else 0):
        start += across
    return start


@helper
def _nearest(result: Bytes, packed: Words, height: int, width: int, entries: Map, colour: Colour) -> None:
    (_, rows, columns), (a, b, c, d, e, f, _, _) = result.shape, entries
    fixed_point, fill = in_fixed_point(entries, rows, columns), np.uint32(colour[0] | colour[1] << 8 | colour[2] << 16)
    left, top, right, down = to_fixed(c + a * 0.5 + b * 0.5), to_fixed(f + d * 0.5 + e * 0.5), to_fixed(a), to_fixed(d)
    row_x, row_y = c + b * 0.5 + a * 0.5, f + e * 0.5 + d * 0.5
    for y in range(rows):
        first_x, first_y, summed_x, summed_y = left + y * to_fixed(b), top + y * to_fixed(e), row_x, row_y
        for x in range(columns):
            if fixed_point:
                from_x, from_y = first_x + x * right >> 16, first_y + x * down >> 16
            else:
                from_x = int(summed_x) if 0 <= summed_x < width else -1
                from_y = int(summed_y) if 0 <= summed_y < height else -1
                summed_x, summed_y = summed_x + a, summed_y + d
            inside = 0 <= from_x < width and 0 <= from_y < height
            pixel = packed[(from_y + _MARGIN) * (width + 2 * _MARGIN) + from_x + _MARGIN] if inside else fill
            result[0, y, x], result[1, y, x], result[2, y, x] = pixel, pixel >> 8, pixel >> 16
        row_x, row_y = row_x + b, row_y + e


@helper
def _level(word: np.uint32, shift: int) -> Any:
    return np.float64(np.int32(word >> np.uint32(shift) & np.uint32(255)))


@helper
def cubic(first: float, second: float, third: float, fourth: float, part: float) -> float:
    square, cube = 2 * (first - second) + third - fourth, -first + second - third + fourth
    return second + part * (-first + third + part * (square + part * cube))


@helper
def _cubic_row(taps: Words, first: int, x: int, shift: int, part: float) -> float:
    return cubic(
        _level(taps[first, x], shift),
        _level(taps[first + 1, x], shift),
        _level(taps[first + 2, x], shift),
        _level(taps[first + 3, x], shift),
        part,
    )


@helper
def _interpolate_row(result: Bytes, taps: Words, parts: NDArray[np.float64], shift: int, side: int, fill: Any) -> None:
    across, down, inside = parts[0], parts[1], taps[17]
    if side == 1:
        for x in range(len(result)):
            result[x] = np.uint8(taps[0, x] >> np.uint32(shift)) if inside[x] else fill
        return
    if side == 2:
        for x in range(len(result)):
            top_left, bottom_left = _level(taps[0, x], shift), _level(taps[2, x], shift)
            top = top_left + (_level(taps[1, x], shift) - top_left) * across[x]
            bottom = bottom_left + (_level(taps[3, x], shift) - bottom_left) * across[x]
            level = np.uint8(np.int32(top + (bottom - top) * down[x]))
            result[x] = level if inside[x] else fill
        return
    for x in range(len(result)):
        value = cubic(
            _cubic_row(taps, 0, x, shift, across[x]),
            _cubic_row(taps, 4, x, shift, across[x]),
            _cubic_row(taps, 8, x, shift, across[x]),
            _cubic_row(taps, 12, x, shift, across[x]),
            down[x],
        )
        level = np.uint8(min(max(np.int32(value), np.int32(0)), np.int32(255)))
        result[x] = level if inside[x] else fill


@helper
def sample(result: Bytes, image: Bytes, entries: Map, perspective: bool, kind: int, fill: Colour, room: Room) -> None:
    """`kind` is the filter. `result` may be `image`."""
    (_, height, width), (a, b, c, d, e, f, g, h), (packed, taps, parts) = image.shape, entries, room
    _pack(packed, image)
    if kind == NEAREST and not perspective:
        _nearest(result, packed, height, width, entries, fill)
        return
    side, back = (1, 0.0) if kind == NEAREST else (2, 0.5) if kind == BILINEAR else (4, 0.5)
    pitch, corner, columns = width + 2 * _MARGIN, _MARGIN - (side - 1) // 2, result.shape[2]
    offsets, inside, across, down = taps[16], taps[17], parts[0], parts[1]
    for y in range(result.shape[1]):
        for x in range(columns):
            across[x], down[x] = a * (x + 0.5) + b * (y + 0.5) + c, d * (x + 0.5) + e * (y + 0.5) + f
        for x in range(columns if perspective else 0):
            depth = g * (x + 0.5) + h * (y + 0.5) + 1
            across[x], down[x] = across[x] / depth, down[x] / depth
        for x in range(columns):
            from_x, from_y = across[x], down[x]
            within = (from_x >= 0) & (from_x < width) & (from_y >= 0) & (from_y < height)
            left, top = np.floor(from_x - back), np.floor(from_y - back)
            across[x], down[x], inside[x] = from_x - back - left, from_y - back - top, within
            offsets[x] = np.int32((top + corner) * pitch + left + corner if within else 0.0)
        for tap in range(side * side):
            source, gathered = packed[i64(tap // side * pitch + tap % side) :], taps[tap]
            for x in range(columns):
                gathered[x] = source[offsets[x]]
        for channel in range(3):
            _interpolate_row(result[channel, y], taps, parts, 8 * channel, side, np.uint8(fill[channel]))


@helper
def colour_of(record: Any) -> Colour:
    return i64(record.fill[0]), i64(record.fill[1]), i64(record.fill[2])
