"""Makes batches as NumPy arrays."""

import contextlib
import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from gpuloader.backends.base import Backend, Batch, Setup
from gpuloader.backends.cpu.runner import PassRunner
from gpuloader.core import tree
from gpuloader.core.byte_buffer import ALIGNMENT, ByteBuffer, aligned_bytes
from gpuloader.core.columns import Noise, Output, as_array, is_numeric, on_host
from gpuloader.core.noise import draw_noise
from gpuloader.core.pool import Pool
from gpuloader.core.stopwatch import Stopwatch
from gpuloader.core.workers import Workers
from gpuloader.plan.job import Job


@dataclass
class _Slot:
    staging: ByteBuffer = field(default_factory=ByteBuffer)


class CpuBackend(Backend):
    def __init__(self, setup: Setup) -> None:
        self.depths, self._batched, self._slots = setup.depths, setup.batch_size is not None, Pool(_Slot)
        self._runner = setup.passes and PassRunner(setup.passes, setup.layout, self.depths[-1] + 2)

    @contextlib.contextmanager
    def slot(self) -> Iterator[_Slot]:
        slot = self._slots.take()
        slot.staging.used = 0
        yield slot
        self._slots.put(slot)

    def run(self, job: Job, slot: _Slot, workers: Workers, watch: Stopwatch) -> Batch:
        views = self._runner.run(job.images, slot.staging.data, workers) if self._runner and job.images else []
        fields = tree.map_leaves(functools.partial(self._array, views), job.columns)
        return Batch(fields, job.samples, job.images.host_decoded if job.images else 0)

    def release(self) -> None:
        self._slots.clear()
        if self._runner:
            self._runner.release()

    def _array(self, views: list[Any], column: Any) -> Any:
        if isinstance(column, Output):
            array = views[column.view]
        elif isinstance(column, Noise):
            array = _aligned_empty(column)
            draw_noise(column.keys, array.transpose(*map(column.layout.index, "NHWC")))
        elif not is_numeric((array := as_array(on_host(column))).dtype):
            return array if self._batched else array[0]
        elif array.ctypes.data % ALIGNMENT or not (array.flags.c_contiguous and array.flags.writeable):
            values, array = array, _aligned_empty(array)
            array[...] = values
        return array.reshape(array.shape[not self._batched :])


def _aligned_empty(like: Any) -> Any:
    return aligned_bytes(math.prod(like.shape) * like.dtype.itemsize).view(like.dtype).reshape(like.shape)
