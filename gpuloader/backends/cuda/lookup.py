"""A field of masks: one upload and one launch, whatever the ops were."""

import math
from collections.abc import Callable

from gpuloader.backends.cuda import variants
from gpuloader.backends.cuda.fields import Staged
from gpuloader.backends.cuda.launch import compile_kernel
from gpuloader.backends.cuda.slot import Slot
from gpuloader.plan.lookup import Lookup


def stage_masks(column: Lookup, slot: Slot, gpu: int) -> Staged:
    kernel, count = compile_kernel(variants.lookup(column.dtype.itemsize), gpu), math.prod(column.shape)
    arrays = column.segments, column.tables, column.sources, column.first_sources, column.values
    offsets = [slot.staging.append(array) for array in arrays]
    size, fill = slot.staging.used - offsets[0], int.from_bytes(column.fill.tobytes(), "little")
    slot.hold("masks", size)  # fields share this buffer, so it gets its size before any work is queued on it

    def enqueue(allocate: Callable[[], int]) -> None:
        slot.upload(staged := slot.hold("masks", size), offsets[0], size)
        segments, *others = (staged + offset - offsets[0] for offset in offsets)
        grid = (-(-count // (variants.COPY_THREADS * max(4 // column.dtype.itemsize, 1))),)
        kernel.launch(grid, segments, column.segments.shape[1], *others, fill, *column.shape[-2:], count, allocate())

    return Staged(column.shape, column.dtype, enqueue)
