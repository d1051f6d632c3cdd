"""Takes a batch's images through the passes. The worker threads share the images among them."""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.backends import entry_points, parts
from gpuloader.backends.base import DAMAGED_SCAN
from gpuloader.backends.cpu.batch_memory import BatchMemory
from gpuloader.backends.cpu.combine import apply_combines
from gpuloader.backends.cpu.effect import Area, apply_effects
from gpuloader.backends.cpu.finish import finish
from gpuloader.backends.cpu.render import Settings, render
from gpuloader.backends.cpu.runs import Planar, Runs
from gpuloader.backends.cpu.warp import apply_warps
from gpuloader.backends.cpu.workspace import measure, new_workspace
from gpuloader.codecs.jpeg_header import HEADER
from gpuloader.core.ahead import compile_ahead
from gpuloader.core.byte_buffer import EXTENT, ByteBuffer
from gpuloader.core.layouts import LAYOUTS, OUTPUT_TYPES, image_shape
from gpuloader.core.pool import Pool
from gpuloader.core.workers import Workers
from gpuloader.errors import UnusableImageError
from gpuloader.plan.axes import AXIS
from gpuloader.plan.job import ImageJob
from gpuloader.plan.passes import Combine, PassList, Warp
from gpuloader.plan.regions import REGION
from gpuloader.plan.warps import WARP_KINDS

Bytes = NDArray[np.uint8]
Call = tuple[Any, ...]  # a kernel, and its arguments but for the cursor

_DECODED = np.empty((0, 3), np.int64)


