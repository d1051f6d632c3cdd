"""Keeps the device memory under `max_memory`: how many batches may be under way, and how each is split."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuloader.backends.base import TYPICAL_WORKING_BYTES, MemoryCap, Setup
from gpuloader.backends.cuda.buffers import Buffers
from gpuloader.backends.cuda.effect import TABLE_BYTES
from gpuloader.backends.cuda.records import ENTRY, FRAME, MARKER_COUNTS, PIECE, SCAN, SECTION
from gpuloader.backends.cuda.slot import ARENA_ALIGNMENT
from gpuloader.backends.cuda.tuning import Tuning
from gpuloader.backends.cuda.worklist import count_sections, count_words, packed_room, scan_room
from gpuloader.core.byte_buffer import with_headroom
from gpuloader.core.jit import i64, jit
from gpuloader.plan.effects import EFFECT, ERASURE
from gpuloader.plan.job import ImageJob, Records
from gpuloader.plan.rgb import rgb_pitch

_STORE_TABLES = 20 << 10  # the levels, the normal values and the mix
_ENTRY, _FRAME, _PIECE, _SCAN = ENTRY.itemsize, FRAME.itemsize, PIECE.itemsize, SCAN.itemsize
_SECTION = SECTION.itemsize + MARKER_COUNTS.itemsize


class Budget(NamedTuple):
    depth: int
    arena_bytes: int  # for each batch under way
    image_bytes: int  # what is left of that for the images of one part


def plan_budget(setup: Setup, cap: MemoryCap) -> Budget:
    (max_memory, batch), size, passes = cap, setup.batch_size or 1, setup.passes
    # The table, and each buffer's alignment.
    aligned = 2 * len(passes.sizing) + len(passes.with_own_records) if passes else 0
    fixed = 3 * 256 * 4 + (20 + aligned) * ARENA_ALIGNMENT
    # Without image kernels, all that can be needed is the keys of synthetic images.
    finished, typical = 8 * size, 0
    if passes:
        if passes.store.size is None:
            raise ValueError("max_memory needs images of a known size; add a crop or gl.resize((height, width))")
        if passes.has_views:
            raise ValueError("max_memory cannot split the work of views(); drop it, and lower prefetch() instead")
        height, width = passes.store.size
        if not passes.fused:
            records = size * passes.store.erasures * ERASURE.itemsize + _STORE_TABLES
            batch += with_headroom(size * 3 * height * width) + with_headroom(records)
        # The least that any image needs: the host has finished it, and the passes only copy it.
        finished = (1 + len(Buffers(passes).rows)) * height * rgb_pitch(width) + _effect_bytes(len(passes.effects))
        finished += len(passes.sizing) * (4 * 3 * (height + width) + _FRAME) + 64
        finished += sum(each.filled for each in passes.resamples.values()) * 4 * (height + width)
        finished += sum(each.identity.itemsize for each in passes.with_own_records.values())
        typical = TYPICAL_WORKING_BYTES
    # Besides the batches under way, one that the consumer has dropped waits for its fence.
    least = 2 * batch + fixed + finished
    if max_memory < least:
        raise ValueError(
            f"max_memory is {max_memory}, but this pipeline needs at least {least} bytes; "
            "raise it, or lower the batch size"
        )
    # Another batch under way is not worth splitting each into more than about four parts.
    comfortable = batch + fixed + max(finished, size * typical // 4)
    depth = max(min((max_memory - batch) // comfortable, setup.depths[0]), 1)
    # The arena is allocated whole, so a generous cap must not be taken as a demand.
    holds_whole_images = passes and (passes.resamples_effects or passes.with_own_records)
    least_images = 1024 if holds_whole_images else 256  # whole camera photos must still fit
    arena = min((max_memory - batch) // depth - batch, fixed + finished + max(2 * size, least_images) * typical)
    return Budget(depth, arena, arena - fixed)


def _effect_bytes(count: int) -> int:
    return count and count * EFFECT.itemsize + TABLE_BYTES


def image_needs(job: ImageJob, buffers: Buffers, tuning: Tuning) -> NDArray[np.int64]:
    """For each image, the most working memory that it can take."""
    records = _effect_bytes(len(job.effects)) + sum(each.itemsize for each in job.by_pass.values())
    return _needs(job.records, buffers.uses, tuning.huffman_threads, tuning.section_bytes) + records


@jit
def _needs(records: Records, uses: NDArray[np.bool_], threads: int, section_bytes: int) -> NDArray[np.int64]:
    extents, headers, regions, axes = records
    needs = np.empty(len(headers), np.int64)
    for place in range(len(headers)):
        need = packed_room(extents[place]) + 4
        if regions[place].rows:
            stream, entries, blocks = scan_room(headers[place], regions[place], threads, section_bytes)
            sections = count_sections(headers[place], section_bytes)
            need += (
                _SCAN + 4 + stream + entries * _ENTRY + (128 + 64) * blocks + sections * (_SECTION + threads * _PIECE)
            )
            need += 8 * count_words(headers[place], regions[place], (threads, section_bytes))
        for index in range(len(axes)):
            down, across = axes[index, place, 0], axes[index, place, 1]
            need += _FRAME + 4 * (
                (2 + down.max_taps) * down.output_length + (2 + across.max_taps) * across.output_length
            )
        for buffer in range(len(uses)):
            most = 0
            for index in range(len(axes)):
                down, across = axes[index, place, 0], axes[index, place, 1]
                most = max(most, uses[buffer, index] * down.output_length * rgb_pitch(i64(across.output_length)))
            need += most
        needs[place] = need
    return needs
