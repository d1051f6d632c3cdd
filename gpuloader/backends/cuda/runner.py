"""Takes a batch's images through the passes: a fixed number of launches for each part of it."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuloader.backends import parts
from gpuloader.backends.cuda import tuning
from gpuloader.backends.cuda.budget import Budget, image_needs
from gpuloader.backends.cuda.buffers import Buffers
from gpuloader.backends.cuda.combine import CombineLauncher
from gpuloader.backends.cuda.decode import DecodeLauncher
from gpuloader.backends.cuda.effect import TABLE_BYTES, EffectLauncher
from gpuloader.backends.cuda.launch import MOST_GRID_Y
from gpuloader.backends.cuda.oversize import finish_on_host
from gpuloader.backends.cuda.records import FRAME
from gpuloader.backends.cuda.resample import ResampleLauncher
from gpuloader.backends.cuda.slot import Slot
from gpuloader.backends.cuda.staging import Part, PartMemory, Stager
from gpuloader.backends.cuda.store import StoreLauncher
from gpuloader.backends.cuda.warp import WarpLauncher
from gpuloader.core.layouts import image_shape
from gpuloader.core.stopwatch import Stopwatch
from gpuloader.core.workers import Workers
from gpuloader.plan.job import ImageJob
from gpuloader.plan.passes import Combine, Effect, PassList, Warp, inputs

Allocate = Callable[[tuple[int, ...], np.dtype[Any]], int]

_image_shape = functools.lru_cache(64)(image_shape)


class StagedImages(NamedTuple):
    job: ImageJob
    parts: list[Part]
    stores: list[Callable[[int, int], None]]
    verdicts: slice  # where in the staging buffer a word for each scan will arrive: 1 if it is damaged


class PassRunner:
    def __init__(self, passes: PassList, layout: str, gpu: int, budget: Budget | None) -> None:
        self._passes, self._layout, self._budget, self._tuning = passes, layout, budget, tuning.TUNING
        self._stager, self._buffers = Stager(passes, layout, self._tuning), Buffers(passes)
        self._decode = DecodeLauncher(self._tuning, passes.decode.draft, gpu)
        self._launchers = [
            (self._launcher(number, gpu), inputs(each)) for number, each in enumerate(passes.passes[1:], 1)
        ]
        self._stores = [] if passes.fused else [StoreLauncher(store, layout, gpu) for store in passes.stores]

    def within_budget(self, job: ImageJob, slot: Slot, workers: Workers, watch: Stopwatch) -> ImageJob:
        """The host finishes the images that would not fit even alone."""
        if self._budget and (oversize := np.flatnonzero(self._needs(job) > self._budget.image_bytes).tolist()):
            watch.begin("host_decode")
            job = finish_on_host(job, oversize, self._passes, slot.staging, workers)
            watch.begin("decode")
        return job

    def stage(self, job: ImageJob, slot: Slot) -> StagedImages:
        """Append the records to the staging buffer, which must hold nothing but the images so far."""
        batch, staging, bounds = len(job.headers), slot.staging, []
        if self._budget or self._passes.resizes_late:
            needs, room = self._needs(job), self._budget.image_bytes if self._budget else parts.PART_BYTES
            if needs.sum() + staging.used > room:
                bounds = parts.split(needs, room)
        if batch > MOST_GRID_Y:  # a batch never has so many images, but the tiles of its mosaics may
            bounds = [
                (start, min(start + MOST_GRID_Y, end))
                for first, end in bounds or [(0, batch)]
                for start in range(first, end, MOST_GRID_Y)
            ]
        split = [self._stager.part(job, *each, staging) for each in bounds] or [self._stager.whole(job, staging)]
        stores = [each.stage(records, batch, slot) for each, records in zip(self._stores, job.stores, strict=False)]
        verdicts = staging.extend(4 * batch)
        return StagedImages(job, split, stores, slice(verdicts, verdicts + 4 * batch))

    def enqueue(self, staged: StagedImages, slot: Slot, resident: int | None, allocate: Allocate) -> None:
        """`allocate` is called for each view in turn. `resident` is the images' address, if they are on the device."""
        passes, batch, fused = self._passes, len(staged.job.headers), self._passes.fused
        shapes = [
            _image_shape(self._layout, batch, *records.size, passes.store.channels) for records in staged.job.stores
        ]
        # For each pass that a Store reads: the address of the batch's first image, and the bytes to the next.
        stored: dict[int, tuple[int, int]] = {}
        for store, shape in () if fused else zip(passes.stores, shapes, strict=True):
            size = 3 * math.prod(shape) // store.channels
            stored[store.reads] = slot.hold(f"view of pass {store.reads}", size), size // batch

        for part in staged.parts:
            memory = self._start(staged.job, part, slot)
            results = [resident or memory.staged]
            for number, (launcher, reads) in enumerate(self._launchers, 1):
                if number in self._buffers.numbers:
                    results.append(memory.buffers[self._buffers.numbers[number]])
                else:
                    if number not in stored:
                        # As late as can be, since reused memory makes the stream wait for the consumer.
                        shape, dtype = shapes[0], passes.store.dtype
                        stride = dtype.itemsize * math.prod(shape[self._layout.index("N") + 1 :])
                        stored[number] = allocate(shape, dtype), stride
                    results.append(stored[number][0] + part.first * stored[number][1])
                launcher.enqueue(part, memory, *[results[read] for read in reads], results[number])
            slot.download(staged.verdicts.start + 4 * part.first, memory.damaged, 4 * part.images)
            if part.learns:
                at = part.scans.words_at
                slot.download(part.start + at, memory.staged + at, 8 * part.scans.words)
        for enqueue, store, shape in zip(staged.stores, passes.stores, shapes, strict=False):
            enqueue(stored[store.reads][0], allocate(shape, store.dtype))

    def remember(self, staged: StagedImages, slot: Slot) -> None:
        """After the wait, keep the entry points that were found."""
        for part in staged.parts:
            self._stager.remember(part, slot.staging)

    def _launcher(self, number: int, gpu: int) -> Any:
        match self._passes.passes[number]:
            case Effect():
                return EffectLauncher(self._passes, number, gpu)
            case Warp() as own:
                return WarpLauncher(self._passes, number, own, gpu)
            case Combine() as own:
                return CombineLauncher(self._passes, number, own, gpu)
        return ResampleLauncher(self._passes, number, self._layout, self._tuning, gpu)

    def _start(self, job: ImageJob, part: Part, slot: Slot) -> PartMemory:
        """Upload a part, queue its Decode, and reserve the memory of the other passes."""
        slot.start_part()
        staged = slot.reserve("staged", part.size)
        if slot.reads_cached_pixels:
            self._point_at_cached(job, part, slot, staged)
        slot.upload(staged, part.start, part.size)
        damaged = slot.zeroed("damaged", 4 * part.images)
        planes = self._decode.enqueue(slot, part.scans, staged, damaged)
        taps = slot.reserve("taps", 4 * part.most_taps)
        tables = slot.reserve("tables", TABLE_BYTES * part.images) if self._passes.effects else 0
        buffers = [
            slot.reserve(f"images {index}", max(part.frames[row].values for row in rows))
            for index, rows in enumerate(self._buffers.rows)
        ]
        return PartMemory(staged, damaged, planes, taps, tables, buffers)

    def _point_at_cached(self, job: ImageJob, part: Part, slot: Slot, staged: int) -> None:
        """A negative start is the complement of an address, whereas a frame counts from the part's upload."""
        starts = job.extents["start"][part.first : part.first + part.images]
        for row in self._passes.first_rows.tolist():
            frames = np.frombuffer(slot.staging.data, FRAME, part.images, part.start + part.frames[row].at)
            np.copyto(frames["source"], ~starts - staged, where=starts < 0)

    def _needs(self, job: ImageJob) -> Any:
        return image_needs(job, self._buffers, self._tuning)
