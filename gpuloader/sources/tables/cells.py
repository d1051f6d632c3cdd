"""All cells of a list file."""

import itertools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuloader.sources.extensions import is_path
from gpuloader.sources.tables.splitting import split
from gpuloader.sources.texts import Bytes, Texts

SPACES = " "

Row = list[str]


class Dialect(NamedTuple):
    separator: str
    quotes: bool = True
    skip_lines: int = 0
    width: int = 2  # of DALI's format: spaces and no quotes, though a path may hold spaces
    path_first: bool = True


class Cells:
    """Of the rows that are not empty."""

    def __init__(self, data: bytes | Bytes, dialect: Dialect) -> None:
        separator, quotes, skip_lines, width, path_first = self.dialect = dialect
        found = split(data, separator, quotes, skip_lines, width * (separator == SPACES and not quotes), path_first)
        self._all, self._firsts = Texts(found.buffer, found.starts, found.ends), found.rows
        self.widths, self.lines, self.bad_line = np.diff(found.rows), found.lines, found.bad_line
        self._has_broken_cells = found.has_broken_cells

    def __len__(self) -> int:
        return len(self.lines)

    def row(self, number: int) -> Row:
        return list(self._all[self._firsts[number] : self._firsts[number + 1]])

    def head(self, count: int) -> list[Row]:
        firsts = self._firsts[: count + 1].tolist()
        cells = list(self._all[: firsts[-1]])
        return [cells[start:end] for start, end in itertools.pairwise(firsts)]

    def column(self, number: int, rows: slice | NDArray[np.int64]) -> Texts:
        """Empty where a row is too short."""
        widths = self.widths[rows]
        if isinstance(rows, slice) and number < widths.min() == widths.max():
            return self._all[int(self._firsts[rows.start]) + number :: int(widths[0])]  # type: ignore[no-any-return]
        cells = self._all[self._firsts[:-1][rows] + np.minimum(widths - 1, number)]
        return Texts(cells.buffer, cells.starts, np.where(number < widths, cells.ends, cells.starts))

    def first_wide_row(self, width: int, rows: slice | NDArray[np.int64]) -> tuple[int, int] | None:
        """One of these rows that has text after `width` cells, and its cells up to that text."""
        if self.widths[rows].max() <= width:
            return None
        places = np.arange(len(self._all)) - np.repeat(self._firsts[:-1], self.widths)
        beyond = np.flatnonzero((places >= width) & (self._all.ends > self._all.starts))
        wide = np.intersect1d(self._firsts.searchsorted(beyond, "right") - 1, np.arange(len(self))[rows])
        if not len(wide):
            return None
        return int(wide[0]), max(place + 1 for place, cell in enumerate(self.row(wide[0])) if cell)

    def rows_starting_with(self, mark: str, first: int) -> NDArray[np.int64]:
        return first + np.flatnonzero(self._all.buffer[self._all.starts[self._firsts[first:-1]]] == ord(mark))

    def rows_like(self, row: int) -> NDArray[np.int64]:
        """The later ones whose last cell is as long as this row's: a quick way to rule out most."""
        width, first = int(self.widths[row]), int(self._firsts[row])
        lasts = (
            slice(first + width - 1, None, width)
            if self.widths[row:].min() == self.widths[row:].max()
            else self._firsts[row + 1 :] - 1
        )
        lengths = self._all.ends[lasts] - self._all.starts[lasts]
        same = lengths == lengths[0]
        if width == 1:  # a first cell may follow a byte-order mark
            same |= lengths == lengths[0] + 3
        return row + np.flatnonzero(same)[1:]

    def swallowed(self, data: Bytes) -> tuple[int, int, bool] | None:
        """The first and last line of a row whose lines each look like a row, and whether each even holds a path."""
        if not self._has_broken_cells:
            return None
        lines, separator = data.tobytes().splitlines(), self.dialect.separator
        spans = np.diff(self.lines, append=len(lines) + 1)
        for number in np.flatnonzero(spans > 1).tolist():
            first = int(self.lines[number])
            own = lines[first - 1 : first - 1 + int(spans[number])]
            parts = [line.decode().split(separator) for line in own if line.strip()]
            if len(parts) < 2 or min(map(len, parts)) < max(self.widths[number], 2):
                continue
            row = self.row(number)
            if sum(len(cell.splitlines()) - 1 for cell in row if cell) < len(parts) - 1:  # empty rows follow it
                continue
            paths = [place for place, cell in enumerate(row) if is_path(cell) and cell.isprintable()]
            if all(is_path(each[place].strip(' "')) for each in parts for place in paths) and (
                paths or max(map(len, parts)) == len(row)
            ):
                return first, first + len(own) - 1, bool(paths)
        return None


def read_cells(data: Bytes, dialect: Dialect, quotes: bool | None) -> Cells:
    """Many programs write tabs and never quote, so there a quote that makes no sense is part of the text."""
    cells, may_be_plain = Cells(data, dialect), quotes is None and dialect.separator == "\t"
    advice = "mend its quotes, or pass quotes=False if they are part of the text"
    if cells.bad_line:
        if may_be_plain:
            return Cells(data, dialect._replace(quotes=False))
        fault = "has a quote that is not closed, or text after a closing one"
        raise ValueError(f"the row after line {cells.bad_line - 1} {fault}; {advice}")
    if quotes is None and (swallowed := cells.swallowed(data)):
        first, last, with_paths = swallowed
        if may_be_plain and with_paths:
            return Cells(data, dialect._replace(quotes=False))
        raise ValueError(
            f"quotes join the lines {first} to {last} into one row, though each looks like a row; pass quotes=True if "
            f"that is right, or else {advice}"
        )
    return cells
