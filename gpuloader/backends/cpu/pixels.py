"""Makes a batch of RGBA, I;16 or F images. A thread takes an image through all steps, and then writes it out."""

import math
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from gpuloader.backends.cpu.finish import FLOAT16, FLOAT32, UINT8, cast_row
from gpuloader.backends.cpu.pixel_steps import Doubles, Floats, View, apply_step, u64, view_of
from gpuloader.core.jit import fetch_add, helper, i64, jit_nogil
from gpuloader.core.workers import Workers
from gpuloader.plan.pixels import FLOATS, RGBA, SHORTS, UNCHANGED, Pixels

Numbers = NDArray[np.int64]
Words = NDArray[np.uint32]


def make_pixels(column: Pixels, output: NDArray[Any], workers: Workers) -> None:
    """`output` is contiguous, with the column's size and type. All of it is written."""
    if (output.size, output.dtype) != (math.prod(column.shape), column.dtype) or not output.flags.carray:
        raise ValueError(f"the output must be a writable, contiguous {column.dtype} array of shape {column.shape}")
    # By address, since Numba would compile for each type of array, and gathering the images would take one thread long.
    images = np.array([(image.ctypes.data, *image.strides, *image.shape) for image in column.images], np.int64)
    ends = np.cumsum(column.rooms, axis=1)
    widest = max(column.steps["size"][..., 1].max(initial=0), column.canvas["width"][0])
    records = column.steps, column.results, column.taps, column.canvas
    areas, cursor = ends - column.rooms, np.zeros(1, np.int64)

    def share(_task: int) -> None:
        planes = np.empty((4 if column.mode == RGBA else 1, ends.max()), np.float32)
        rows = np.empty((2, widest), np.float32)
        room = planes, np.empty(widest), rows, rows.view(np.uint32)
        _make(output.ctypes.data, output.itemsize, images, column.mode, areas, *records, *room, cursor)

    workers.map(share, range(min(workers.threads, len(images))))


@intrinsic  # type: ignore[untyped-decorator]
def _pointer(_context: Any, address: Any, kind: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return types.CPointer(kind.instance_type)(types.int64, kind), generate


@helper
def _read(planes: Floats, image: Numbers, mode: int) -> None:
    address, down, across, height, width = image[0], image[1], image[2], image[3], image[4]
    for y in range(height):
        for channel in range(len(planes)):
            row, first = planes[channel][y * width :], address + y * down + channel
            for x in range(width):
                if mode == RGBA:
                    row[x] = _pointer(first + x * across, np.uint8)[0]
                elif mode == SHORTS:
                    row[x] = _pointer(first + x * across, np.uint16)[0]
                else:
                    row[x] = _pointer(first + x * across, np.float32)[0]


@helper
def _finish(rows: Floats, bits: Words, canvas: Any, channel: int, width: int, mode: int) -> int:
    """Normalizes and casts the values in `rows[0]`. Returns the result's row in `bits`, which is a view of `rows`."""
    values, kind = rows[0][:width], i64(canvas.type)
    if kind == UNCHANGED:
        kind = FLOAT32 if mode == FLOATS else UINT8  # which makes an integer of any size
    else:
        scale, mean, std = canvas.scale, canvas["mean"][channel], canvas["std"][channel]
        for x in range(width):
            value = (values[x] / scale - mean) / std
            values[x] = value if value == value else np.float32(np.nan)
    cast_row(values, bits[0], rows[1], bits[1], kind)
    for x in range(width if kind == FLOAT16 else 0):  # `cast_row` takes a NaN for infinity
        bits[1, x] = bits[1, x] if values[x] == values[x] else 0x7E00
    return 0 if kind == FLOAT32 else 1


@helper
def _write(
    address: int, size: int, planes: Floats, view: View, canvas: Any, rows: Floats, bits: Words, mode: int
) -> None:
    """The twin of pixel_store.cu. `size` is the bytes of a value."""
    (start, down, across, height, width), step = view, canvas.pixel_stride * size
    for y in range(canvas.height):
        for channel in range(len(planes)):
            shown, plane = width if y < height else 0, planes[channel]
            for x in range(shown):
                rows[0, x] = plane[u64(start + y * down + x * across)]
            results = bits[_finish(rows, bits, canvas, channel, shown, mode)]
            for x in range(shown, canvas.width):
                results[u64(x)] = 0
            first = address + channel * canvas.channel_stride * size + y * canvas.width * step
            for x in range(canvas.width):
                if size == 1:
                    _pointer(first + x * step, np.uint8)[0] = results[x]
                elif size == 2:
                    _pointer(first + x * step, np.uint16)[0] = results[x]
                else:
                    _pointer(first + x * step, np.uint32)[0] = results[x]


@jit_nogil
def _make(
    output: int,
    size: int,
    images: Numbers,
    mode: int,
    areas: Numbers,
    steps: NDArray[Any],
    results: NDArray[Any],
    taps: Doubles,
    canvases: NDArray[Any],
    planes: Floats,
    sums: Doubles,
    rows: Floats,
    bits: Words,
    cursor: Numbers,
) -> None:
    """Several threads run this at once."""
    canvas = canvases[0]
    while True:
        place = fetch_add(cursor, 0, 1)
        if place >= len(images):
            return
        _read(planes, images[place], mode)
        for index in range(len(steps)):
            if steps[index, place]["size"][0]:
                apply_step(planes, areas[place], steps[index, place], taps, sums, mode)
        address = output + place * canvas.image_stride * size
        _write(address, size, planes, view_of(results[place], areas[place]), canvas, rows, bits, mode)
