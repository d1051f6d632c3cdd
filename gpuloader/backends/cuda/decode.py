"""The Decode pass: its memory and its six launches, whose number does not depend on the batch's size."""

from gpuloader.backends.cuda import variants
from gpuloader.backends.cuda.launch import compile_kernel
from gpuloader.backends.cuda.records import ENTRY, MARKER_COUNTS, PIECE
from gpuloader.backends.cuda.slot import Slot
from gpuloader.backends.cuda.staging import Scans
from gpuloader.backends.cuda.tuning import Tuning


class DecodeLauncher:
    def __init__(self, tuning: Tuning, draft: bool, gpu: int) -> None:
        self._tuning = tuning
        self._kernels = [compile_kernel(variant, gpu) for variant in variants.decoder(tuning, draft)]

    def enqueue(self, slot: Slot, listed: Scans, files: int, damaged: int) -> int:
        """Returns the address of the Y, Cb and Cr planes."""
        count_markers, unstuff, huffman_sync, huffman_link, huffman_decode, idct = self._kernels
        scans, sections, by_section = files + listed.at, files + listed.sections_at, (listed.sections,)
        words = files + listed.words_at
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
        huffman_link.launch((listed.images,), scans, files, streams, pieces, words, entries, counts)
        huffman_decode.launch(by_section, sections, scans, files, streams, entries, counts, coefficients, damaged)
        width = min(-(-listed.most_blocks // self._tuning.idct_threads), self._tuning.idct_blocks)
        idct.launch((width, listed.images), scans, files, coefficients, planes)
        return planes
