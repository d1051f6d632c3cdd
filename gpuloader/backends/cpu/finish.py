"""Normalizes, erases, mixes, casts and lays out. The twin of finish.cu."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.backends.cpu.store import HWCN, NCHW
from gpuloader.core.jit import fetch_add, helper, jit_nogil
from gpuloader.core.layouts import OUTPUT_TYPES
from gpuloader.core.rng import mix
from gpuloader.plan.effects import FLIP, NORMAL_BITS

Floats = NDArray[np.float32]
UINT8, FLOAT32, FLOAT16, BFLOAT16 = range(len(OUTPUT_TYPES))
u32 = np.uint32


@helper
def _row(values: Floats, images: Any, at: tuple[int, int, int], levels: Floats, erasures: Any, normals: Floats) -> None:
    place, channel, y = at
    source, table = images[place, channel, y], levels[channel]
    for x in range(len(values)):
        values[x] = table[source[x]]
    for index in range(len(erasures)):
        box = erasures[index, place]
        for x in range(box.left, box.right if box.top <= y < box.bottom else 0):
            bits = mix(box.key, y * len(values) + x) >> np.uint64(NORMAL_BITS * channel)
            values[x] = normals[bits & np.uint64(2**NORMAL_BITS - 1)] if box.noisy else box.value[channel]


@helper
def cast_row(
    values: Floats, bits: NDArray[np.uint32], spare: Floats, spare_bits: NDArray[np.uint32], kind: int
) -> None:
    """To the nearest, ties to even. Each array of bits is a view of the floats before it, and takes the result."""
    if kind == UINT8:
        for x in range(len(values)):
            spare_bits[x] = np.int32(np.rint(values[x]))
    elif kind == BFLOAT16:
        for x in range(len(values)):
            spare_bits[x] = u32(bits[x] + u32(0x7FFF) + (bits[x] >> u32(16) & u32(1))) >> u32(16)
    elif kind == FLOAT16:
        for x in range(len(values)):
            spare[x] = abs(values[x]) + np.float32(0.5)  # rounds what is subnormal as float16 does
        for x in range(len(values)):
            size = bits[x] & u32(0x7FFFFFFF)
            normal = min(u32(size - u32(0x38000000) + u32(0xFFF) + (size >> u32(13) & u32(1))) >> u32(13), u32(0x7C00))
            half = u32(normal) if size >= u32(0x38800000) else u32(spare_bits[x] - u32(0x3F000000))
            spare_bits[x] = half | bits[x] >> u32(16) & u32(0x8000)


@jit_nogil
def finish(
    output: NDArray[Any],
    images: NDArray[np.uint8],
    levels: Floats,
    erasures: NDArray[Any],
    normals: Floats,
    mixes: NDArray[Any],
    layout: int,
    kind: int,
    cursor: NDArray[np.int64],
) -> None:
    """Several threads run this at once. `output` is flat, of unsigned integers; `images` is NCHW."""
    (count, _, height, width), mixing = images.shape, mixes[0]
    values, others = np.empty(width, np.float32), np.empty(width, np.float32)
    bits, other_bits = values.view(np.uint32), others.view(np.uint32)
    results, mixed = bits if kind == FLOAT32 else other_bits, mixing.other != 0
    channels = len(output) // (count * height * width)  # a gray image delivers only its first
    # A task is a stretch of the output: an image, or in HWCN one row of all images.
    tasks, rows = (height, count) if layout == HWCN else (count, height)
    while True:
        task = fetch_add(cursor, 0, 1)
        if task >= tasks:
            return
        for row in range(channels * rows):
            outer, channel = (row % rows, row // rows) if layout == NCHW else (row // channels, row % channels)
            place, y = (outer, task) if layout == HWCN else (task, outer)
            _row(values, images, (place, channel, y), levels, erasures, normals)
            if mixed or mixing.top <= y < mixing.bottom:
                partner = count - 1 - place if mixing.pairing == FLIP else (place - 1) % count
                _row(others, images, (partner, channel, y), levels, erasures, normals)
                own, other = mixing.own, mixing.other
                for x in range(width if mixed else 0):
                    values[x] = others[x] * other + values[x] * own
                for x in range(mixing.left, mixing.right):
                    values[x] = others[x]
            cast_row(values, bits, others, other_bits, kind)
            if layout == NCHW:
                target = output[((place * channels + channel) * height + y) * width :]
                for x in range(width):
                    target[x] = results[x]
            else:
                step = count if layout == HWCN else 1
                first = (y * width * channels + channel) * step + place * (
                    1 if layout == HWCN else len(output) // count
                )
                for x in range(width):
                    output[np.uint64(first + channels * step * x)] = results[x]
