"""A Warp pass: an affine or perspective map, or padding. The twin of warp.cu."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.backends.cpu.effect import Area, image_at
from gpuloader.backends.cpu.sample import colour_of, new_room, sample
from gpuloader.core.jit import fetch_add, helper, i64, jit_nogil
from gpuloader.plan.warps import AFFINE, PERSPECTIVE, padded_position

Bytes = NDArray[np.uint8]


@helper
def _pad(result: Bytes, plane: Bytes, top: int, left: int, kind: int, fill: int) -> None:
    (height, width), columns = plane.shape, result.shape[1]
    first, end = min(max(-left, 0), columns), min(max(width - left, 0), columns)  # of the columns inside the image
    for y in range(len(result)):
        from_y, target = padded_position(top + y, height, kind), result[y]
        row, copied = plane[from_y], end - first if from_y >= 0 else 0
        inner, inner_source = target[first:], row[first + left :]
        for x in range(copied):
            inner[x] = inner_source[x]
        for index in range(columns - copied):
            x = index if index < first else index + copied
            from_x = padded_position(left + x, width, kind)
            target[x] = row[from_x] if min(from_y, from_x) >= 0 else fill


@jit_nogil
def apply_warps(
    data: Bytes, sources: Area, targets: Area, records: NDArray[Any], kind: int, cursor: NDArray[np.int64]
) -> None:
    """Several threads run this at once."""
    room = new_room(sources, targets)
    while True:
        place = fetch_add(cursor, 0, 1)
        if place >= len(sources):
            return
        image, result, record = image_at(data, sources, place), image_at(data, targets, place), records[place]
        own, fill = record["map"], colour_of(record)
        if kind >= AFFINE:
            entries = own[0], own[1], own[2], own[3], own[4], own[5], own[6], own[7]
            sample(result, image, entries, kind == PERSPECTIVE, i64(record.filter), fill, room)
        else:
            for channel in range(3):
                _pad(result[channel], image[channel], int(own[5]), int(own[2]), kind, fill[channel])
