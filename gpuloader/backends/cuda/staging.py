"""Completes a batch in the staging buffer: after the files come the records that tell the kernels what to do."""

import functools
import zlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuloader.backends import entry_points
from gpuloader.backends.cuda import worklist
from gpuloader.backends.cuda.entries import recall_all, remember_all
from gpuloader.backends.cuda.records import SCAN
from gpuloader.backends.cuda.tuning import Tuning
from gpuloader.backends.cuda.variants import decoder, tile_shape
from gpuloader.core.byte_buffer import ByteBuffer
from gpuloader.plan.job import ImageJob
from gpuloader.plan.passes import PassList


class Scans(NamedTuple):
    at: int
    images: int
    sections_at: int
    sections: int
    words_at: int  # the scans' entry points
    words: int
    stream_bytes: int
    entries: int
    blocks: int
    most_blocks: int


class Frames(NamedTuple):
    at: int
    taps: int
    values: int
    longest_axis: int
    most_tiles: int


class Part(NamedTuple):
    """Images that go through the kernels together: a whole batch, unless that would take too much memory.

    Its bytes are one upload, from `start` in the buffer. Offsets count from there.
    """

    first: int
    images: int
    batch: int
    start: int
    size: int
    effects_at: int
    records_at: dict[int, int]  # of each Warp and Combine
    table_at: int
    scans: Scans
    frames: list[Frames]  # for each Resample and Warp
    most_taps: int
    learns: bool  # whether the entry points that the kernels find are worth fetching


class PartMemory(NamedTuple):
    """Addresses on the device."""

    staged: int
    damaged: int
    planes: int
    taps: int
    tables: int
    buffers: list[int]


def output_format(passes: PassList, number: int, layout: str) -> tuple[str, int]:
    """The layout that a Resample writes, and the bytes of a value."""
    if passes.fused and number == passes.store.reads:
        return layout, passes.store.dtype.itemsize
    return "NHWC" if _is_resampled(passes, number) else "NCHW", 1


def _is_resampled(passes: PassList, number: int) -> bool:
    return any(each.reads == number for each in passes.resamples.values())


@functools.cache
def _entry_point_kind(tuning: Tuning) -> int:
    """What their words mean depends on the kernels' text, which has the tuning's constants."""
    return 1 + zlib.crc32("".join(each.code for each in decoder(tuning) if "huffman" in each.name).encode())


class Stager:
    def __init__(self, passes: PassList, layout: str, tuning: Tuning) -> None:
        self._section = tuning.huffman_threads, tuning.section_bytes
        self._kind, self._remembered = _entry_point_kind(tuning), entry_points.memory()
        self._table = passes.store.table() if passes.fused and passes.store.normalization else np.empty(0, np.uint8)
        shapes = [
            (
                passes.size_row(each.reads) if each.reads else -1,
                each.reads in passes.planar,
                number in passes.resamples and _is_resampled(passes, number),
                tile_shape(*output_format(passes, number, layout))[1],
            )
            for number, each in passes.sizing.items()
        ]
        self._shapes = np.array(shapes, worklist.SHAPE)

    def whole(self, job: ImageJob, buffer: ByteBuffer) -> Part:
        start = 0 if job.array is None else buffer.extend(0)  # or else the images are on the device already
        return self._finish(job, 0, len(job.headers), start, buffer)

    def part(self, job: ImageJob, first: int, end: int, buffer: ByteBuffer) -> Part:
        own, start = job.part(first, end), buffer.extend(0)
        if job.array is None:  # the images' bytes lie scattered, so they are copied together
            own = own._replace(extents=own.extents.copy())
            buffer.extend(worklist.packed_bytes(own.extents))
            worklist.pack(buffer.data, own.extents, start)
        return self._finish(own, first, len(job.headers), start, buffer)

    def remember(self, part: Part, buffer: ByteBuffer) -> None:
        """Once the part's entry points have arrived."""
        if part.learns:
            remember_all(self._remembered, *_entry_points(part.scans, buffer.data[part.start :]), self._kind)

    def _finish(self, job: ImageJob, first: int, batch: int, start: int, buffer: ByteBuffer) -> Part:
        images, effects_at = len(job.headers), buffer.append(job.effects) - start if len(job.effects) else 0
        records_at = {number: buffer.append(records) - start for number, records in job.by_pass.items()}
        whole_sections = (buffer.used - start) // self._section[1]
        room = worklist.most_bytes(images, len(self._shapes), whole_sections, self._section[0])
        at = buffer.extend(self._table.size + room) - start
        listed = np.empty((len(self._shapes), len(Frames._fields)), np.int64)
        size, most_taps, scans = worklist.list_work(
            buffer.data[start:], at, self._table, job.records, self._shapes, self._section, listed
        )
        buffer.used, frames = start + size, list(map(Frames._make, listed.tolist()))
        own = Scans(*scans)
        learns = recall_all(self._remembered, *_entry_points(own, buffer.data[start:]), self._kind)
        return Part(first, images, batch, start, size, effects_at, records_at, at, own, frames, most_taps, learns)


def _entry_points(scans: Scans, data: NDArray[np.uint8]) -> tuple[NDArray[Any], entry_points.Words]:
    words = np.frombuffer(data, np.uint64, scans.words, scans.words_at)
    return np.frombuffer(data, SCAN, scans.images, scans.at), words
