"""Keeps the device memory under `max_memory`: how many batches may be under way, and how each is split."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuloader.backends.base import TYPICAL_WORKING_BYTES, MemoryCap
from gpuloader.backends.cuda.records import ENTRY, FRAME, MARKER_COUNTS, PIECE, SCAN, SECTION
from gpuloader.backends.cuda.tuning import Tuning
from gpuloader.backends.cuda.worklist import count_sections, packed_room, scan_room
from gpuloader.backends.intake import Intake
from gpuloader.batch.compiler import Program
from gpuloader.core.byte_buffer import with_headroom
from gpuloader.core.jit import i64, jit
from gpuloader.plan.effects import EFFECT, ERASURE
from gpuloader.plan.rgb import rgb_pitch

ARENA_ALIGNMENT = 256
_LATER_TABLES = 1 << 13
_ENTRY, _FRAME, _PIECE, _SCAN = ENTRY.itemsize, FRAME.itemsize, PIECE.itemsize, SCAN.itemsize
_SECTION = SECTION.itemsize + MARKER_COUNTS.itemsize


class Budget(NamedTuple):
    depth: int
    arena_bytes: int  # for each batch under way
    image_bytes: int  # what is left of that for the images of one part


def plan_budget(program: Program, cap: MemoryCap, most_depth: int) -> Budget:
    (max_memory, batch), size, passes, height, width = cap, program.batching.size, 0, 0, 0
    batch *= 2 if program.batching.calls else 1  # a function's input
    if program.recipe:
        outline = program.recipe.outline
        if outline.size is None:
            raise ValueError("max_memory needs images of a known size; add a crop or gl.resize((height, width))")
        if program.recipe.has_views:
            raise ValueError("max_memory cannot split the work of views(); drop it, and lower prefetch() instead")
        passes, (height, width) = len(outline.pass_filters), outline.size
        if not program.recipe.fused:
            records = len(outline.effects) * EFFECT.itemsize + outline.erasures * ERASURE.itemsize
            batch += 4 * with_headroom(size * (3 * height * width + records + 3 * 256) // 2 + _LATER_TABLES)
    fixed = 3 * 256 * 4 + (20 + 2 * passes) * ARENA_ALIGNMENT  # the table, and each buffer's alignment
    # The least that any image needs: the host has finished it, and the passes only copy it.
    finished = passes * (height * rgb_pitch(width) + 4 * 3 * (height + width) + _FRAME) + 64
    # Without image kernels, all that can be needed is the keys of synthetic images.
    finished, typical = (finished, TYPICAL_WORKING_BYTES) if passes else (8 * size, 0)
    # Besides the batches under way, one that the consumer has dropped waits for its fence.
    least = 2 * batch + fixed + finished
    if max_memory < least:
        raise ValueError(
            f"max_memory is {max_memory}, but this pipeline needs at least {least} bytes; "
            "raise it, or lower the batch size"
        )
    # Another batch under way is not worth splitting each into more than about four parts.
    comfortable = batch + fixed + max(finished, size * typical // 4)
    depth = max(min((max_memory - batch) // comfortable, most_depth), 1)
    # The arena is allocated whole, so a generous cap must not be taken as a demand.
    arena = min((max_memory - batch) // depth - batch, fixed + finished + max(2 * size, 256) * typical)
    return Budget(depth, arena, arena - fixed)


def image_needs(intake: Intake, tuning: Tuning) -> NDArray[np.int64]:
    """For each image, the most working memory that it can take."""
    return _needs(
        intake.extents, intake.headers, intake.regions, intake.passes, tuning.huffman_threads, tuning.section_bytes
    )


@jit
def _needs(
    extents: NDArray[Any],
    headers: NDArray[Any],
    regions: NDArray[Any],
    passes: NDArray[Any],
    threads: int,
    section_bytes: int,
) -> NDArray[np.int64]:
    needs = np.empty(len(headers), np.int64)
    for place in range(len(headers)):
        need = packed_room(extents[place]) + 4
        if regions[place].rows:
            stream, entries, blocks = scan_room(headers[place], regions[place], threads, section_bytes)
            sections = count_sections(headers[place], section_bytes)
            need += (
                _SCAN + 4 + stream + entries * _ENTRY + (128 + 64) * blocks + sections * (_SECTION + threads * _PIECE)
            )
        for index in range(len(passes)):
            down, across = passes[index, place, 0], passes[index, place, 1]
            need += _FRAME + 4 * (
                (2 + down.max_taps) * down.output_length + (2 + across.max_taps) * across.output_length
            )
            if index + 1 < len(passes):
                need += down.output_length * rgb_pitch(i64(across.output_length))
        needs[place] = need
    return needs


def split(needs: NDArray[np.int64], room: int) -> list[tuple[int, int]]:
    """The first and the end of each part. Every image must fit by itself."""
    totals, parts, first = np.concatenate([[0], np.cumsum(needs)]), [], 0
    while first < len(needs):
        end = max(int(np.searchsorted(totals, totals[first] + room, "right")) - 1, first + 1)
        parts.append((first, end))
        first = end
    return parts
