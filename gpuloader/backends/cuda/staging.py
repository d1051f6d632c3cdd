"""Completes a batch in the staging buffer: after the files come the records that tell the kernels what to do."""

from typing import NamedTuple

import numpy as np

from gpuloader.backends.cuda import worklist
from gpuloader.backends.cuda.tuning import Tuning
from gpuloader.backends.cuda.variants import tile_shape
from gpuloader.backends.intake import Intake
from gpuloader.batch.recipe import Recipe
from gpuloader.core.byte_buffer import ByteBuffer


class Scans(NamedTuple):
    at: int
    images: int
    sections_at: int
    sections: int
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
    """Images that go through the kernels together: a whole batch, unless memory is capped.

    Its bytes are one upload, from `start` in the buffer. Offsets count from there.
    """

    first: int
    images: int
    start: int
    size: int
    table_at: int
    scans: Scans
    passes: list[Frames]
    most_taps: int


class PassShape(NamedTuple):
    filter: str
    layout: str
    element_bytes: int
    ends_chain: bool


def pass_shapes(recipe: Recipe, layout: str) -> list[PassShape]:
    ending = (layout, recipe.outline.dtype.itemsize) if recipe.fused else ("NCHW", 1)
    shapes = []
    for chain in recipe.chains:
        *earlier, last = chain.outline.pass_filters
        shapes += [*(PassShape(name, "NHWC", 1, False) for name in earlier), PassShape(last, *ending, True)]
    return shapes


class Stager:
    def __init__(self, recipe: Recipe, layout: str, tuning: Tuning) -> None:
        self._threads, self._section_bytes = tuning.huffman_threads, tuning.section_bytes
        shapes = pass_shapes(recipe, layout)
        self._shapes = np.array([(each.ends_chain, tile_shape(each.layout, each.element_bytes)[1]) for each in shapes])
        normalization = recipe.outline.normalization if recipe.fused else None
        self._table = normalization.table().view(np.uint8).ravel() if normalization else np.empty(0, np.uint8)

    def whole(self, intake: Intake, buffer: ByteBuffer) -> Part:
        return self._finish(intake, 0, 0, buffer)

    def part(self, intake: Intake, first: int, end: int, buffer: ByteBuffer) -> Part:
        """The images' bytes lie scattered, so they are copied together first."""
        extents, start = intake.extents[first:end].copy(), buffer.extend(0)
        buffer.extend(worklist.packed_bytes(extents))
        worklist.pack(buffer.data, extents, start)
        passes = np.ascontiguousarray(intake.passes[:, first:end])
        own = intake._replace(
            extents=extents, headers=intake.headers[first:end], regions=intake.regions[first:end], passes=passes
        )
        return self._finish(own, first, start, buffer)

    def _finish(self, intake: Intake, first: int, start: int, buffer: ByteBuffer) -> Part:
        extents, headers, images = intake.extents, intake.headers, len(intake.headers)
        room = worklist.most_bytes(images, len(self._shapes), (buffer.used - start) // self._section_bytes)
        at = buffer.extend(self._table.size + room) - start
        frames = np.empty((len(self._shapes), len(Frames._fields)), np.int64)
        size, most_taps, scans = worklist.list_work(
            buffer.data[start:],
            at,
            self._table,
            extents,
            headers,
            intake.regions,
            intake.passes,
            self._shapes,
            self._threads,
            self._section_bytes,
            frames,
        )
        buffer.used = start + size
        return Part(first, images, start, size, at, Scans(*scans), list(map(Frames._make, frames.tolist())), most_taps)
