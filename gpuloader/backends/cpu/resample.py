"""One pass over one image: colour and the horizontal resize band by band, then the vertical resize.

Both resizes weigh whole vectors: columns of a band first, and after a transpose, pieces of rows. The result is
planar: each row has its red, green and blue, each padded to a multiple of BAND.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.backends.cpu.colour import COLUMN, convert
from gpuloader.backends.cpu.planes import BAND
from gpuloader.backends.cpu.resize_taps import resize_taps, taps_stride
from gpuloader.core.jit import helper, i64, round_up
from gpuloader.core.simd import Memory, Value, do_while, pack, traced, transpose
from gpuloader.plan.axes import FIRST_TRANSPOSED, WEIGHT_BITS

Bytes = NDArray[np.uint8]

_SIDE = 16  # of the squares of bytes that are transposed
_PACKED = [index % 4 * 4 + index // 4 for index in range(16)]  # where packing twice leaves each four bytes


@traced
def _weigh(
    result: Memory,
    at: Value,
    source: Memory,
    origin: Value,
    stride: Value,
    taps: Memory,
    own: Value,
    fills: Value,
    outside: Value,
) -> None:
    """One output of COLUMN bytes, from the taps at `own`. Source pixel p is at origin + p * stride.

    Each third of the output adds its byte of `fills`, with the weight `outside`.
    """
    start, end = origin + taps[own] * stride, own + 2 + taps[own + 1]

    def add_tap(state: list[Value]) -> tuple[list[Value], Value]:
        position, tap, *sums = state
        sums = [total + source.load(position + i * BAND, BAND).to(32) * taps[tap] for i, total in enumerate(sums)]
        return [position + stride, tap + 1, *sums], tap + 1 < end

    firsts = [(fills >> 8 * i & 255) * outside + (1 << WEIGHT_BITS - 1) - (128 << WEIGHT_BITS) for i in range(3)]
    sums = [each.to(32).split(32).pick([0] * BAND) for each in firsts]
    # The sums are 128 too low, so that packing them with a sign clamps them.
    levels = [total >> WEIGHT_BITS for total in do_while([start, own + 2, *sums], add_tap)[2:]]
    red, green, blue = (pack(each.pick(range(16)), each.pick(range(16, 32))) for each in levels)
    result.store(at, (pack(red, green) ^ -128).split(32).pick(_PACKED))
    result.store(at + 2 * BAND, (pack(blue, blue) ^ -128).split(32).pick(_PACKED[:8]))


@traced
def _transpose(result: Memory, at: Value, stride: Value, source: Memory, start: Value, step: Value) -> None:
    """_SIDE lines of BAND bytes, `step` apart, become BAND lines, `stride` apart."""
    squares = transpose([source.load(start + step * i, BAND) for i in range(_SIDE)], 8)
    for row in range(BAND):
        first = row // _SIDE * _SIDE
        result.store(at + stride * row, squares[row % _SIDE].pick(range(first, first + _SIDE)))


@helper
def row_bytes(axes: NDArray[Any]) -> int:
    return 3 * round_up(i64(axes[1].output_length), BAND)


@helper
def _convert_turned(work: Any, header: Any, region: Any, axes: NDArray[Any], band: int) -> None:
    """An upright band is BAND stored columns, from the top of the crop to its bottom."""
    first_column, end_column = band * BAND, min((band + 1) * BAND, axes[0].read_end)
    for stored_band in range(axes[1].read_start // BAND, -(-axes[1].read_end // BAND)):
        convert(work.tile, work.planes, header, region, stored_band, first_column, end_column)
        for channel in range(3):
            for part in range(0, BAND, _SIDE):
                at = stored_band * BAND * COLUMN + channel * BAND + part
                _transpose(work.columns, at, COLUMN, work.tile, part * COLUMN + channel * BAND, COLUMN)


@helper
def _gather(columns: Bytes, pixels: Bytes, strides: tuple[int, int, int], axes: NDArray[Any], band: int) -> None:
    first, end = max(band * BAND, axes[0].read_start), min((band + 1) * BAND, axes[0].read_end)
    left, right = i64(axes[1].read_start), i64(axes[1].read_end)
    planar, interleaved = strides[1] == 1, strides[1] == 3 and strides[2] == 1
    for part in range(band * BAND, end, _SIDE):
        top, bottom = max(part, first), min(part + _SIDE, end)
        if bottom - top == _SIDE and right - left >= BAND and (planar or interleaved):
            # Whole squares. The last of a row overlaps the one before.
            row, at = part * strides[0], part - band * BAND
            for channel in range(3 if planar else 0):
                for step in range(left, right, BAND):
                    x = min(step, right - BAND)
                    _transpose(
                        columns,
                        x * COLUMN + channel * BAND + at,
                        COLUMN,
                        pixels,
                        row + channel * strides[2] + x,
                        strides[0],
                    )
            for step in range(3 * left, 0 if planar else 3 * right, BAND):
                byte = min(step, 3 * right - BAND)
                _transpose(columns, byte * BAND + at, BAND, pixels, row + byte, strides[0])
            continue
        for index in range(3 * left, 3 * right):
            target, source = index * BAND - band * BAND, index // 3 * strides[1] + index % 3 * strides[2]
            for y in range(top, bottom):
                columns[np.uint64(target + y)] = pixels[np.uint64(source + y * strides[0])]


@helper
def _fills(fill: int, at: int, plane: int) -> int:
    """For the three vectors from `at` on, in a row of three planes."""
    fills = 0
    for index in range(3):
        start = at + index * BAND
        fills |= (fill >> 8 * (i64(start >= plane) + i64(start >= 2 * plane)) & 255) << 8 * index
    return fills


@helper
def resample(
    work: Any,
    result: Bytes,
    axes: NDArray[Any],
    header: Any,
    region: Any,
    pixels: Bytes,
    strides: tuple[int, int, int],
    fill: int,
) -> None:
    """Reads `pixels` by the `strides` of upright rows, columns and channels, or `work.planes` if they are empty.

    `fill` has red in its lowest byte. `result` may be `pixels`: all is read before anything is written.
    """
    vertical, horizontal, pitch = axes[0], axes[1], row_bytes(axes)
    taps, columns, narrowed, tile = work.taps, work.columns, work.narrowed, work.tile
    if not (vertical.read_end and horizontal.read_end):  # all padding
        for line in range(3 * vertical.output_length):
            plane = result[line * pitch // 3 :]
            for index in range(pitch // 3):
                plane[index] = fill >> 8 * (line % 3)
        return

    resize_taps(taps, horizontal, fill != 0)
    stride, width = taps_stride(horizontal), i64(horizontal.output_length)
    for band in range(vertical.read_start // BAND, -(-vertical.read_end // BAND)):
        if len(pixels):
            _gather(columns, pixels, strides, axes, band)
        elif header.orientation >= FIRST_TRANSPOSED:
            _convert_turned(work, header, region, axes, band)
        else:
            first, end = i64(horizontal.read_start) & -2, i64(horizontal.read_end)
            convert(columns[first * COLUMN :], work.planes, header, region, band, first, end)
        for left in range(0, width, _SIDE):
            for x in range(left, min(left + _SIDE, width)):
                _weigh(
                    tile, (x - left) * COLUMN, columns, 0, COLUMN, taps, x * stride, fill, taps[(x + 1) * stride - 1]
                )
            for channel in range(3):
                _transpose(
                    narrowed, band * BAND * pitch + channel * pitch // 3 + left, pitch, tile, channel * BAND, COLUMN
                )

    resize_taps(taps, vertical, fill != 0)
    stride = taps_stride(vertical)
    for y in range(vertical.output_length):
        for at in range(0, pitch, COLUMN):
            fills = _fills(fill, at, pitch // 3) if fill else 0
            _weigh(result, y * pitch + at, narrowed, at, pitch, taps, y * stride, fills, taps[(y + 1) * stride - 1])
