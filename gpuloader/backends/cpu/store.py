"""Writes finished images into the batch: the table gives the output's bits, the layout its address."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.backends.cpu.store_floats import Words, store_floats
from gpuloader.core.jit import helper, i64
from gpuloader.core.layouts import LAYOUTS
from gpuloader.core.simd import Memory, Value, traced

Bytes = NDArray[np.uint8]
NHWC, NCHW, HWCN = range(len(LAYOUTS))
_LINE = 64
STAGED_PIXELS = 512


@traced
def _stream_line(output: Memory, at: Value, staged: Memory, start: Value) -> None:
    output.stream(at, staged.load(start, _LINE // 8, 64))


@traced
def _fence(output: Memory) -> None:
    output.fence()


@traced
def _line_values(output: Memory) -> Value:
    """As a constant, which `itemsize` is not."""
    return output.constant(8 * _LINE // output.bits)


@helper
def _flush(output: NDArray[Any], at: int, staged: NDArray[Any], count: int) -> None:
    """Whole cache lines bypass the caches, which spares reading them first and keeps the decoder's data in."""
    line = _line_values(output)
    head = min(-(i64(output.ctypes.data) * line // _LINE + at) % line, count)
    tail = count - (count - head) % line
    for index in range(head, tail, line):
        _stream_line(output, at + index, staged, index)
    for other in range(head + count - tail):
        index = other if other < head else other - head + tail
        output[np.uint64(at + index)] = staged[np.uint64(index)]


@helper
def _store(output: NDArray[Any], table: NDArray[Any], staged: NDArray[Any], images: Bytes, shape: Any) -> None:
    layout, batch, count, height, width, pitch, image_bytes = shape
    red, green, blue = table[:256], table[256:512], table[512:]
    for y in range(height):
        for left in range(0, width, STAGED_PIXELS):
            row, pixels = images[y * pitch + left :], min(STAGED_PIXELS, width - left)
            if layout == NHWC:
                greens, blues = row[pitch // 3 :], row[2 * pitch // 3 :]
                for x in range(pixels):
                    staged[3 * x], staged[3 * x + 1], staged[3 * x + 2] = red[row[x]], green[greens[x]], blue[blues[x]]
                _flush(output, (y * width + left) * 3, staged, 3 * pixels)
                continue
            for channel in range(3):
                source, own = row[channel * pitch // 3 :], table[256 * channel :]
                if layout == NCHW:
                    for x in range(pixels):
                        staged[x] = own[source[x]]
                    _flush(output, (channel * height + y) * width + left, staged, pixels)
                    continue
                for x in range(pixels):
                    target = output[((y * width + left + x) * 3 + channel) * batch :]
                    for image in range(count):
                        target[image] = own[source[np.uint64(image * image_bytes + x)]]


@helper
def _copy_planes(output: Bytes, images: Bytes, height: int, width: int, pitch: int) -> None:
    """Bytes need no table. They also stay in the cache, as another pass mostly follows."""
    for y in range(height):
        for channel in range(3):
            source, target = images[y * pitch + channel * pitch // 3 :], output[(channel * height + y) * width :]
            for x in range(width):
                target[x] = source[x]


@helper
def store(output: Bytes, table: Bytes, formula: Words, staged: Bytes, images: Bytes, shape: Any) -> None:
    """`shape` is the layout, the images of the batch and of `images`, their size, and the bytes of a row and an image.

    `output` starts at the first image. Only HWCN takes several at once, which lets it write whole cache lines.
    """
    if len(formula):
        floats = output.view(np.uint32), table.view(np.uint32)
        store_floats(*floats, formula, staged, images, shape[0] == NCHW, shape[3:6])
    elif len(table) == 3 * 256 and shape[0] == NCHW:
        _copy_planes(output, images, shape[3], shape[4], shape[5])
    elif len(table) == 3 * 256:
        _store(output, table, staged, images, shape)
    elif len(table) == 3 * 256 * 2:
        _store(output.view(np.uint16), table.view(np.uint16), staged.view(np.uint16), images, shape)
    else:
        _store(output.view(np.uint32), table.view(np.uint32), staged.view(np.uint32), images, shape)
    _fence(output)
