"""Queues the kernels for one part of a batch. Their number does not depend on its size."""

from collections.abc import Iterator

from gpuloader.backends.cuda import variants
from gpuloader.backends.cuda.launch import compile_kernel
from gpuloader.backends.cuda.records import ENTRY, MARKER_COUNTS, PIECE
from gpuloader.backends.cuda.slot import Slot
from gpuloader.backends.cuda.staging import Part, PassShape, Scans
from gpuloader.backends.cuda.tuning import Tuning


class KernelChain:
    def __init__(self, shapes: list[PassShape], tuning: Tuning, gpu: int) -> None:
        self._tuning = tuning
        self._decoder = [compile_kernel(variant, gpu) for variant in variants.decoder(tuning)]
        self._passes = [
            (
                compile_kernel(variants.resize_taps(tuning, shape.filter), gpu),
                compile_kernel(variants.resample(tuning, shape.layout, shape.element_bytes), gpu),
                variants.tile_shape(shape.layout, shape.element_bytes)[0],
                shape.ends_chain,
            )
            for shape in shapes
        ]

    def enqueue(
        self,
        slot: Slot,
        part: Part,
        batch: int,
        damaged_at: int,
        resident: int | None,
        outputs: Iterator[int],
    ) -> None:
        """`outputs` gives, for each chain, where the part's first image goes.

        Verdicts arrive in staging at `damaged_at`.
        `resident` is the address of the images' pixels if they are already on the device.
        """
        slot.start_part()
        staged = slot.reserve("staged", part.size)
        slot.upload(staged, part.start, part.size)
        damaged = slot.zeroed("damaged", 4 * part.images)
        planes = self._decode(slot, part.scans, staged, damaged)

        pixels, taps = resident or staged, slot.reserve("taps", 4 * part.most_taps)
        for index, ((resize_taps, resample, group, last), frames) in enumerate(
            zip(self._passes, part.passes, strict=True)
        ):
            records, table = staged + frames.at, staged + part.table_at
            resize_taps.launch((-(-frames.longest_axis // self._tuning.taps_threads), part.images, 2), records, taps)
            # The output is asked for as late as can be, since reused memory makes the stream wait for the consumer.
            target = next(outputs) if last else slot.reserve(f"pass {index}", frames.values)
            grid = frames.most_tiles, -(-part.images // group)
            resample.launch(grid, records, part.images, batch, planes, pixels, taps, table, target)
            pixels = (resident or staged) if last else target
        slot.download(damaged_at, damaged, 4 * part.images)

    def _decode(self, slot: Slot, listed: Scans, files: int, damaged: int) -> int:
        """Queue the JPEG decoder and return the address of its planes."""
        count_markers, unstuff, huffman_sync, huffman_link, huffman_decode, idct = self._decoder
        scans, sections, by_section = files + listed.at, files + listed.sections_at, (listed.sections,)
        marker_counts = slot.reserve("marker counts", listed.sections * MARKER_COUNTS.itemsize)
        streams = slot.reserve("streams", listed.stream_bytes)
        pieces = slot.reserve("pieces", listed.sections * self._tuning.huffman_threads * PIECE.itemsize)
        entries = slot.reserve("entries", listed.entries * ENTRY.itemsize)
        counts = slot.reserve("entry counts", 4 * listed.images)
        planes = slot.reserve("planes", 64 * listed.blocks)
        coefficients = slot.zeroed("coefficients", 128 * listed.blocks)

        count_markers.launch(by_section, sections, scans, files, marker_counts, counts)
        unstuff.launch(by_section, sections, scans, files, marker_counts, streams, entries, counts)
        huffman_sync.launch(by_section, sections, scans, files, streams, entries, pieces)
        huffman_link.launch((listed.images,), scans, files, streams, pieces, entries, counts)
        huffman_decode.launch(by_section, sections, scans, files, streams, entries, counts, coefficients, damaged)
        width = min(-(-listed.most_blocks // self._tuning.idct_threads), self._tuning.idct_blocks)
        idct.launch((width, listed.images), scans, files, coefficients, planes)
        return planes
