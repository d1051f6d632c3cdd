"""Runs a batch on the GPU: one upload of its images, a fixed number of launches, and one wait.

Each batch under way has a stream of its own, so while one thread waits for its verdicts the GPU works on others.
"""

import functools
from typing import Any

import cupy
from cupy.cuda import nvtx

from gpuloader.backends.base import DAMAGED_SCAN, TYPICAL_WORKING_BYTES, AllocatorHook, Batch, MemoryCap
from gpuloader.backends.cuda.allocator import RecyclingAllocator
from gpuloader.backends.cuda.budget import plan_budget
from gpuloader.backends.cuda.device import nearby_cores, on_gpu
from gpuloader.backends.cuda.fields import Staged, stage_field
from gpuloader.backends.cuda.images import ImageStager
from gpuloader.backends.cuda.resident import Resident
from gpuloader.backends.cuda.shortage import once, retrying
from gpuloader.backends.cuda.slot import Slot
from gpuloader.batch.compiler import Program
from gpuloader.batch.schedule import Step
from gpuloader.core import tree
from gpuloader.core.pool import Pool
from gpuloader.core.rng import Draws
from gpuloader.core.sequencer import Sequencer
from gpuloader.core.stopwatch import Stopwatch
from gpuloader.core.tree import Tree
from gpuloader.core.workers import Workers
from gpuloader.errors import UnusableImageError

# One batch is read while one is copied and one is decoded.
_DEPTHS = range(3, 9)


class CudaBackend:
    def __init__(self, program: Program, gpu: int, allocator: AllocatorHook, cap: MemoryCap | None) -> None:
        self._program, self._gpu, self.depths = program, gpu, program.depths(_DEPTHS)
        budget = cap and plan_budget(program, cap, self.depths[0])
        if budget:
            self.depths = range(budget.depth, budget.depth + 1)
        spares = 1 if budget else self.depths[-1] + 2
        self._allocator = allocator(gpu, spares) or RecyclingAllocator(gpu, spares)
        self._resident, layout = Resident(allowed=not budget), program.batching.layout
        self._slots = Pool(functools.partial(Slot, budget.arena_bytes if budget else None))
        self._images: ImageStager | None = None
        if program.recipe:  # loading kernels takes device memory too
            self._images = retrying(self._reclaim, ImageStager, program.recipe, layout, gpu, budget, self._resident)

    def produce(self, step: Step, sequencer: Sequencer, watch: Stopwatch) -> Batch:
        columns = self._program.gather(step, sequencer, watch)
        with on_gpu(self._gpu):
            slot = retrying(self._reclaim, self._slots.take)
            try:
                batch = retrying(self._reclaim, self._make, columns, step, slot, sequencer.workers, watch)
                for index, call in enumerate(self._program.batching.calls):
                    watch.begin("python")
                    run = functools.partial(self._call, index, slot, step.draws)
                    (batch,) = sequencer.map(run, [batch], call.parallel)
                return batch
            finally:
                # Also after a bad sample, since freeing its buffers and allocating them anew would stall the device.
                self._slots.put(slot)

    def has_room_for(self, batch: Batch) -> bool:
        working = batch.images * TYPICAL_WORKING_BYTES if self._images else 0
        with on_gpu(self._gpu):
            free: int = cupy.cuda.runtime.memGetInfo()[0]
        return free > 2 * (working + sum(array.nbytes for array in batch.device_arrays))

    def shrink(self) -> None:
        self._resident.forbid()
        with on_gpu(self._gpu):
            self._resident.release()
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
            self._allocator.release()

    def _reclaim(self) -> None:
        with on_gpu(self._gpu):
            self._slots.clear()
            cupy.get_default_memory_pool().free_all_blocks()
            self._allocator.reclaim()

    def _make(self, columns: Tree, step: Step, slot: Slot, workers: Workers, watch: Stopwatch) -> Batch:
        """The batch before any function on batches."""
        staged, intake, verdicts = None, None, slice(0)
        slot.staging.used = 0
        if self._images:
            staged, intake, verdicts = self._images.stage(tree.get(columns, "image"), step.draws, slot, workers, watch)
        columns = self._program.completed(columns, step, staged, intake.plans if intake else ())
        watch.begin("decode")
        fields, arrays = self._write(columns, slot, final=not self._program.batching.calls)
        if (damaged := slot.staging.data[verdicts].tobytes().find(1)) >= 0:
            raise UnusableImageError(damaged // 4, DAMAGED_SCAN)
        return Batch(fields, len(step.picks), intake.host_decoded if intake else 0, arrays)

    def _call(self, index: int, slot: Slot, draws: Draws, batch: Batch) -> Batch:
        calls, fields = self._program.batching.calls, batch.fields
        with on_gpu(self._gpu), slot.stream:
            if calls[index].on_host:
                fields = tree.map_leaves(lambda leaf: leaf.get() if isinstance(leaf, cupy.ndarray) else leaf, fields)
            slot.staging.used = 0
            # The function may have changed its input before it ran out, so only a new batch can be tried again.
            results = once(calls[index].function, fields, draws)
            fields, arrays = retrying(self._reclaim, self._write, results, slot, index + 1 == len(calls))
        return batch._replace(fields=fields, device_arrays=arrays)

    def _write(self, columns: Tree, slot: Slot, final: bool) -> tuple[Tree, list[Any]]:
        """The batch's fields, complete, and those of them that are on the device. Only `final` ones are delivered."""
        arrays: list[Any] = []

        def allocate(field: Staged) -> int:
            shape = self._program.delivered_shape(field.shape)
            if final:
                array, address = self._allocator.allocate(len(arrays), shape, field.dtype, slot.stream)
            else:
                array = cupy.empty(shape, field.dtype)
                address = array.data.ptr
            arrays.append(array)
            return address

        def write(field: Any) -> Any:
            if not isinstance(field, Staged):
                return field if self._program.definition.batching else field[0]
            field.enqueue(functools.partial(allocate, field))
            return arrays[-1]

        try:
            with slot.stream:
                staged = tree.map_leaves(functools.partial(stage_field, slot, self._resident, self._gpu), columns)
                # From here on the staging buffer no longer moves.
                return tree.map_leaves(write, staged), arrays
        finally:
            # Also after an error: nothing may be dropped or reused while the device works on it.
            slot.wait()
