"""Applies each image's effects in turn, while it is in the cache. The twin of effect.cu."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.backends.cpu.box_blur import box_blur
from gpuloader.backends.cpu.convolve import blur, sharpen
from gpuloader.backends.cpu.levels import apply_levels, blend
from gpuloader.backends.cpu.sample import colour_of, new_room, sample
from gpuloader.backends.cpu.saturation_hue import saturate, turn_hue
from gpuloader.core.jit import fetch_add, helper, i64, jit, jit_nogil
from gpuloader.plan.effects import LAST_TABLE, MAX_RADIUS, Kind

Bytes = NDArray[np.uint8]
Area = NDArray[np.int64]  # for each CHW image: where it starts in the data, its height and its width


@jit
def image_at(data: Bytes, area: Area, place: int) -> Bytes:
    start, height, width = area[place, 0], area[place, 1], area[place, 2]
    return data[start : start + 3 * height * width].reshape(3, height, width)


@helper
def _erase(image: Bytes, record: Any) -> None:
    box = record["values"]
    for channel in range(3):
        for y in range(int(box[0]), int(box[2])):
            for x in range(int(box[1]), int(box[3])):
                image[channel, y, x] = record.fill[channel]


@helper
def _brighten(levels: Bytes, factor: np.float32) -> None:
    for index in range(len(levels) if factor != 1 else 0):
        levels[index] = blend(0, levels[index], factor)


@helper
def _swap(one: Bytes, other: Bytes) -> None:
    for index in range(len(one)):
        one[index], other[index] = other[index], one[index]


@helper
def _recolour(planes: Bytes, values: NDArray[np.float64]) -> None:
    """What follows the brightness of RECOLOUR, or a contrast."""
    if values[1] != 1:
        saturate(planes[0], planes[1], planes[2], np.float32(values[1]))
    if values[2] >= 0:
        turn_hue(planes[0], planes[1], planes[2], int(values[2]))
    red, green = int(values[3]), int(values[4])
    if red:
        _swap(planes[0], planes[red])
    if (green or red) == 2:  # that swap has moved channel 0 to the place `red`
        _swap(planes[1], planes[2])


@jit_nogil
def apply_effects(
    data: Bytes, sources: Area, targets: Area, records: NDArray[Any], rows: NDArray[np.int64], cursor: NDArray[np.int64]
) -> None:
    """Several threads run this at once. It applies these `rows` of `records`, which is (effects, batch)."""
    widest = most = 0
    for place in range(len(sources)):
        height, width = sources[place, 1], sources[place, 2]
        widest, most = max(widest, width), max(most, height * width)
    table, counts, flat_copy = np.empty(256, np.uint8), np.empty(256, np.int64), np.empty(most, np.uint8)
    line, sums = np.empty(widest + 2 * MAX_RADIUS, np.int32), np.empty(widest, np.int32)
    room = new_room(sources, targets)
    while True:
        place = fetch_add(cursor, 0, 1)
        if place >= len(sources):
            return
        start, height, width = targets[place, 0], targets[place, 1], targets[place, 2]
        source, target = data[sources[place, 0] :], data[start : start + 3 * height * width]
        for index in range(len(target) if sources[place, 0] != start else 0):
            target[index] = source[index]
        image, planes = target.reshape(3, height, width), target.reshape(3, -1)
        copy = flat_copy[: height * width].reshape(height, width)
        for row in rows:
            record = records[row, place]
            kind, value = record.kind, record["values"][0]
            if Kind.NONE < kind <= LAST_TABLE:
                apply_levels(planes, record, table, counts)
            elif kind == Kind.RECOLOUR:
                _brighten(target, np.float32(value))
            elif kind == Kind.SATURATION:
                saturate(planes[0], planes[1], planes[2], np.float32(value))
            elif kind == Kind.HUE:
                turn_hue(planes[0], planes[1], planes[2], int(value))
            elif kind == Kind.AFFINE:
                own = record["values"]
                entries = own[0], own[1], own[2], own[3], own[4], own[5], 0.0, 0.0
                sample(image, image, entries, False, i64(record.filter), colour_of(record), room)
            elif kind == Kind.ERASE:
                _erase(image, record)
            elif kind != Kind.NONE:
                for channel in range(3):
                    plane = planes[channel]
                    for index in range(len(plane)):
                        flat_copy[index] = plane[index]
                    if kind == Kind.BLUR:
                        blur(image[channel], copy, record, line, sums)
                    elif kind == Kind.BOX_BLUR:
                        box_blur(image[channel], copy, record, line, sums)
                    else:
                        sharpen(image[channel], copy, np.float32(value))
            if kind in (Kind.RECOLOUR, Kind.CONTRAST) and record["values"][3] != record["values"][4]:
                _recolour(planes, record["values"])
