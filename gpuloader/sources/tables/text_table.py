"""A CSV, a TSV or DALI's lines as a table."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuloader.core.columns import Positions
from gpuloader.sources.column import Column, all_match, quoted
from gpuloader.sources.extensions import is_path
from gpuloader.sources.notes import Notes
from gpuloader.sources.tables.base import SAMPLED_ROWS, Table
from gpuloader.sources.tables.cells import SPACES, read_cells
from gpuloader.sources.tables.dialect import SEPARATORS, Hints, find_dialect, trimmed, usual_width
from gpuloader.sources.tables.header import Top, find_top
from gpuloader.sources.texts import Bytes, holds, mapped

NO_IMAGES = "it lists no images; write a path, and then perhaps a label, on each line"
_HEAD_ROWS = 1000


class TextOptions(NamedTuple):
    """None leaves it to be found."""

    separator: str | None = None
    quotes: bool | None = None
    header: bool | None = None
    skip_lines: int = 0


class TextTable(Table):
    def __init__(self, data: Bytes, options: TextOptions, hints: Hints, notes: Notes) -> None:
        dialect = find_dialect(data, options.separator, options.quotes, options.skip_lines, hints)
        self._cells = cells = read_cells(data, dialect, options.quotes)
        # Where only some cells break the rules of quoting, a column that is quoted throughout still means to be.
        self._unquotes = dialect.quotes and not cells.dialect.quotes
        if not (head := cells.head(_HEAD_ROWS)):
            raise ValueError(NO_IMAGES)
        if self._unquotes:
            head = [[_unquoted([cell])[0] for cell in row] for row in head]
        top = find_top(head, hints.known, hints.is_file) if options.header is not False else Top(None, 0)
        if options.header and top.header != 0:
            top = Top(0, 1)
        self._head, self.has_names = head[top.first :], top.header is not None
        self._rows: Any = slice(top.first, None)  # the samples
        if not self._head:
            raise ValueError(NO_IMAGES)
        width = usual_width(self._head)
        self.names = [str(number + 1) for number in range(width)]
        if top.header is not None:
            self.names = [""] * top.omits_first_name + trimmed(head[top.header])
            self._leave_out(self._repeats(top.header, head[top.header]), "it repeats the header", notes)
        self._leave_out(self._remarks(data, top.first), "a comment or a rule", notes)
        self.decimal = "," if dialect.separator == ";" else None
        self._refuse_wide_rows()
        self._note(top, head, notes)

    def column(self, number: int) -> Column:
        cells, name = self._cells.column(number, self._rows), self.names[number]
        return Column(name, _unquoted(cells) if self._unquotes else cells, self._where, is_text=True)

    def sample(self, number: int) -> list[str]:
        return ["".join(row[number : number + 1]) for row in self._head[:SAMPLED_ROWS]]

    def _where(self, row: int) -> str:
        return f"line {self._cells.lines[self._rows][row]}"

    def _repeats(self, row: int, header: list[str]) -> Positions:
        """Lists that were joined with cat keep each one's header."""
        again = self._cells.rows_like(row)
        for number, name in reversed(list(enumerate(header))):
            cells = self._cells.column(number, again)
            same = {cell: cell.lstrip("\ufeff").strip('"') == name for cell in cells.counts}
            again = again[mapped(cells, same) > 0]
        return again

    def _remarks(self, data: Bytes, first: int) -> Positions:
        """Among rows that name images, those that start with # and name none, and the dashes of a Markdown table."""
        rows = [first] if all_match(r"(:?-{2,}:?)?", self._head[0]) else []
        if holds(data, b"#") and any(map(is_path, self._head[-1] + self._head[0])):
            marked = self._cells.rows_starting_with("#", first).tolist()
            rows += [row for row in marked if not any(map(is_path, self._cells.row(row)))]
        return np.array(rows, np.int64)

    def _leave_out(self, rows: Positions, reason: str, notes: Notes) -> None:
        if len(rows):
            kept = np.arange(len(self._cells))[self._rows]
            for line in self._cells.lines[np.intersect1d(rows, kept)].tolist():
                notes.leave_out(f"line {line}", reason)
            self._rows = np.setdiff1d(kept, rows, assume_unique=True)
            if not len(self._rows):
                raise ValueError(NO_IMAGES)

    def _refuse_wide_rows(self) -> None:
        if wide := self._cells.first_wide_row(len(self.names), self._rows):
            raise ValueError(
                f"line {self._cells.lines[wide[0]]} has {wide[1]} cells between {self._separators}, but the list has "
                f"{len(self.names)} columns; give all lines the same columns and put quotes around a cell that holds "
                "the separator, or pass separator=, or skip_lines= for titles"
            )

    @property
    def _separators(self) -> str:
        separator = self._cells.dialect.separator
        return SEPARATORS.get(separator, repr(separator))

    def _note(self, top: Top, head: list[list[str]], notes: Notes) -> None:
        dialect, lines = self._cells.dialect, self._cells.lines
        plain = ", with quotes as text" if not dialect.quotes and dialect.separator != SPACES else ""
        header = "no header" if top.header is None else f"a header on line {lines[top.header]}"
        notes.understood.append(f"columns: {quoted(self.names, 40)}, separated by {self._separators}{plain}; {header}")
        if dialect.skip_lines:
            notes.leave_out(f"lines 1 to {dialect.skip_lines}", "skip_lines passes over them")
        for row in range(top.first):
            text = f"line {lines[row]}, {dialect.separator.join(trimmed(head[row]))!r:.80}"
            if row != top.header:
                notes.leave_out(text, "a title above the list")
            if row in top.doubtful:
                notes.warn(
                    f"{text}, names no image, and is left out as a title; pass header=True if it names the columns, "
                    "header=False if it is a sample, or skip_lines= to pass over titles"
                )


def _unquoted(cells: Sequence[str]) -> Sequence[str]:
    if not all_match(r'"[^\0]*"', cells):
        return cells
    return "\0".join(cells)[1:-1].replace('"\0"', "\0").replace('""', '"').split("\0")
