"""How a list file's lines become cells: at whichever of tabs, commas, semicolons or spaces leaves the paths whole."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Collection
from typing import NamedTuple

from gpuloader.sources.column import NUMBER, all_match
from gpuloader.sources.extensions import ANY_EXTENSION, is_image_name, is_path
from gpuloader.sources.tables.base import SAMPLED_ROWS, plain_name
from gpuloader.sources.tables.cells import SPACES, Cells, Dialect, Row
from gpuloader.sources.texts import Bytes

SEPARATORS = {"\t": "tabs", ",": "commas", ";": "semicolons", "|": "bars", SPACES: "spaces"}
_PATH_AND_REST = re.compile(rf"(.+{ANY_EXTENSION})\s+(.+)")
_HOLDS_PATH = re.compile(rf"{ANY_EXTENSION}\b|://")
_MOST_TITLES, _SAMPLED_BYTES = 20, 1 << 17


class Hints(NamedTuple):
    """What the caller's arguments and files tell of a list."""

    known: Collection[str]  # the names that show a header
    is_file: Callable[[str], bool]
    has_ids: bool = False  # a template makes the paths
    whole_rest: bool = False  # all that follows a path and a space is one cell


def find_dialect(file: Bytes, separator: str | None, quotes: bool | None, skip_lines: int, hints: Hints) -> Dialect:
    dialect = _find(_first_lines(file.data, skip_lines), separator, quotes is not False, hints)
    return dialect._replace(skip_lines=skip_lines)


def _find(data: bytes, separator: str | None, quotes: bool, hints: Hints) -> Dialect:
    known = hints.known
    candidates = [
        Dialect(each, quoted)
        for each in ([separator] if separator else SEPARATORS)
        for quoted in {"\t": (True, False), SPACES: (False,)}.get(each, (True,))
    ]
    best = max(candidates, key=lambda dialect: _fit(_sample(data, dialect), dialect.separator, known))
    quoted_spaces = Dialect(SPACES)
    if (best.separator == SPACES or not separator) and quotes and _has_quoted_cells(data, quoted_spaces):
        fits = (_fit(_sample(data, each), each.separator, known) for each in (quoted_spaces, best))
        if best.separator == SPACES or next(fits) > next(fits):
            return quoted_spaces
    if best.separator == SPACES:
        return _with_width(data, best, hints, bool(separator))
    if not separator and usual_width(_sample(data, best)) == 1:  # the path may come last, behind spaces
        spaced = _with_width(data, Dialect(SPACES, quotes=False), hints, False)
        return best._replace(quotes=quotes) if spaced.path_first else spaced
    return best._replace(quotes=quotes)


def is_known(cell: str, known: Collection[str]) -> bool:
    """A column that is asked for by its number shows no header."""
    return plain_name(cell) in known and not plain_name(cell).isdecimal()


def trimmed(row: Row) -> Row:
    """Without the empty cells at its end."""
    return row[: max((place + 1 for place, cell in enumerate(row) if cell), default=0)]


def usual_width(rows: Collection[Row]) -> int:
    return Counter(map(len, rows)).most_common(1)[0][0] if rows else 0


def _first_lines(data: memoryview, skip_lines: int) -> bytes:
    start = 0
    for match in itertools.islice(re.finditer(rb"\r\n?|\n", data), skip_lines):
        start = match.end()
    end = re.compile(rb"[\r\n]|\Z").search(data, start + _SAMPLED_BYTES)
    return bytes(data[start : end.start() if end else None])


def _sample(data: bytes, dialect: Dialect) -> list[Row]:
    return Cells(data, dialect).head(SAMPLED_ROWS)


def _fit(rows: list[Row], separator: str, known: Collection[str]) -> tuple[bool, int, int, bool]:
    headed = separator != SPACES and _has_header(rows, known)
    rows = list(map(trimmed, rows))
    # A path that keeps a quote was split at the wrong separator.
    with_path = [row for row in rows if any(is_path(cell) and '"' not in cell for cell in row)]
    split = sum(len(row) > 1 for row in with_path or rows)
    # A separator that splits only a few rows is part of their paths.
    return (
        headed,
        len(with_path),
        split if 2 * split > len(with_path or rows) else -split,
        separator == "," and not split,
    )


def _has_header(rows: list[Row], known: Collection[str]) -> bool:
    return any(
        len(row) > 1
        and any(is_known(cell, known) for cell in row)
        and not _HOLDS_PATH.search(" ".join(row))
        and usual_width(rows[place + 1 :]) == len(row)
        for place, row in enumerate(rows[:_MOST_TITLES])
    )


def _has_quoted_cells(data: bytes, dialect: Dialect) -> bool:
    """As `csv` and pandas write them with a space for a separator."""
    if b'"' not in data or not re.search(rb'(^|\s)"', data):
        return False
    cells = Cells(data, dialect)
    rows = cells.head(SAMPLED_ROWS) if not cells.bad_line or cells.bad_line == cells.lines[-1] > SAMPLED_ROWS else []
    body = rows[1:] or rows
    return len(set(map(len, body))) == 1 and len(body[0]) > 1 and all(any(map(is_path, row)) for row in rows[1:])


def _with_width(data: bytes, dialect: Dialect, hints: Hints, asked_for: bool) -> Dialect:
    """What follows the path is one cell, such as "tabby cat", unless something shows it to be several."""
    lines = [line for (line,) in _sample(data, Dialect("\0", quotes=False))]
    words, known = [line.split() for line in lines], hints.known
    # Without an extension to end it, an id is the first word.
    longer = [row for row in words if len(row) > 2]
    if longer and not any(map(is_path, longer[-1])) and (hints.has_ids or hints.is_file(longer[-1][0])):
        dialect = dialect._replace(path_first=False)
    if hints.whole_rest:
        return dialect
    split_name = any(plain_name(a + b) in known for row in words[:_MOST_TITLES] for a, b in itertools.pairwise(row))
    if len(set(map(len, words))) == 1 and _has_header(words, known) and not split_name:
        return dialect._replace(width=len(words[0]), path_first=is_path(words[-1][0]))
    matches = map(_PATH_AND_REST.fullmatch, lines)
    rows = [[m[1], *m[2].split()] if m else line.split() for m, line in zip(matches, lines, strict=True)]
    if (width := usual_width(rows[::-1])) < 2:
        return dialect
    full = [row for row in rows if len(row) == width]
    headed = _has_header(rows, known) and not split_name
    numeric = sum(all_match(NUMBER, cells) for cells in list(zip(*(full[1:] or full), strict=True))[1:])
    by_number = any(str(place) in known for place in range(3, width + 1))
    path_last = is_image_name(full[-1][-1]) and not is_path(full[-1][0])
    if headed or (asked_for and (dialect.path_first or len(full) == len(rows))):
        return dialect._replace(width=width, path_first=dialect.path_first and not path_last)
    return dialect._replace(width=width) if numeric > 1 or by_number else dialect
