"""Runs a batch on the worker threads, which share its images among them."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.backends.base import DAMAGED_SCAN, Batch
from gpuloader.backends.byte_buffer import ByteBuffer, aligned_bytes
from gpuloader.backends.cpu.batch_memory import BatchMemory
from gpuloader.backends.cpu.render import render
from gpuloader.backends.cpu.settings import settings
from gpuloader.backends.cpu.workspace import measure, new_workspace
from gpuloader.backends.intake import take_in
from gpuloader.backends.spares import Spares
from gpuloader.checks import AUTOTUNE
from gpuloader.compiler import Program, Step
from gpuloader.errors import UnusableImageError
from gpuloader.sources.reader import Reader
from gpuloader.stopwatch import Stopwatch
from gpuloader.workers import Workers

# One batch is rendered while the next is read.
_DEPTHS = range(2, 7)


class CpuBackend:
    def __init__(self, program: Program) -> None:
        self.depths = _DEPTHS if program.depth == AUTOTUNE else range(program.depth, program.depth + 1)
        self._program, self._reader = program, Reader(program.source)
        self._settings = settings(program.outline, program.batching.layout)
        self._buffers, self._workspaces = Spares(ByteBuffer), Spares(new_workspace)
        self._memory = BatchMemory(spares=self.depths[-1] + 2)

    def produce(self, step: Step, workers: Workers, watch: Stopwatch) -> Batch:
        buffer, batch, dtype = self._buffers.take(), len(step.rows), self._program.outline.dtype
        intake = take_in(self._program, self._reader, step, buffer, workers, watch)
        watch.begin("decode")
        records = intake.extents, intake.headers, intake.regions, intake.passes
        lengths = measure(*records[1:], min(self._settings.group, batch))
        output, cursor = (
            self._memory.take(math.prod(intake.image_shape) * dtype.itemsize),
            np.zeros(1, np.int64),
        )

        def share(_task: int) -> int:
            work = self._workspaces.take().with_room(lengths)
            damaged = render(work, buffer.data, *records, self._settings, output, cursor)
            self._workspaces.put(work)
            return damaged

        damaged = min(workers.map(share, range(min(workers.threads, -(-batch // self._settings.group)))))
        self._buffers.put(buffer)
        if damaged < batch:
            raise UnusableImageError(damaged, DAMAGED_SCAN)
        fields = {"image": output.view(dtype).reshape(intake.image_shape)}
        fields |= {name: _aligned_copy(values) for name, values in intake.fields.items()}
        shaped = {name: array.reshape(self._program.delivered_shape(array.shape)) for name, array in fields.items()}
        return Batch(shaped, batch, intake.host_decoded)

    def stopwatch(self) -> Stopwatch:
        return Stopwatch()

    def nearby_cores(self) -> None:
        return None

    def hand_over(self, batch: Batch) -> None:
        """The host has no streams to order."""

    def release(self) -> None:
        self._buffers.clear()
        self._workspaces.clear()
        self._memory.release()


def _aligned_copy(values: NDArray[Any]) -> NDArray[Any]:
    copy = aligned_bytes(values.nbytes).view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy
