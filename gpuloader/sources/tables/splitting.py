"""Finds the cells in a list file's bytes. Python's csv module would take ten times as long as pandas.

Cells lose the white space around them, and rows of empty cells are passed over.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.jit import helper, i64, jit_nogil
from gpuloader.sources.extensions import LISTED_EXTENSIONS
from gpuloader.sources.tables.scanning import (
    CR,
    LF,
    SPACE,
    byte_at,
    first_of,
    next_line,
    next_mark,
    space_length,
    stripped,
)
from gpuloader.sources.texts import Bytes, Offsets, read_only

_QUOTE, _DOT = b'".'
_ENDINGS = np.array([int.from_bytes(extension[1:].encode(), "little") for extension in LISTED_EXTENSIONS])
# What `_split` reports.
_CELLS, _ROWS, _BAD_LINE, _DOUBLED_QUOTES, _BROKEN_CELLS = range(5)


class Split(NamedTuple):
    buffer: Bytes
    starts: Offsets  # of all cells, row after row
    ends: Offsets
    rows: Offsets  # each row's first cell, and the number of cells
    lines: Offsets  # each row's first line
    bad_line: int  # of the first row whose quotes break the rules, or 0
    has_broken_cells: bool  # whether any runs over several lines


def split(data: bytes | Bytes, separator: str, quotes: bool, skip_lines: int, width: int, path_first: bool) -> Split:
    """A `width` asks for DALI's format: that many columns between white space, though a path may hold some."""
    array, found = read_only(data), np.zeros(5, np.int64)
    line_count, marks = _count(array, -1 if width else ord(separator))
    starts, ends = np.empty((2, line_count + marks), np.uint32)
    rows, lines = np.empty((2, line_count + 1), np.uint32)
    start, options = (
        3 * (array[:3].tobytes() == b"\xef\xbb\xbf"),
        (ord(separator), quotes, skip_lines, width, path_first),
    )
    _split(array, start, *options, starts, ends, rows, lines, found)
    cells, count, bad_line, doubled, broken = found.tolist()
    starts, ends = starts[:cells], ends[:cells]
    if doubled:
        _undouble(array := array.copy(), starts, ends)
    return Split(array, starts, ends, rows[: count + 1], lines[:count], bad_line, bool(broken))


@jit_nogil
def _count(data: Bytes, separator: int) -> tuple[int, int]:
    """At least the lines, and the separators. For -1, at least the white space."""
    lines, marks, spaced = np.int32(1), np.int32(0), separator < 0
    wanted, low, high = np.uint8(max(separator, 0)), np.uint8(SPACE * spaced), np.uint8(0xC2 if spaced else 0xFF)
    for index in range(len(data)):  # in narrow types and without a branch, so that it vectorizes
        byte = data[index]
        lines = np.int32(lines + ((byte == np.uint8(LF)) | (byte == np.uint8(CR))))
        marks = np.int32(marks + ((byte == wanted) | (byte <= low) | (byte >= high)))
    return i64(lines), i64(marks)


@helper
def _quoted_cell(data: Bytes, start: int, separator: int) -> tuple[int, int, int, bool]:
    """From its opening quote: its closing quote or -1, the mark after it, its line breaks, and if it doubles quotes."""
    index, breaks, doubles = next_mark(data, start + 1, _QUOTE), 0, False
    while index < len(data) and (byte_at(data, index) != _QUOTE or byte_at(data, index + 1) == _QUOTE):
        if byte_at(data, index) == _QUOTE:
            index, doubles = index + 2, True
        else:
            index, breaks = next_line(data, index), breaks + 1
        index = next_mark(data, index, _QUOTE)
    if index >= len(data):
        return -1, len(data), breaks, doubles
    mark = next_mark(data, index + 1, separator)
    after, _ = stripped(data, index + 1, mark)
    return (index if after == mark else -1), mark, breaks, doubles


@helper
def _has_ending(data: Bytes, start: int, end: int) -> bool:
    ending = 0
    for index in range(end - 1, max(end - 6, start - 1), -1):
        if byte_at(data, index) == _DOT:
            for known in _ENDINGS:  # noqa: SIM110 (compiled)
                if known == ending:
                    return True
            return False
        ending = ending << 8 | byte_at(data, index) | 0x20
    return False


