"""Runs a batch on the GPU: one upload, a fixed number of launches, and one wait."""

from typing import Any, NamedTuple

import cupy
import numpy as np
from numpy.typing import NDArray

from gpuloader.backends.base import DAMAGED_SCAN, Allocator, Batch
from gpuloader.backends.cuda import sources, tuning, worklist
from gpuloader.backends.cuda.allocator import RecyclingAllocator
from gpuloader.backends.cuda.launch import Kernel, compile_kernel
from gpuloader.backends.cuda.records import ENTRY
from gpuloader.backends.cuda.slot import Slot
from gpuloader.backends.intake import Intake, take_in
from gpuloader.checks import AUTOTUNE
from gpuloader.compiler import Program, Step
from gpuloader.errors import UnusableImageError
from gpuloader.workers import Workers

# One batch is read while one is copied and one is decoded; the fourth is ready.
_DEPTH = 4


class _Pass(NamedTuple):
    resize_taps: Kernel
    resample: Kernel
    group: int
    tile_rows: int


class _Scans(NamedTuple):
    records: NDArray[Any]
    stream_bytes: int
    entries: int
    blocks: int
    most_blocks: int


class _Frames(NamedTuple):
    records: NDArray[Any]
    taps: int
    values: int
    longest_axis: int
    most_tiles: int


class CudaBackend:
    def __init__(self, program: Program, gpu: int, allocator: Allocator | None) -> None:
        self.depth = _DEPTH if program.depth == AUTOTUNE else program.depth
        self._program, self._gpu, self._tuning = program, gpu, tuning.TUNING
        self._allocator = allocator or RecyclingAllocator(gpu)
        self._slots: dict[int, Slot] = {}
        outline = program.outline
        self._table = outline.normalization.table() if outline.normalization else np.empty(0, np.uint8)
        self._decoder = [compile_kernel(variant, gpu) for variant in sources.decoder(self._tuning)]
        *earlier, last = outline.pass_filters
        self._passes = [self._compile_pass(name, "NHWC", 1) for name in earlier]
        self._passes.append(self._compile_pass(last, program.batching.layout, outline.dtype.itemsize))

    def produce(self, step: Step, slot: int, workers: Workers) -> Batch:
        with cupy.cuda.Device(self._gpu):
            if slot not in self._slots:
                self._slots[slot] = Slot()
            own = self._slots[slot]
            intake = take_in(self._program, step, own.staging, workers)
            fields: dict[str, Any] = {}
            try:
                with own.stream:
                    damaged = self._enqueue(own, intake, fields)
            finally:
                # Also after an error: nothing may be dropped or reused while the device works on it.
                own.wait()
        if (place := damaged.tobytes().find(1)) >= 0:
            raise UnusableImageError(place // damaged.itemsize, DAMAGED_SCAN)
        return Batch(fields, len(step.rows), intake.host_decoded)

    def hand_over(self, batch: Batch) -> None:
        self._allocator.hand_over(list(batch.fields.values()))

    def release(self) -> None:
        self._slots.clear()
        self._allocator.release()

    def _compile_pass(self, filter_name: str, layout: str, element_bytes: int) -> _Pass:
        return _Pass(
            compile_kernel(sources.resize_taps(self._tuning, filter_name), self._gpu),
            compile_kernel(sources.resample(self._tuning, layout, element_bytes), self._gpu),
            *sources.tile_shape(layout, element_bytes),
        )

    def _enqueue(self, slot: Slot, intake: Intake, fields: dict[str, Any]) -> NDArray[np.int32]:
        """Queue the batch's work and put its arrays in `fields`. Returns where the verdicts will arrive."""
        staging, batch = slot.staging, len(intake.headers)
        scans, passes = self._list_work(intake)
        scans_at, table_at = staging.append(scans.records), staging.append(self._table)
        frames_at = [staging.append(frames.records) for frames in passes]
        uploaded = staging.used
        fields_at = {name: staging.append(values) for name, values in intake.fields.items()}
        damaged_at = staging.extend(4 * batch)

        # The staging buffer is complete, and no longer moves.
        staged = slot.reserve("staged", uploaded)
        slot.upload(staged, 0, uploaded)
        damaged = slot.zeroed("damaged", 4 * batch)
        planes = self._decode(slot, scans, staged + scans_at, staged, damaged)
        slot.download(damaged_at, damaged, 4 * batch)

        def allocate(name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> int:
            shape = self._program.delivered_shape(shape)
            fields[name], address = self._allocator.allocate(name, shape, dtype, slot.stream)
            return address

        pixels, taps = staged, slot.reserve("taps", 4 * max(frames.taps for frames in passes))
        for index, (kernels, frames) in enumerate(zip(self._passes, passes, strict=True)):
            records = staged + frames_at[index]
            kernels.resize_taps.launch((-(-frames.longest_axis // self._tuning.taps_threads), batch, 2), records, taps)
            if index + 1 < len(passes):
                output = slot.reserve(f"pass {index}", frames.values)
            else:
                # As late as can be, since reused memory makes the stream wait for the consumer.
                output = allocate("image", intake.image_shape, self._program.outline.dtype)
            grid = frames.most_tiles, -(-batch // kernels.group)
            kernels.resample.launch(grid, records, batch, planes, pixels, taps, staged + table_at, output)
            pixels = output
        for name, values in intake.fields.items():
            slot.upload(allocate(name, values.shape, values.dtype), fields_at[name], values.nbytes)
        return staging.data[damaged_at : damaged_at + 4 * batch].view(np.int32)

    def _list_work(self, intake: Intake) -> tuple[_Scans, list[_Frames]]:
        scans = _Scans(
            *worklist.list_scans(intake.extents, intake.headers, intake.regions, self._tuning.huffman_threads)
        )
        passes: list[_Frames] = []
        for axes, kernels in zip(intake.passes, self._passes, strict=True):
            frames = _Frames(*worklist.list_frames(axes, len(passes) + 1 == len(self._passes), kernels.tile_rows))
            if passes:
                worklist.read_earlier_pass(frames.records, passes[-1].records)
            passes.append(frames)
        worklist.read_decoded(passes[0].records, scans.records, intake.headers, intake.extents)
        return scans, passes

    def _decode(self, slot: Slot, scans: _Scans, records: int, files: int, damaged: int) -> int:
        """Queue the JPEG decoder and return the address of its planes."""
        unstuff, huffman_sync, huffman_decode, idct = self._decoder
        count = len(scans.records)
        streams = slot.reserve("streams", scans.stream_bytes)
        entries = slot.reserve("entries", scans.entries * ENTRY.itemsize)
        entry_counts = slot.reserve("entry counts", 4 * count)
        planes = slot.reserve("planes", 64 * scans.blocks)
        coefficients = slot.zeroed("coefficients", 128 * scans.blocks)
        unstuff.launch((count,), records, files, streams, entries, entry_counts)
        huffman_sync.launch((count,), records, files, streams, entries, entry_counts)
        huffman_decode.launch((count,), records, files, streams, entries, entry_counts, coefficients, damaged)
        width = min(-(-scans.most_blocks // self._tuning.idct_threads), self._tuning.idct_blocks)
        idct.launch((width, count), records, files, coefficients, planes)
        return planes
