"""Runs a batch on the GPU: one upload, a fixed number of launches, and one wait.

Each batch under way has a stream of its own, so while one thread waits for its verdicts the GPU works on others.
"""

import functools
import math
from typing import Any

import numpy as np
from cupy.cuda import nvtx

from gpuloader.backends.base import DAMAGED_SCAN, AllocatorHook, Batch
from gpuloader.backends.cuda import tuning
from gpuloader.backends.cuda.allocator import RecyclingAllocator
from gpuloader.backends.cuda.budget import image_needs, plan_budget, split
from gpuloader.backends.cuda.device import nearby_cores, on_gpu
from gpuloader.backends.cuda.kernel_chain import KernelChain
from gpuloader.backends.cuda.oversize import finish_on_host
from gpuloader.backends.cuda.slot import Slot
from gpuloader.backends.cuda.staging import Part, Stager, pass_shapes
from gpuloader.backends.intake import Intake, take_in
from gpuloader.backends.spares import Spares
from gpuloader.checks import AUTOTUNE
from gpuloader.compiler import Program, Step
from gpuloader.errors import UnusableImageError
from gpuloader.sources.reader import Reader
from gpuloader.stopwatch import Stopwatch
from gpuloader.workers import Workers

# One batch is read while one is copied and one is decoded.
_DEPTHS = range(3, 9)


class CudaBackend:
    def __init__(self, program: Program, gpu: int, allocator: AllocatorHook, max_memory: int | None) -> None:
        self.depths = _DEPTHS if program.depth == AUTOTUNE else range(program.depth, program.depth + 1)
        self._budget = None if max_memory is None else plan_budget(program, max_memory, self.depths[0])
        if self._budget:
            self.depths = range(self._budget.depth, self._budget.depth + 1)
        spares = 1 if self._budget else self.depths[-1] + 2
        self._allocator = allocator(gpu, spares) or RecyclingAllocator(gpu, spares)
        self._program, self._gpu, self._tuning = program, gpu, tuning.TUNING
        self._reader, self._stager = Reader(program.source), Stager(program, self._tuning)
        self._kernels = KernelChain(pass_shapes(program), self._tuning, gpu)
        self._slots = Spares(functools.partial(Slot, self._budget.arena_bytes if self._budget else None))

    def produce(self, step: Step, workers: Workers, watch: Stopwatch) -> Batch:
        with on_gpu(self._gpu):
            slot = self._slots.take()
            intake = take_in(self._program, self._reader, step, slot.staging, workers, watch)
            intake, parts = self._stage(intake, slot, workers, watch)
            watch.begin("decode")
            fields: dict[str, Any] = {}
            try:
                with slot.stream:
                    verdicts = self._enqueue(slot, intake, parts, fields)
            finally:
                # Also after an error: nothing may be dropped or reused while the device works on it.
                slot.wait()
            damaged = slot.staging.data[verdicts].tobytes().find(1)
            self._slots.put(slot)
        if damaged >= 0:
            raise UnusableImageError(damaged // 4, DAMAGED_SCAN)
        return Batch(fields, len(step.rows), intake.host_decoded)

    def stopwatch(self) -> Stopwatch:
        return Stopwatch(nvtx.RangePush, nvtx.RangePop)

    def nearby_cores(self) -> set[int] | None:
        return nearby_cores(self._gpu)

    def hand_over(self, batch: Batch) -> None:
        self._allocator.hand_over(list(batch.fields.values()))

    def release(self) -> None:
        with on_gpu(self._gpu):
            self._slots.clear()
            self._allocator.release()

    def _stage(self, intake: Intake, slot: Slot, workers: Workers, watch: Stopwatch) -> tuple[Intake, list[Part]]:
        if self._budget is None:
            return intake, [self._stager.whole(intake, slot.staging)]
        room = self._budget.image_bytes
        if oversize := np.flatnonzero(image_needs(intake, self._tuning) > room).tolist():
            watch.begin("host_decode")
            intake = finish_on_host(intake, oversize, self._program.outline, slot.staging, workers)
            watch.begin("plan")
        needs = image_needs(intake, self._tuning)
        if needs.sum() + slot.staging.used <= room:
            return intake, [self._stager.whole(intake, slot.staging)]
        return intake, [self._stager.part(intake, first, end, slot.staging) for first, end in split(needs, room)]

    def _enqueue(self, slot: Slot, intake: Intake, parts: list[Part], fields: dict[str, Any]) -> slice:
        """Queue the batch's work and put its arrays in `fields`. Returns where the verdicts will arrive."""
        batch, dtype = len(intake.headers), self._program.outline.dtype
        fields_at = {name: slot.staging.append(values) for name, values in intake.fields.items()}
        damaged_at = slot.staging.extend(4 * batch)
        # From here on the staging buffer no longer moves.
        addresses: dict[str, int] = {}

        def address(name: str, shape: tuple[int, ...], dtype: np.dtype[Any], offset: int = 0) -> int:
            if name not in fields:
                shape = self._program.delivered_shape(shape)
                fields[name], addresses[name] = self._allocator.allocate(name, shape, dtype, slot.stream)
            return addresses[name] + offset

        image_stride = dtype.itemsize * math.prod(intake.image_shape[self._program.batching.layout.index("N") + 1 :])
        for part in parts:
            output = functools.partial(address, "image", intake.image_shape, dtype, part.first * image_stride)
            self._kernels.enqueue(slot, part, batch, damaged_at + 4 * part.first, output)
        for name, values in intake.fields.items():
            slot.upload(address(name, values.shape, values.dtype), fields_at[name], values.nbytes)
        return slice(damaged_at, damaged_at + 4 * batch)
