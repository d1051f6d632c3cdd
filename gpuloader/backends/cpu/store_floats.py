"""Writes normalized float32 by arithmetic on vectors, which is faster than looking each value up."""

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.jit import helper, i64
from gpuloader.core.simd import Memory, Value, traced
from gpuloader.plan.passes import Store

Bytes = NDArray[np.uint8]
Words = NDArray[np.uint32]

NO_FORMULA = np.empty(0, np.uint32)
_LINE, _PIXELS = 16, 32  # values in a cache line; pixels that are interleaved at once
# A formula has four terms for each channel that a line can start with, and each term has a value for each lane.
_HIGH, _LOW, _MEAN, _STD, _TERMS = range(0, 5 * _LINE, _LINE)


def formula(store: Store, layout: str) -> Words:
    """Empty unless it gives every value of the store's table."""
    own = store.normalization
    if not own or own.dtype != "float32" or len(own.mean) != 3 or layout == "HWCN":
        return NO_FORMULA
    # Two products round as the division by white does, since the first is exact.
    reciprocal = 1 / (own.white or 255)
    high = (np.float32(reciprocal).view(np.uint32) & 0xFFFFFF00).view(np.float32)
    terms = np.array([[high] * 3, [reciprocal - float(high)] * 3, own.mean, own.std], np.float32)
    levels = np.arange(256, dtype=np.float32)[:, None]
    if ((levels * terms[0] + levels * terms[1] - terms[2]) / terms[3]).T.tobytes() != own.levels:
        return NO_FORMULA
    channels = (np.arange(3)[:, None] + np.arange(_LINE) * (layout == "NHWC")) % 3
    return terms[:, channels].transpose(1, 0, 2).ravel().view(np.uint32)


@traced
def _interleave(staged: Memory, at: Value, planes: Memory, start: Value, step: Value) -> None:
    red, green, blue = (planes.load(start + step * channel, _PIXELS) for channel in range(3))
    both, last = red.pick(range(2 * _PIXELS), green), blue.pick(range(2 * _PIXELS))
    staged.store(at, both.pick((index % 3 * _PIXELS + index // 3 for index in range(3 * _PIXELS)), last))


@traced
def _stream_line(output: Memory, at: Value, values: Memory, start: Value, terms: Memory, own: Value) -> None:
    levels = values.load(start, _LINE).to_floats()
    high, low, mean, std = (terms.load(own + term, _LINE).as_floats() for term in (_HIGH, _LOW, _MEAN, _STD))
    output.stream(at * 4, ((levels * high + levels * low - mean) / std).as_bits())


@traced
def _copy_value(output: Memory, at: Value, table: Memory, index: Value) -> None:
    output.store(at * 4, table.load(index * 4, 0, 32))


@helper
def _write(output: Bytes, values: Bytes, count: int, table: Bytes, terms: Words, channel: int, step: int) -> None:
    """`channel` is the first value's, and `step` 1 if each next value has the next one."""
    head = min(-(i64(output.ctypes.data) >> 2) & _LINE - 1, count)
    tail, own = count - (count - head & _LINE - 1), (channel + head * step) % 3
    for start in range(head, tail, _LINE):
        _stream_line(output, start, values, start, terms, own * _TERMS)
        own = own + step if own + step < 3 else 0
    for other in range(head + count - tail):
        index = other if other < head else other - head + tail
        _copy_value(output, index, table, 256 * ((channel + index * step) % 3) + values[np.uint64(index)])


@helper
def store_floats(
    output: Bytes, table: Bytes, terms: Words, staged: Bytes, image: Bytes, planar: bool, size: tuple[int, int, int]
) -> None:
    """`size` is the height, the width and the bytes of a row."""
    (height, width, pitch), piece = size, len(staged) // (3 * _PIXELS) * _PIXELS
    for channel in range(3 if planar else 0):
        for y in range(height):
            row = image[y * pitch + channel * pitch // 3 :]
            _write(output[(channel * height + y) * width * 4 :], row, width, table, terms, channel, i64(0))
    for y in range(0 if planar else height):
        for left in range(0, width, piece):
            pixels = min(piece, width - left)
            for x in range(0, pixels, _PIXELS):
                _interleave(staged, 3 * x, image, y * pitch + left + x, pitch // 3)
            _write(output[(y * width + left) * 12 :], staged, 3 * pixels, table, terms, i64(0), i64(1))
