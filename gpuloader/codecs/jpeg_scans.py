"""Reads the headers of a progressive JPEG's scans, and checks that they add up to every bit of every coefficient.

The bytes are untrusted. Whatever is unusual, valid or not, is left to Pillow.
"""

from typing import Any

import numpy as np

from gpuloader.codecs.jpeg_header import (
    AC_SLOT,
    COMMENT,
    DC_SLOT,
    DHT,
    DRI,
    EOI,
    SOF2,
    SOS,
    TABLE_SLOTS,
    read_huffman,
    word,
)
from gpuloader.codecs.orientation import Bytes
from gpuloader.core.jit import helper, i64

# The current scan, and what earlier segments have left. It starts as zeros. Offsets count from the start of the file.
PROGRESS = np.dtype(
    [
        *((name, np.int64) for name in ("start", "count", "first", "last", "refines", "shift", "restart_interval")),
        ("components", np.int64, 3),  # `count` of them
        ("huffman", np.int64, 3),  # for each of those: 16 counts, then the symbols
        ("scans", np.int64),
        ("frame", np.int64),
        ("tables", np.int64, TABLE_SLOTS),
        ("lowest_bit", np.int64, 3 * 64),  # of each coefficient that a scan has given so far, plus 1
    ]
)
SCAN, END, UNUSUAL = range(3)

_MOST_SCANS = 100  # encoders write about ten, and each costs a walk over all blocks
_MOST_SHIFT = 13


@helper
def next_scan(file: Bytes, end: int, header: Any, progress: Any) -> int:
    """Read the segments from `end` on."""
    while True:
        while end + 1 < len(file) and word(file, end) == 0xFFFF:  # fill bytes
            end += 1
        if end + 2 > len(file) or file[end] != 0xFF:
            return UNUSUAL
        marker, start = file[end + 1], end + 4
        if marker == EOI:
            return END if _is_complete(header, progress) else UNUSUAL
        end = end + 2 + word(file, end + 2) if start <= len(file) else 0
        if end < start or end > len(file):
            return UNUSUAL
        if marker == SOS:
            progress.start, progress.scans = end, progress.scans + 1
            usual = progress.scans <= _MOST_SCANS and _read_scan(file, start, end, header, progress)
            return SCAN if usual and _follows(progress) else UNUSUAL
        if marker == DHT:
            if not read_huffman(file, start, end, progress.tables):
                return UNUSUAL
        elif marker == DRI and end - start == 2:
            progress.restart_interval = word(file, start)
        elif progress.scans and marker != COMMENT:  # `parse_header` has checked those before the first scan
            return UNUSUAL
        elif marker == SOF2:
            progress.frame = start


@helper
def _read_scan(file: Bytes, start: int, end: int, header: Any, progress: Any) -> bool:
    count = i64(file[start]) if start < end else 0
    if not 1 <= count <= header.components or end - start != 4 + 2 * count:
        return False
    first, last, high, low = i64(file[end - 3]), i64(file[end - 2]), i64(file[end - 1]) >> 4, i64(file[end - 1]) & 15
    band_fits = last == 0 if first == 0 else count == 1 and first <= last < 64
    if not band_fits or low > _MOST_SHIFT or (high and high != low + 1):
        return False
    progress.count, progress.first, progress.last, progress.refines, progress.shift = count, first, last, high, low
    component = -1
    for index in range(count):
        earlier, matches, selectors = component, 0, i64(file[start + 2 + 2 * index])
        for each in range(header.components):
            if file[progress.frame + 6 + 3 * each] == file[start + 1 + 2 * index]:
                component, matches = each, matches + 1
        if matches != 1 or component <= earlier or selectors & 0xCC:
            return False
        table = progress.tables[AC_SLOT + (selectors & 3) if first else DC_SLOT + (selectors >> 4)]
        if not table and (first or not high):  # a DC value's later bits have no codes
            return False
        progress.components[index], progress.huffman[index] = component, table
    return True


@helper
def _follows(progress: Any) -> bool:
    """Whether the scan gives each of its coefficients their first bits, or else the next one."""
    lowest, expected = progress.lowest_bit, progress.refines + 1 if progress.refines else 0
    for index in range(progress.count):
        start = 64 * progress.components[index]
        for place in range(start + progress.first, start + progress.last + 1):
            if lowest[place] != expected:
                return False
            lowest[place] = progress.shift + 1
    return True


@helper
def _is_complete(header: Any, progress: Any) -> bool:
    """If bits are missing, libjpeg smooths the blocks."""
    complete = True
    for place in range(64 * header.components):
        complete &= progress.lowest_bit[place] == 1
    return complete
