"""A field of masks: one upload and one launch, whatever the ops were."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.backends.cuda import variants
from gpuloader.backends.cuda.fields import Staged
from gpuloader.backends.cuda.launch import compile_kernel
from gpuloader.backends.cuda.records import DEVICE_SEGMENT, FIXED_MAP
from gpuloader.backends.cuda.slot import Slot
from gpuloader.plan.lookup import AFFINE_MAP, Lookup


def stage_masks(column: Lookup, slot: Slot, gpu: int) -> Staged:
    kernel, count = compile_kernel(variants.lookup(column.dtype.itemsize), gpu), math.prod(column.shape)
    if not count:  # a batch with no objects
        return Staged(column.shape, column.dtype, lambda allocate: allocate())
    arrays = _with_fixed_point(column.segments), column.tables, column.sources, column.first_sources, column.values
    offsets = [slot.staging.append(array) for array in arrays]
    size, fill = slot.staging.used - offsets[0], int.from_bytes(column.fill.tobytes(), "little")
    slot.hold("masks", size)  # fields share this buffer, so it gets its size before any work is queued on it

    def enqueue(allocate: Callable[[], int]) -> None:
        slot.upload(staged := slot.hold("masks", size), offsets[0], size)
        segments, *others = (staged + offset - offsets[0] for offset in offsets)
        grid = (-(-count // (variants.COPY_THREADS * max(4 // column.dtype.itemsize, 1))),)
        kernel.launch(grid, segments, column.segments.shape[1], *others, fill, *column.shape[-2:], count, allocate())

    return Staged(column.shape, column.dtype, enqueue)


def _with_fixed_point(segments: NDArray[Any]) -> NDArray[Any]:
    """The float64 that `in_fixed_point` and `affine_row` of sample.cuh would repeat for each pixel of each mask."""
    result = np.zeros(segments.shape, DEVICE_SEGMENT)
    result[list(segments.dtype.names or ())] = segments
    if (chosen := segments["kind"] == AFFINE_MAP).any():
        own = segments[chosen]
        across, down, move = own["map"][:, :6].reshape(-1, 2, 3).T  # each of shape (rows of a map, maps)
        height, width = own["warped"].T
        corners = np.abs([x * across + y * down + move for x in (0, width) for y in (0, height)])
        fits = (corners.max(axis=(0, 1)) < 32768) & ((down[0] != 0) | (across[1] != 0))
        entries = np.array([across, down, move + across * 0.5 + down * 0.5]).T[fits].reshape(-1, 6)
        chosen[chosen.copy()] = fits
        result["kind"][chosen], result["fixed"][chosen] = FIXED_MAP, np.floor(entries * 65536 + 0.5)
    return result
