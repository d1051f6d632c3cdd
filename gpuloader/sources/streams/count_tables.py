"""Counts in rows and columns, as a spreadsheet, pandas or a shell loop saves them."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from gpuloader.sources.column import quoted
from gpuloader.sources.streams.count_names import Named
from gpuloader.sources.tables.base import SAMPLED_ROWS, plain_name
from gpuloader.sources.tables.cells import SPACES, Cells, Dialect, Row, read_cells
from gpuloader.sources.tables.dialect import trimmed
from gpuloader.sources.texts import read_only

# How surely a cell names a shard, or 0.
Likeness = Callable[[str], int]

# Of equally good ones the first is taken. Spaces without quotes let a name hold spaces.
_DIALECTS = *map(Dialect, "\t,;|"), Dialect(SPACES, quotes=False), Dialect(SPACES), Dialect(":"), Dialect("=")
_SAMPLED_BYTES = 1 << 16
_NUMBER = re.compile(r"[-+]?\d[\d.,_' ]*([eE][-+]?\d+)?")
# Not "size", which beside another number is more likely in bytes.
_TITLE = re.compile(r"(n|num|number(of)?)?(count|sample|example|image|record|row|length|len|successe)s?(count)?|n")
_ADVICE = "write a shard's name and its count on each line"


def text_counts(data: bytes, likeness: Likeness) -> Named | list[Any]:
    """A list if it holds only numbers."""
    start = data[:_SAMPLED_BYTES].rpartition(b"\n")[0] if len(data) > _SAMPLED_BYTES else data
    heads = {dialect: Cells(start, dialect).head(SAMPLED_ROWS) for dialect in _DIALECTS}
    fits = {dialect: _fit(head, likeness) for dialect, head in heads.items()}
    if not fits[dialect := max(fits, key=fits.__getitem__)]:
        return _numbers(data)
    cells, head = Cells(data, dialect), heads[dialect]
    if cells.bad_line:
        raise ValueError(f"line {cells.bad_line} has a quote that is not closed, or text after a closing one; mend it")
    first = next(place for place, row in enumerate(head) if len(row) > 1 and any(map(likeness, row)))
    rows = [row for row in head[first:] if any(map(likeness, row))]
    width = max(len(trimmed(row)) for row in rows)
    titles = head[first - 1] if first else []
    # R writes no title above its row numbers.
    name, count = choose_columns([""] * (width - len(titles)) + titles if titles else [], rows, likeness)
    wide = cells.first_wide_row(max(width, count + 1), slice(first, None))
    if wide and any(map(likeness, cells.row(wide[0]))):  # as 1,000 without quotes would
        raise ValueError(f"line {cells.lines[wide[0]]} has more cells than the first lines; {_ADVICE}")
    return Named(list(cells.column(name, slice(first, None))), list(cells.column(count, slice(first, None))))


def choose_columns(titles: Sequence[str], rows: Sequence[Row], likeness: Likeness) -> tuple[int, int]:
    """Those of the names and of the counts, from the first rows."""
    names: Counter[int] = Counter()
    for row in rows:
        names.update({place: likeness(cell) for place, cell in enumerate(row)})
    if not names.total():
        raise ValueError(f"it names no shard; {_ADVICE}")
    name = names.most_common(1)[0][0]
    others = [place for place in sorted(names) if place != name]
    numbers = [place for place in others if any(_NUMBER.fullmatch("".join(row[place : place + 1])) for row in rows)]
    titled = [place for place in others if place < len(titles) and _TITLE.fullmatch(plain_name(titles[place]))]
    if titles and not titles[0] and len(numbers) > 1:  # pandas' index
        numbers = [place for place in numbers if place]
    if len(found := [place for place in titled if place in numbers] or titled or numbers or others[:1]) != 1:
        shown = quoted([titles[place] if place < len(titles) else str(place + 1) for place in found], 10)
        raise ValueError(
            f"the counts may be in any of the columns {shown}; keep only one, or give only one the title 'count'"
            if found
            else f"it has no column of counts; {_ADVICE}"
        )
    return name, found[0]


def _fit(rows: list[Row], likeness: Likeness) -> int:
    return sum(max(map(likeness, row)) for row in rows if len(row) > 1)


def _numbers(data: bytes) -> list[Any]:
    lines = list(read_cells(read_only(data), Dialect("\0"), True).column(0, slice(0, None))) if data.strip() else []
    if lines and re.fullmatch(r"[^\d.]+", lines[0]):  # a title
        del lines[0]
    if not lines or not _NUMBER.fullmatch(lines[0]):
        raise ValueError(f"it has no line with a shard's name and its count; {_ADVICE}, or one count on each")
    return lines
