"""Makes batches as NumPy arrays."""

import contextlib
import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpuloader.backends.base import Backend, Batch, Setup
from gpuloader.backends.cpu.batch_memory import BatchMemory
from gpuloader.backends.cpu.lookup import make_masks
from gpuloader.backends.cpu.paste import paste
from gpuloader.backends.cpu.pixels import make_pixels
from gpuloader.backends.cpu.runner import PassRunner, on_all_threads
from gpuloader.core import tree
from gpuloader.core.byte_buffer import ALIGNMENT, ByteBuffer, aligned_bytes
from gpuloader.core.columns import Noise, Output, as_array, is_numeric, on_host
from gpuloader.core.noise import draw_noise
from gpuloader.core.pool import Pool
from gpuloader.core.stopwatch import Stopwatch
from gpuloader.core.workers import Workers
from gpuloader.plan.cached import CachedPixels
from gpuloader.plan.job import Images, Job, TileJob
from gpuloader.plan.lookup import Lookup
from gpuloader.plan.pixels import Pixels
from gpuloader.plan.rgb import rgb_pitch


@dataclass
class _Slot:
    staging: ByteBuffer = field(default_factory=ByteBuffer)


class CpuBackend(Backend):
    def __init__(self, setup: Setup) -> None:
        self.depths, self._batched, self._slots = setup.depths, setup.batch_size is not None, Pool(_Slot)
        self._runner = setup.passes and PassRunner(setup.passes, setup.layout, self.depths[-1] + 2)
        self._tiles = setup.tiles and PassRunner(setup.tiles, "NHWC", self.depths[-1])
        self._mosaics, self._fields = BatchMemory(self.depths[-1]), BatchMemory(self.depths[-1] + 2)

    @contextlib.contextmanager
    def slot(self) -> Iterator[_Slot]:
        slot = self._slots.take()
        slot.staging.used = 0
        yield slot
        self._slots.put(slot)

    def run(self, job: Job, slot: _Slot, workers: Workers, watch: Stopwatch) -> Batch:
        read = job.tiles.images if job.tiles else job.images
        data = slot.staging.data if read is None or read.array is None else read.array
        data = self._pasted(job.tiles, data, workers) if job.tiles else data
        views = self._runner.run(job.images, data, workers) if self._runner and job.images else []
        fields = tree.map_leaves(functools.partial(self._array, views, workers), job.columns)
        return Batch(fields, job.samples, job.images.host_decoded if job.images else 0)

    def with_cached(self, images: Images, cached: CachedPixels, slot: _Slot) -> Images:
        if len(cached.places) < len(images.sizes):  # the kernels read one array
            return cached.staged(images)
        images.extents["start"] = cached.starts
        return images._replace(array=cached.data)

    def release(self) -> None:
        self._slots.clear()
        for each in self._runner, self._tiles, self._mosaics, self._fields:
            if each:
                each.release()

    def _pasted(self, job: TileJob, files: Any, workers: Workers) -> Any:
        assert self._tiles
        (tiles,), (height, width), count = self._tiles.run(job.images, files, workers), job.size, len(job.pastes)
        mosaics, fill = (
            self._mosaics.take(count * height * rgb_pitch(width)),
            np.tile(np.array(job.fill, np.uint8), width + 3),
        )
        rows = mosaics.reshape(count, height, -1), tiles.reshape(*tiles.shape[:2], -1)
        on_all_threads([(paste, *rows, job.pastes, fill)], count, workers)
        return mosaics

    def _array(self, views: list[Any], workers: Workers, column: Any) -> Any:
        if isinstance(column, Output):
            array = views[column.view]
        elif isinstance(column, Lookup | Pixels):
            size = math.prod(column.shape) * column.dtype.itemsize
            array = self._fields.take(size).view(column.dtype).reshape(column.shape) if size else _aligned_empty(column)
            if isinstance(column, Lookup):
                make_masks(column, array, workers)
            else:
                make_pixels(column, array, workers)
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