class PassRunner:
    def __init__(self, passes: PassList, layout: str, spares: int) -> None:
        self._passes, self._layout, self._runs = passes, layout, Runs(passes, layout)
        self._scratches, self._workspaces = Pool(ByteBuffer), Pool(new_workspace)
        self._remembered = entry_points.memory()
        self._memories = [BatchMemory(spares) for _ in passes.stores]
        compile_ahead(render, self._render_arguments)

    def run(self, job: ImageJob, files: Bytes, workers: Workers) -> list[NDArray[Any]]:
        """The images of each view."""
        runs, batch, scratch, outputs = self._runs, len(job.headers), self._scratches.take(), []
        for store, records, memory in zip(self._passes.stores, job.stores, self._memories, strict=True):
            shape = image_shape(self._layout, batch, *records.size, store.channels)
            outputs.append(memory.take(math.prod(shape) * store.dtype.itemsize).view(store.dtype).reshape(shape))
        scratch.used = 0
        if self._passes.fused:
            area = np.zeros((batch, 3), np.int64)
            area[:, 0] = np.arange(batch) * outputs[0].strides[self._layout.index("N")]
            stored = {runs.stored[0]: area}
        else:
            stored = {number: self._area(job, number, scratch) for number in dict.fromkeys(runs.stored)}

        kept = scratch.used
        for first, end in self._parts(job):
            part, scratch.used = job.part(first, end), kept
            areas = {number: self._area(part, number, scratch) for number in runs.temporary}
            areas |= {number: area[first:end] for number, area in stored.items()}
            damaged = self._run_part(part, files, areas, scratch.data, outputs[0].reshape(-1).view(np.uint8), workers)
            if damaged < end - first:
                raise UnusableImageError(first + damaged, DAMAGED_SCAN)
        if not self._passes.fused:
            self._store(job, [scratch.data[stored[number][0, 0] :] for number in runs.stored], outputs, workers)
        self._scratches.put(scratch)
        return outputs

    def release(self) -> None:
        self._scratches.clear()
        self._workspaces.clear()
        for memory in self._memories:
            memory.release()

    def _render_arguments(self) -> tuple[Any, ...]:
        records = np.empty(0, EXTENT), np.empty(0, HEADER), np.empty(0, REGION), np.empty((0, 0, 2), AXIS)
        data, settings = np.empty(0, np.uint8), self._runs.waves[0][0][0].settings
        return (
            new_workspace(),
            self._remembered,
            data,
            _DECODED,
            records,
            settings,
            data,
            _DECODED,
            _DECODED[:, 0].copy(),
        )

    def _sizes(self, job: ImageJob, number: int) -> NDArray[np.int64]:
        return np.asarray(job.axes["output_length"][self._passes.size_row(number)], np.int64)

    def _area(self, job: ImageJob, number: int, scratch: ByteBuffer) -> Area:
        sizes = self._sizes(job, number)
        ends = np.cumsum(lengths := 3 * sizes[:, 0] * sizes[:, 1])
        return np.column_stack([scratch.extend(int(ends[-1])) + ends - lengths, sizes])

    def _parts(self, job: ImageJob) -> list[tuple[int, int]]:
        if not self._runs.temporary:
            return [(0, len(job.headers))]
        needs = np.sum([3 * self._sizes(job, number).prod(axis=1) for number in self._runs.temporary], axis=0)
        return parts.split(needs, parts.PART_BYTES)

    def _run_part(
        self, job: ImageJob, files: Bytes, areas: dict[int, Area], scratch: Bytes, output: Bytes, workers: Workers
    ) -> int:
        """Returns the place of the first damaged scan, or the number of images."""
        for resamples, planar in self._runs.waves:
            for source, targets, settings in resamples:
                memory = output if self._passes.fused and targets == self._runs.stored else scratch
                starts = np.array([areas[number][:, 0] for number in targets])
                data, area = (scratch, areas[source]) if source else (files, _DECODED)
                if (damaged := self._resample(job, data, area, settings, memory, starts, workers)) < len(job.headers):
                    return damaged
            on_all_threads([self._call(run, job, areas, scratch) for run in planar], len(job.headers), workers)
        return len(job.headers)

    def _call(self, run: Planar, job: ImageJob, areas: dict[int, Area], scratch: Bytes) -> Call:
        sources, target = [areas[source] for source in run.sources], areas[run.target]
        match self._passes.passes[run.last]:
            case Warp(kind=kind):
                return apply_warps, scratch, sources[0], target, job.by_pass[run.last], WARP_KINDS.index(kind)
            case Combine(in_turn=in_turn):
                return apply_combines, scratch, np.array(sources), target, job.by_pass[run.last], in_turn
        return apply_effects, scratch, sources[0], target, job.effects, run.rows

    def _resample(
        self, job: ImageJob, data: Bytes, area: Area, settings: Settings, memory: Bytes, starts: Area, workers: Workers
    ) -> int:
        records, count = job.records, len(job.headers)
        lengths, cursor = measure(*records[1:], settings.rows, min(settings.group, count)), np.zeros(1, np.int64)

        def share(_task: int) -> int:
            work = self._workspaces.take().with_room(lengths)
            damaged = render(work, self._remembered, data, area, records, settings, memory, starts, cursor)
            self._workspaces.put(work)
            return damaged

        return min(workers.map(share, range(min(workers.threads, -(-count // settings.group)))))

    def _store(self, job: ImageJob, views: list[Bytes], outputs: list[NDArray[Any]], workers: Workers) -> None:
        batch, layout, calls = len(job.headers), LAYOUTS.index(self._layout), []
        for store, records, view, output in zip(self._passes.stores, job.stores, views, outputs, strict=True):
            bits, kind = output.reshape(-1).view(f"u{output.itemsize}"), OUTPUT_TYPES.index(output.dtype.name)
            images = view[: 3 * batch * math.prod(records.size)].reshape(batch, 3, *records.size)
            calls.append((finish, bits, images, store.levels, *records.arrays(batch), layout, kind))
        on_all_threads(calls, batch, workers)


def on_all_threads(calls: list[Call], count: int, workers: Workers) -> None:
    """Every thread makes every call. A cursor for each call deals out its images."""
    if bound := [functools.partial(kernel, *arguments, np.zeros(1, np.int64)) for kernel, *arguments in calls]:
        workers.map(lambda own: [call() for call in own], [bound] * min(workers.threads, count))
