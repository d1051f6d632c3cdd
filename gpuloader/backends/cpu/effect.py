"""Applies each image's effects in turn, while it is in the cache. The twin of effect.cu."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.backends.cpu.convolve import blur, sharpen
from gpuloader.backends.cpu.levels import apply_levels
from gpuloader.backends.cpu.saturation_hue import saturate, turn_hue
from gpuloader.backends.cpu.warp import MARGIN, TAP_ROWS, warp
from gpuloader.core.jit import fetch_add, helper, jit_nogil
from gpuloader.plan.effects import LAST_TABLE, MAX_RADIUS, Kind

Bytes = NDArray[np.uint8]


@helper
def _erase(image: Bytes, record: Any) -> None:
    box = record["values"]
    for channel in range(3):
        for y in range(int(box[0]), int(box[2])):
            for x in range(int(box[1]), int(box[3])):
                image[channel, y, x] = record.fill[channel]


@jit_nogil
def apply_effects(images: Bytes, records: NDArray[Any], cursor: NDArray[np.int64]) -> None:
    """Several threads run this at once. `images` is NCHW, and `records` is (steps, batch)."""
    count, _, height, width = images.shape
    table, counts, copy = np.empty(256, np.uint8), np.empty(256, np.int64), np.empty((height, width), np.uint8)
    line, sums = np.empty(width + 2 * MAX_RADIUS, np.int32), np.empty(width, np.int32)
    packed = np.empty((height + 2 * MARGIN) * (width + 2 * MARGIN), np.uint32)
    taps, parts, flat_copy = np.empty((TAP_ROWS, width), np.uint32), np.empty((2, width)), copy.reshape(-1)
    while True:
        place = fetch_add(cursor, 0, 1)
        if place >= count:
            return
        image, planes = images[place], images[place].reshape(3, -1)
        for step in range(len(records)):
            record = records[step, place]
            kind, value = record.kind, record["values"][0]
            if Kind.NONE < kind <= LAST_TABLE:
                apply_levels(planes, record, table, counts)
            elif kind == Kind.SATURATION:
                saturate(planes[0], planes[1], planes[2], np.float32(value))
            elif kind == Kind.HUE:
                turn_hue(planes[0], planes[1], planes[2], int(value))
            elif kind == Kind.AFFINE:
                warp(image, record, packed, taps, parts)
            elif kind == Kind.ERASE:
                _erase(image, record)
            elif kind != Kind.NONE:
                for channel in range(3):
                    plane = planes[channel]
                    for index in range(len(plane)):
                        flat_copy[index] = plane[index]
                    if kind == Kind.BLUR:
                        blur(image[channel], copy, record, line, sums)
                    else:
                        sharpen(image[channel], copy, np.float32(value))
