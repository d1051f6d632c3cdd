"""Makes a field of masks. The twin of lookup.cu."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.backends.cpu.sample import in_fixed_point, nearest_position
from gpuloader.core.jit import fetch_add, helper, i64, jit_nogil
from gpuloader.core.workers import Workers
from gpuloader.plan.lookup import AFFINE_MAP, NO_MAP, Lookup

Positions = NDArray[np.int32]


def make_masks(column: Lookup, output: NDArray[Any], workers: Workers) -> None:
    if output.size:
        bits, cursor = f"u{output.itemsize}", np.zeros(1, np.int64)
        planes = output.reshape(len(output), -1, *output.shape[-2:]).view(bits)
        records = column.segments, column.tables, column.sources, column.first_sources
        arguments = planes, column.values.view(bits), column.fill.view(bits)[()], *records, cursor
        workers.map(lambda _: _look_up(*arguments), range(min(workers.threads, len(output))))


@helper
def _unwarp(ys: Positions, xs: Positions, segment: Any, size: Positions) -> None:
    own = segment["map"]
    entries = own[0], own[1], own[2], own[3], own[4], own[5], own[6], own[7]
    (a, b, c, d, e, f, g, h), fixed_point = (
        entries,
        in_fixed_point(entries, i64(segment.warped[0]), i64(segment.warped[1])),
    )
    for index in range(len(ys)):
        y, x = i64(ys[index]), i64(xs[index])
        if min(y, x) < 0:
            continue
        if segment.kind == AFFINE_MAP:
            down, across = nearest_position(d, e, f, fixed_point, y, x), nearest_position(a, b, c, fixed_point, y, x)
        else:
            depth = g * (x + 0.5) + h * (y + 0.5) + 1
            down, across = (d * (x + 0.5) + e * (y + 0.5) + f) / depth, (a * (x + 0.5) + b * (y + 0.5) + c) / depth
        inside = 0 <= down < size[0] and 0 <= across < size[1]
        ys[index], xs[index] = (int(down), int(across)) if inside else (-1, -1)


@helper
def _walk(ys: Positions, xs: Positions, segments: NDArray[Any], tables: Positions) -> None:
    """From positions in the result to those in the mask. Either is -1 for the fill."""
    for number in range(len(segments) - 1, -1, -1):
        segment = segments[number]
        rows, columns = tables[segment.tables[0] :], tables[segment.tables[1] :]
        for index in range(len(ys)):
            ys[index] = rows[ys[index]] if ys[index] >= 0 else -1
        for index in range(len(xs)):
            xs[index] = columns[xs[index]] if xs[index] >= 0 else -1
        if segment.kind != NO_MAP:
            _unwarp(ys, xs, segment, segments[number - 1]["size"])


@helper
def _copy_rows(plane: NDArray[Any], values: NDArray[Any], source: Any, ys: Positions, xs: Positions, room: Any) -> None:
    """For an image with no warp, whose rows all take the same columns."""
    targets, offsets, count = room[0], room[1], 0
    for x in range(len(xs)):
        if 0 <= xs[x] - source.corner[1] < source["size"][1]:
            targets[count], offsets[count], count = x, (xs[x] - source.corner[1]) * source.steps[1], count + 1
    for y in range(len(ys) if count else 0):
        if 0 <= ys[y] - source.corner[0] < source["size"][0]:
            row, target = values[source.at + (ys[y] - source.corner[0]) * source.steps[0] :], plane[y]
            for index in range(count):
                target[targets[index]] = row[offsets[index]]


@helper
def _copy_pixels(target: NDArray[Any], values: NDArray[Any], source: Any, ys: Positions, xs: Positions) -> None:
    (top, left), (height, width), (down, across) = source.corner, source["size"], source.steps
    for index in range(len(target)):
        y, x = ys[index] - top, xs[index] - left
        if 0 <= y < height and 0 <= x < width:
            target[index] = values[source.at + y * down + x * across]


@jit_nogil
def _look_up(
    output: NDArray[Any],
    values: NDArray[Any],
    fill: Any,
    segments: NDArray[Any],
    tables: Positions,
    sources: NDArray[Any],
    first_sources: NDArray[np.int64],
    cursor: NDArray[np.int64],
) -> None:
    """Several threads run this at once, a sample at a time. One walk serves all masks of an image."""
    samples, planes, height, width = output.shape
    ys, xs, room = np.empty(max(height, width), np.int32), np.empty(width, np.int32), np.empty((2, width), np.uint32)
    while True:
        sample = fetch_add(cursor, 0, 1)
        if sample >= samples:
            return
        flat = output[sample].reshape(-1)
        for index in range(len(flat)):
            flat[index] = fill
        first, last = first_sources[sample * planes], first_sources[(sample + 1) * planes]
        while first < last:
            end, own, warped = first, segments[sources[first].image], False
            while end < last and sources[end].image == sources[first].image:
                end += 1
            for segment in own:
                warped |= segment.kind != NO_MAP
            for y in range(height if warped else 1):
                rows = ys[: width if warped else height]
                for index in range(len(rows)):
                    rows[index] = y if warped else index
                for x in range(width):
                    xs[x] = x
                _walk(rows, xs, own, tables)
                for source in sources[first:end]:
                    plane = output[sample, source.plane - sample * planes]
                    if warped:
                        _copy_pixels(plane[y], values, source, rows, xs)
                    else:
                        _copy_rows(plane, values, source, rows, xs, room)
            first = end