@helper
def _words(data: Bytes, index: int, starts: Offsets, ends: Offsets, cell: int) -> tuple[int, int]:
    """Of one line, as cells from `cell` on. Returns the line's end and the next free cell."""
    start = index
    while True:
        index = first_of(data, index, SPACE, SPACE, True)
        byte = byte_at(data, index)
        length = 1 if byte == SPACE or byte == LF else space_length(data, index)  # noqa: SIM109 (compiled)
        if length == 0:
            index += 1
            continue
        if index > start:
            starts[cell], ends[cell] = start, index
            cell += 1
        if byte == LF or byte == CR:  # noqa: SIM109 (compiled)
            break
        index += length
        start = index
    return index, cell


@helper
def _join_words(
    data: Bytes, starts: Offsets, ends: Offsets, first: int, cell: int, width: int, path_first: bool
) -> int:
    """A path runs to the last word with an image's extension. Returns the next free cell."""
    if cell - first == width == 2 and not _has_ending(data, i64(starts[cell - 1]), i64(ends[cell - 1])):
        return cell
    if path_first and cell > first:
        last = cell - 1
        while last >= first and not _has_ending(data, i64(starts[last]), i64(ends[last])):
            last -= 1
        if last < first:
            last = max(cell - width, first)
        ends[first] = ends[last]
        for word in range(last + 1, cell):
            starts[word - last + first], ends[word - last + first] = starts[word], ends[word]
        cell -= last - first
    if cell > first + width and (width == 2 or not path_first):
        ends[first + width - 1], cell = ends[cell - 1], first + width
    return cell


@jit_nogil
def _split(
    data: Bytes,
    index: int,
    separator: int,
    quotes: bool,
    skip_lines: int,
    width: int,
    path_first: bool,
    starts: Offsets,
    ends: Offsets,
    rows: Offsets,
    lines: Offsets,
    found: NDArray[np.int64],
) -> None:
    """A cell with doubled quotes has its start and end swapped."""
    cell, row, line = 0, 0, 1
    while line <= skip_lines and index < len(data):
        index, line = next_line(data, next_mark(data, index, LF)), line + 1
    while index < len(data):
        first, filled, lines[row] = cell, False, line
        if width:
            index, cell = _words(data, index, starts, ends, cell)
            cell, filled = _join_words(data, starts, ends, first, cell, width, path_first), cell > first
        while not width:
            while byte_at(data, index) == SPACE:
                index += 1
            start, doubles = index, False
            if quotes and byte_at(data, index) == _QUOTE:
                end, index, breaks, doubles = _quoted_cell(data, start, separator)
                line += breaks
                found[_BROKEN_CELLS] += breaks
                if end < 0:
                    end, doubles, found[_BAD_LINE] = index, False, found[_BAD_LINE] or i64(lines[row])
                else:
                    start += 1
            else:
                end = index = next_mark(data, index, separator)
            if not (SPACE < byte_at(data, start) < 0x80 and SPACE < byte_at(data, max(end - 1, 0)) < 0x80):
                start, end = stripped(data, start, end)
            starts[cell], ends[cell] = (end, start) if doubles else (start, end)
            cell, filled = cell + 1, filled or end > start
            if doubles:
                found[_DOUBLED_QUOTES] = 1
            if byte_at(data, index) != separator:
                break
            index += 1
        index, line = next_line(data, index), line + 1
        rows[row] = first
        cell, row = (cell, row + 1) if filled else (first, row)
    rows[row], found[_CELLS], found[_ROWS] = cell, cell, row


@jit_nogil
def _undouble(data: Bytes, starts: Any, ends: Any) -> None:
    for cell in range(len(starts)):
        if starts[cell] > ends[cell]:
            read = written = i64(ends[cell])
            while read < starts[cell]:
                data[written] = data[read]
                read, written = read + 1 + (data[read] == _QUOTE), written + 1
            starts[cell], ends[cell] = ends[cell], written
