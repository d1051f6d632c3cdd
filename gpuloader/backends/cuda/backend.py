"""Runs a batch on the GPU: one upload of its images, a fixed number of launches, and one wait.

Each batch under way has a stream of its own, so while one thread waits for its verdicts the GPU works on others.
"""

import functools
import itertools
from typing import Any

import cupy
from cupy.cuda import nvtx

from gpuloader import tree
from gpuloader.backends.base import DAMAGED_SCAN, AllocatorHook, Batch, MemoryCap
from gpuloader.backends.cuda.allocator import RecyclingAllocator
from gpuloader.backends.cuda.budget import plan_budget
from gpuloader.backends.cuda.device import nearby_cores, on_gpu
from gpuloader.backends.cuda.fields import Staged, stage_field
from gpuloader.backends.cuda.images import ImageStager
from gpuloader.backends.cuda.resident import Resident
from gpuloader.backends.cuda.slot import Slot
from gpuloader.backends.spares import Spares
from gpuloader.compiler import Program
from gpuloader.errors import UnusableImageError
from gpuloader.rng import Draws
from gpuloader.schedule import Step
from gpuloader.stopwatch import Stopwatch
from gpuloader.ticket import Ticket
from gpuloader.tree import Tree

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
        self._images = program.recipe and ImageStager(program.recipe, layout, gpu, budget, self._resident)
        self._slots = Spares(functools.partial(Slot, budget.arena_bytes if budget else None))

    def produce(self, step: Step, ticket: Ticket, watch: Stopwatch) -> Batch:
        columns, calls = self._program.gather(step, ticket, watch), self._program.batching.calls
        with on_gpu(self._gpu):
            slot, staged, intake, verdicts = self._slots.take(), None, None, slice(0)
            slot.staging.used = 0
            if self._images:
                images = tree.get(columns, "image")
                staged, intake, verdicts = self._images.stage(images, step.draws, slot, ticket.workers, watch)
            columns = self._program.completed(columns, step, staged, intake.plans if intake else ())
            watch.begin("decode")
            fields, arrays = self._write(columns, slot, final=not calls)
            if (damaged := slot.staging.data[verdicts].tobytes().find(1)) >= 0:
                raise UnusableImageError(damaged // 4, DAMAGED_SCAN)
            for index in range(len(calls)):
                watch.begin("python")
                run = functools.partial(self._call, index, slot, step.draws)
                ((fields, arrays),) = ticket.map(run, [fields], calls[index].parallel)
            self._slots.put(slot)
        return Batch(fields, len(step.picks), intake.host_decoded if intake else 0, arrays)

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

    def _call(self, index: int, slot: Slot, draws: Draws, fields: Tree) -> tuple[Tree, list[Any]]:
        calls = self._program.batching.calls
        with on_gpu(self._gpu), slot.stream:
            if calls[index].on_host:
                fields = tree.map_leaves(lambda leaf: leaf.get() if isinstance(leaf, cupy.ndarray) else leaf, fields)
            slot.staging.used = 0
            return self._write(calls[index].function(fields, draws), slot, final=index + 1 == len(calls))

    def _write(self, columns: Tree, slot: Slot, final: bool) -> tuple[Tree, list[Any]]:
        """The batch's fields, complete, and those of them that are on the device. Only `final` ones are delivered."""
        arrays: list[Any] = []
        numbers = itertools.count()

        def write(field: Any) -> Any:
            if not isinstance(field, Staged):
                return field if self._program.definition.batching else field[0]
            shape, number = self._program.delivered_shape(field.shape), next(numbers)

            @functools.cache
            def address() -> int:
                if final:
                    array, address = self._allocator.allocate(number, shape, field.dtype, slot.stream)
                else:
                    array = cupy.empty(shape, field.dtype)
                    address = array.data.ptr
                arrays.append(array)
                return address

            field.enqueue(address)
            return arrays[-1]

        try:
            with slot.stream:
                staged = tree.map_leaves(lambda column: stage_field(column, slot, self._resident, self._gpu), columns)
                # From here on the staging buffer no longer moves.
                return tree.map_leaves(write, staged), arrays
        finally:
            # Also after an error: nothing may be dropped or reused while the device works on it.
            slot.wait()
