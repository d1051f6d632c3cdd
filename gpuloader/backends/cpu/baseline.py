"""Decodes a region of a baseline JPEG into planes."""

from typing import Any

from gpuloader.backends.cpu.entries import KIND, entry_count, list_entries
from gpuloader.backends.cpu.huffman import Bytes, build_tables
from gpuloader.backends.cpu.huffman_decode import huffman_decode
from gpuloader.backends.cpu.huffman_sync import huffman_sync
from gpuloader.backends.cpu.unstuff import unstuff
from gpuloader.backends.entry_points import Words, has_room, key_of, recall, remember
from gpuloader.core.jit import helper, i64


@helper
def decode_baseline(work: Any, remembered: Words, data: Bytes, extent: Any, header: Any, region: Any) -> bool:
    """False if the data fails or runs out before the region's last block, whatever is remembered."""
    file, key = data[extent.start : extent.start + extent.length], key_of(header, i64(KIND))
    entries, mcu_blocks = work.entries[: entry_count(region)], i64(region.mcu_blocks)
    known = recall(remembered, key, entries) == len(entries)
    start, end = extent.start + header.scan_start, extent.start + header.scan_end
    intervals, _ = unstuff(data, start, end, i64(region.intervals), work.stream, work.bounds)
    first_state = build_tables(work.tables, file, header, mcu_blocks, not known)
    if not known:
        whole = has_room(remembered, key, len(entries))
        whole = whole and huffman_sync(work, file, first_state, region, intervals, region.image_mcus * mcu_blocks)
        if not (whole or huffman_sync(work, file, first_state, region, intervals, i64(region.needed_blocks))):
            return False
        if whole and list_entries(work, region, entries):
            remember(remembered, key, entries)
        entries = entries[:0]  # the search has found a start for every MCU
    huffman_decode(work, file, first_state, header, region, entries)
    return True
