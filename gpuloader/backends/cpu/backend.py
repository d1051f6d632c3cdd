"""Runs a batch on the worker threads, which share its images among them."""

import math
import queue
from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.backends.base import DAMAGED_SCAN, Batch
from gpuloader.backends.byte_buffer import ByteBuffer, aligned_bytes
from gpuloader.backends.cpu.batch_memory import BatchMemory
from gpuloader.backends.cpu.render import render
from gpuloader.backends.cpu.workspace import Workspace, measure, new_workspace
from gpuloader.backends.intake import take_in
from gpuloader.checks import AUTOTUNE
from gpuloader.compiler import Program, Step
from gpuloader.errors import UnusableImageError
from gpuloader.outline import FILTERS, LAYOUTS
from gpuloader.workers import Workers

# One batch is read while one is rendered; the third is ready.
_DEPTH = 3
_HWCN_GROUP = 16


class CpuBackend:
    def __init__(self, program: Program) -> None:
        self.depth = _DEPTH if program.depth == AUTOTUNE else program.depth
        self._program = program
        outline, layout = program.outline, program.batching.layout
        table = outline.normalization.table() if outline.normalization else np.tile(np.arange(256, dtype="u1"), 3)
        radii = np.array([FILTERS.index(name) for name in outline.pass_filters])
        self._group = _HWCN_GROUP if layout == "HWCN" else 1
        self._settings = radii, LAYOUTS.index(layout), self._group, table.reshape(-1).view(np.uint8)
        self._buffers: defaultdict[int, ByteBuffer] = defaultdict(ByteBuffer)
        self._workspaces: queue.SimpleQueue[Workspace] = queue.SimpleQueue()
        self._memory = BatchMemory(self.depth + 1)

    def produce(self, step: Step, slot: int, workers: Workers) -> Batch:
        buffer, batch, dtype = self._buffers[slot], len(step.rows), self._program.outline.dtype
        intake = take_in(self._program, step, buffer, workers)
        records = intake.extents, intake.headers, intake.regions, intake.passes
        lengths = measure(*records[1:], min(self._group, batch))
        output, cursor = (
            self._memory.take(math.prod(intake.image_shape) * dtype.itemsize),
            np.zeros(1, np.int64),
        )

        def share(_task: int) -> int:
            work = self._take_workspace().with_room(lengths)
            damaged = render(work, buffer.data, *records, *self._settings, output, cursor)
            self._workspaces.put(work)
            return damaged

        damaged = min(workers.map(share, range(min(workers.threads, -(-batch // self._group)))))
        if damaged < batch:
            raise UnusableImageError(damaged, DAMAGED_SCAN)
        fields = {"image": output.view(dtype).reshape(intake.image_shape)}
        fields |= {name: _aligned_copy(values) for name, values in intake.fields.items()}
        shaped = {name: array.reshape(self._program.delivered_shape(array.shape)) for name, array in fields.items()}
        return Batch(shaped, batch, intake.host_decoded)

    def hand_over(self, batch: Batch) -> None:
        """The host has no streams to order."""

    def release(self) -> None:
        self._buffers.clear()
        self._workspaces = queue.SimpleQueue()
        self._memory.release()

    def _take_workspace(self) -> Workspace:
        try:
            return self._workspaces.get_nowait()
        except queue.Empty:
            return new_workspace()


def _aligned_copy(values: NDArray[Any]) -> NDArray[Any]:
    copy = aligned_bytes(values.nbytes).view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy
