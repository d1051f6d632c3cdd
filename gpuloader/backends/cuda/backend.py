"""Runs a job on the GPU: one upload of its images, a fixed number of launches, and one wait.

Each batch under way has a stream of its own, so while one thread waits for its verdicts the GPU works on others.
"""

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import cupy
import numpy as np
from cupy.cuda import nvtx
from numpy.typing import NDArray

from gpuloader.backends.base import DAMAGED_SCAN, TYPICAL_WORKING_BYTES, AllocatorHook, Backend, Batch, Setup
from gpuloader.backends.cuda.allocator import RecyclingAllocator
from gpuloader.backends.cuda.budget import plan_budget
from gpuloader.backends.cuda.device import nearby_cores, on_gpu
from gpuloader.backends.cuda.fields import Staged, stage_field
from gpuloader.backends.cuda.lookup import stage_masks
from gpuloader.backends.cuda.paste import MosaicRunner
from gpuloader.backends.cuda.pixels import stage_pixels
from gpuloader.backends.cuda.resident import Resident, ResidentPixels
from gpuloader.backends.cuda.runner import PassRunner
from gpuloader.backends.cuda.shortage import once, retrying
from gpuloader.backends.cuda.slot import Slot
from gpuloader.core import tree
from gpuloader.core.columns import Output
from gpuloader.core.pool import Pool
from gpuloader.core.stopwatch import Stopwatch
from gpuloader.core.tree import Tree
from gpuloader.core.workers import Workers
from gpuloader.errors import UnusableImageError
from gpuloader.plan.cached import CachedPixels
from gpuloader.plan.job import ImageJob, Images, Job
from gpuloader.plan.lookup import Lookup
from gpuloader.plan.pixels import Pixels


class CudaBackend(Backend):
    def __init__(self, setup: Setup, gpu: int, allocator: AllocatorHook | None) -> None:
        budget = setup.cap and plan_budget(setup, setup.cap)
        self._gpu, self._batched = gpu, setup.batch_size is not None
        self.depths = range(budget.depth, budget.depth + 1) if budget else setup.depths
        spares = 1 if budget else self.depths[-1] + 2
        self._allocator = (allocator and allocator(gpu, spares)) or RecyclingAllocator(gpu, spares)
        self._resident, self._pixels = Resident(allowed=not budget), ResidentPixels(allowed=not budget)
        # Weakly, since a cycle would keep the slots' memory after the loader is dropped.
        reclaim = functools.partial(CudaBackend._reclaim, weakref.proxy(self))
        self._slots = Pool(functools.partial(Slot, budget.arena_bytes if budget else None, reclaim))
        # Loading kernels takes device memory too.
        self._runner = setup.passes and retrying(self._reclaim, PassRunner, setup.passes, setup.layout, gpu, budget)
        self._mosaics = setup.tiles and retrying(self._reclaim, MosaicRunner, setup.tiles, gpu)

    @contextlib.contextmanager
    def slot(self) -> Iterator[Slot]:
        with on_gpu(self._gpu):
            slot = retrying(self._reclaim, self._slots.take)
            slot.staging.used = 0
            try:
                yield slot
            finally:
                # Also after a bad sample, since freeing its buffers and allocating them anew would stall the device.
                self._slots.put(slot)

    def run(self, job: Job, slot: Slot, workers: Workers, watch: Stopwatch) -> Batch:
        images = self._runner and job.images and self._runner.within_budget(job.images, slot, workers, watch)
        with on_gpu(self._gpu):
            return retrying(self._reclaim, self._run, job, images, slot, slot.staging.used)

    def keeps(self, images: NDArray[np.uint8]) -> bool:
        return self._resident.address(images, as_rgb_rows=True) is not None

    def with_cached(self, images: Images, cached: CachedPixels, slot: Slot) -> Images:
        addresses, slot.reads_cached_pixels = self._pixels.addresses(cached, slot), True
        images.extents["start"][cached.places] = ~addresses
        return images if addresses.all() else cached.at(addresses == 0).staged(images)

    def call(self, slot: Slot, function: Callable[..., Tree], *arguments: Any) -> Tree:
        slot.staging.used = 0
        with on_gpu(self._gpu), slot.stream:
            # The function may have changed its input before it ran out, so only a new batch can be tried again.
            return once(function, *arguments)

    def has_room_for(self, batch: Batch) -> bool:
        working = batch.images * TYPICAL_WORKING_BYTES if self._runner else 0
        with on_gpu(self._gpu):
            free: int = cupy.cuda.runtime.memGetInfo()[0]
        return free > 2 * (working + sum(array.nbytes for array in batch.device_arrays))

    def shrink(self) -> None:
        with on_gpu(self._gpu):
            for each in self._resident, self._pixels:
                each.forbid()
                each.release()
        self._reclaim()

    def stopwatch(self) -> Stopwatch:
        return Stopwatch(nvtx.RangePush, nvtx.RangePop)

    def nearby_cores(self) -> set[int] | None:
        return nearby_cores(self._gpu)

    def hand_over(self, batch: Batch) -> None:
        self._allocator.hand_over(batch.device_arrays)

    def release(self) -> None:
        with on_gpu(self._gpu):
            for slot in self._slots.clear():
                # What a function on batches took from CuPy's pool is cached by stream, and would outlive it.
                cupy.get_default_memory_pool().free_all_blocks(slot.stream)
            self._resident.release()
            self._pixels.release()
            self._allocator.release()

    def _reclaim(self) -> None:
        with on_gpu(self._gpu):
            self._slots.clear()
            cupy.get_default_memory_pool().free_all_blocks()
            self._allocator.reclaim()

    def _run(self, job: Job, images: ImageJob | None, slot: Slot, image_bytes: int) -> Batch:
        arrays: list[Any] = []  # the views of the images come first

        def allocate(shape: tuple[int, ...], dtype: np.dtype[Any]) -> int:
            shape = shape[not self._batched :]
            if job.final:
                array, address = self._allocator.allocate(job.first_field + len(arrays), shape, dtype, slot.stream)
            else:
                array = cupy.empty(shape, dtype)
                address = array.data.ptr
            arrays.append(array)
            return address

        def write(field: Any) -> Any:
            if isinstance(field, Output):
                return arrays[field.view]
            if not isinstance(field, Staged):
                return field if self._batched else field[0]
            field.enqueue(functools.partial(allocate, field.shape, field.dtype))
            return arrays[-1]

        slot.staging.used = image_bytes  # an earlier try may have added records
        try:
            with slot.stream:
                tiles = self._mosaics.stage(job.tiles, slot) if self._mosaics and job.tiles else None
                staged = self._runner.stage(images, slot) if self._runner and images else None
                columns = tree.map_leaves(functools.partial(self._stage, slot), job.columns)
                # From here on the staging buffer no longer moves.
                if self._runner and staged:
                    read = tiles.images if tiles else staged
                    array = read.job.array
                    resident = None if array is None else self._resident.address(array, as_rgb_rows=True)
                    if self._mosaics and tiles:
                        resident = self._mosaics.enqueue(tiles, slot, resident)
                    self._runner.enqueue(staged, slot, resident, allocate)
                fields = tree.map_leaves(write, columns)
        finally:
            # Also after an error: nothing may be dropped or reused while the device works on it.
            slot.wait()
        if self._runner and staged:
            self._runner.remember(read, slot)
        if staged and (damaged := slot.staging.data[read.verdicts].tobytes().find(1)) >= 0:
            raise UnusableImageError(damaged // 4, DAMAGED_SCAN)
        return Batch(fields, job.samples, images.host_decoded if images else 0, arrays)

    def _stage(self, slot: Slot, column: Any) -> Any:
        if isinstance(column, Lookup):
            return stage_masks(column, slot, self._gpu)
        if isinstance(column, Pixels):
            return stage_pixels(column, slot, self._gpu)
        return stage_field(slot, self._resident, self._gpu, column)
