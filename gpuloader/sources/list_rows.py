"""Splits a list file into cells, at whichever of tabs, commas, semicolons or spaces leaves the paths whole."""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from gpuloader.sources.folder import EXTENSIONS

PATH_NAMES = ("path", "file", "filename", "filepath", "image", "imagepath", "imagename", "img", "imgpath")
_SPACES = " "
_SEPARATORS = "\t", ",", ";", "|", _SPACES
_PATH_AND_REST = re.compile(rf"(.+(?:{'|'.join(map(re.escape, EXTENSIONS))}))\s+(.+)", re.IGNORECASE)
_SAMPLED_ROWS = 100


class Row(NamedTuple):
    line: int
    cells: list[str]  # without the empty ones at its end

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def is_image_name(cell: str) -> bool:
    return cell.lower().endswith(EXTENSIONS)


def plain_name(name: str) -> str:
    return re.sub(r"[\s_#-]", "", name.casefold())


def split_rows(text: str) -> list[Row]:
    """Without the empty rows."""
    rows: list[Row] = []
    try:
        rows.extend(_rows(text, max(_SEPARATORS, key=lambda separator: _fit(text, separator)), strict=True))
    except csv.Error as error:
        raise ValueError(f"the row after line {rows[-1].line if rows else 0}: {error}; check its quotes") from None
    return rows


def _fit(text: str, separator: str) -> tuple[int, int, bool]:
    try:
        rows = [row.cells for row in itertools.islice(_rows(text, separator, strict=False), _SAMPLED_ROWS)]
    except csv.Error:
        return -1, 0, False
    # A path that keeps a quote was split at the wrong separator.
    with_path = [cells for cells in rows if any(is_image_name(cell) and '"' not in cell for cell in cells)]
    split = sum(len(cells) > 1 for cells in with_path or rows)
    # A separator that splits only a few rows is part of their paths.
    return len(with_path), split if 2 * split > len(with_path or rows) else -split, separator == "," and not split


def _rows(text: str, separator: str, strict: bool) -> Iterator[Row]:
    lines = io.StringIO(text, newline=None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict and separator != "\t")
    spaced = ((number, _split_at_spaces(line.strip())) for number, line in enumerate(lines, 1))
    for line, cells in spaced if separator == _SPACES else ((reader.line_num, cells) for cells in reader):
        cells = [cell.strip() for cell in cells]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield Row(line, cells)


def _split_at_spaces(line: str) -> list[str]:
    """DALI's format, where a path may hold spaces."""
    if is_image_name(line):
        return [line]
    match = _PATH_AND_REST.fullmatch(line)
    return list(match.groups()) if match else line.rsplit(None, 1)
