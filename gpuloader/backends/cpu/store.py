"""Writes finished images into the batch: the table gives the output's bits, the layout its address."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.backends.cpu.store_floats import Words, store_floats
from gpuloader.core.jit import helper, i64
from gpuloader.core.layouts import LAYOUTS
from gpuloader.core.simd import Memory, Value, do_while, traced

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


@helper
def _flush(output: Bytes, staged: Bytes, count: int) -> None:
    """Whole cache lines bypass the caches, which spares reading them first and keeps the decoder's data in."""
    head = min(-i64(output.ctypes.data) & _LINE - 1, count)
    tail = count - (count - head & _LINE - 1)
    for index in range(head, tail, _LINE):
        _stream_line(output, index, staged, index)
    for index in range(head):
        output[index] = staged[index]
    for index in range(tail, count):
        output[np.uint64(index)] = staged[np.uint64(index)]


def _looking_up(size: int) -> Callable[..., int]:
    def look_up(
        target: Memory, at: Value, step: Value, source: Memory, start: Value, stride: Value, count: Value, table: Memory
    ) -> None:
        def one(state: list[Value]) -> tuple[list[Value], Value]:
            (index,) = state
            target.store((at + index * step) * size, table.load(source[start + index * stride] * size, 0, 8 * size))
            return [index + 1], index + 1 < count

        do_while([count.like(0)], one)

    return traced(look_up)


_look_up_1, _look_up_2, _look_up_4 = map(_looking_up, (1, 2, 4))


@helper
def _look_up(size: int, *arguments: Any) -> None:
    """From every `stride`th byte of the source to every `step`th value of the target, which has `size` bytes."""
    if size == 4:
        _look_up_4(*arguments)
    elif size == 2:
        _look_up_2(*arguments)
    else:
        _look_up_1(*arguments)


@helper
def _store(output: Bytes, table: Bytes, staged: Bytes, images: Bytes, shape: Any) -> None:
    (layout, batch, count, height, width, pitch, image_bytes), size, one = shape, len(table) // (3 * 256), i64(1)
    for y in range(height):
        for left in range(0, width, STAGED_PIXELS):
            pixels = min(STAGED_PIXELS, width - left)
            for channel in range(3):
                start, own = y * pitch + channel * pitch // 3 + left, table[256 * size * channel :]
                if layout == NHWC:
                    _look_up(size, staged, channel, i64(3), images, start, one, pixels, own)
                elif layout == NCHW:
                    _look_up(size, staged, i64(0), one, images, start, one, pixels, own)
                    _flush(output[((channel * height + y) * width + left) * size :], staged, pixels * size)
                for x in range(pixels if layout == HWCN else 0):
                    at = ((y * width + left + x) * 3 + channel) * batch
                    _look_up(size, output, at, one, images, start + x, image_bytes, count, own)
            if layout == NHWC:
                _flush(output[(y * width + left) * 3 * size :], staged, 3 * pixels * size)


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
        store_floats(output, table, formula, staged, images, shape[0] == NCHW, shape[3:6])
    elif len(table) == 3 * 256 and shape[0] == NCHW:
        _copy_planes(output, images, shape[3], shape[4], shape[5])
    else:
        _store(output, table, staged, images, shape)
    _fence(output)
