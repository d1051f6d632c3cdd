"""Tells the titles and the header of a list file from its first samples."""

import re
from collections.abc import Callable, Collection
from typing import NamedTuple

from gpuloader.sources.column import NUMBER, all_match
from gpuloader.sources.extensions import is_image_name, is_path
from gpuloader.sources.tables import names
from gpuloader.sources.tables.base import plain_name
from gpuloader.sources.tables.cells import Row
from gpuloader.sources.tables.dialect import is_known, trimmed, usual_width

_MOST_TITLES = 20  # apart from comments
_LIKE_A_PATH = re.compile(r"[^\s#]*([/\\]\S*|\.[A-Za-z]\w{1,4})|\S+://\S*")
_has_digit = re.compile(r"\d").search


class Top(NamedTuple):
    header: int | None
    first: int  # sample; all other rows above it are titles
    doubtful: tuple[int, ...] = ()  # titles that could be samples
    omits_first_name: bool = False


def find_top(rows: list[Row], known: Collection[str], is_file: Callable[[str], bool]) -> Top:
    """`rows` are the first that are not empty. `known` are the names that show a header."""
    rows, widest = list(map(trimmed, rows)), usual_width(rows[::-1])
    reach = _MOST_TITLES + sum(row[0].startswith("#") for row in rows)
    first, at = _first_path(rows[: reach + 1], is_file)
    width = usual_width(rows[first or 0 :][::-1])

    def is_sample(place: int) -> bool:
        cell = "".join(rows[place][at : at + 1])
        return not is_known(cell, known) and (bool(_LIKE_A_PATH.fullmatch(cell)) or is_file(cell))

    def comes_again(place: int) -> bool:
        """Labels do, and the names of columns do not."""
        below = [row for row in rows[place + 1 :] if row != rows[place]]
        return not _counts_up(rows[place]) and any(
            a and a == b for row in below for a, b in zip(rows[place], row, strict=False)
        )

    def is_prose(place: int) -> bool:
        return len(rows[place]) != width or rows[place][0].startswith("#") or " " in "".join(rows[place][at : at + 1])

    def may_be_header(place: int) -> bool:
        return width <= len(rows[place]) <= max(width, widest) and not _holds_numbers(rows[place])

    above = range(min(reach, len(rows)) if first is None else first)
    above = range(next(filter(is_sample, above), len(above)))
    votes = {place: sum(is_known(cell, known) for cell in rows[place]) for place in above}
    named = [place for place in above if votes[place] and len(rows[place]) >= width]
    # With no path in sight, a row that ends in the class "image" is no header.
    named = [place for place in named if is_known("".join(rows[place][at : at + 1]), known) or not comes_again(place)]
    header: int | None
    if first and first == len(above) and votes[first - 1] and _omits_first_name(rows[first - 1], rows[first], at):
        return Top(first - 1, first, omits_first_name=True)
    if named:
        header = max(named, key=lambda place: (votes[place], -place if first is None else place))
        # A title such as "Labels" or "Image list" may stand above a header whose names are unusual.
        is_comment, last = rows[header][0].startswith("#"), above[-1]
        may_be_title = is_comment or (votes[header] == 1 and not any(map(_has_digit, rows[last])))
        if may_be_title and first is not None and may_be_header(last) and not comes_again(last):
            header = last
        alike = [place for place in range(header) if not is_prose(place) and (first is None or comes_again(place))]
        return Top(header, header + 1, tuple(alike))
    if first is None and len(above) == min(reach, len(rows)):
        return Top(0, 1) if _lacks_digits(rows) else Top(None, 0)
    first = next((place for place in above if not is_prose(place) and comes_again(place)), len(above))
    last = first - 1
    header = last if first and may_be_header(last) else None
    return Top(header, first, tuple(place for place in range(first) if place != header and not is_prose(place)))


def _first_path(rows: list[Row], is_file: Callable[[str], bool]) -> tuple[int | None, int]:
    """Its row and column."""
    for test in is_image_name, is_path, is_file:
        for place, row in enumerate(rows):
            if not row[0].startswith("# ") and (at := next((at for at, cell in enumerate(row) if test(cell)), -1)) >= 0:
                return place, at
    return None, 0


def _omits_first_name(header: Row, sample: Row, at: int) -> bool:
    """R gives no name to its row numbers, and CelebA none to its paths."""
    called = list(map(plain_name, header))
    if len(header) != len(sample) - 1 or len(header) < 2:
        return False
    if at:
        return called[at - 1] in names.PATHS
    return names.KNOWN.isdisjoint(called) and all_match(NUMBER, sample[1:])


def _counts_up(row: Row) -> bool:
    """pandas names columns 0, 1 and so on."""
    return list(filter(None, row)) == list(map(str, range(sum(map(bool, row)))))


def _holds_numbers(row: Row) -> bool:
    numbers = [cell for cell in row if re.fullmatch(NUMBER, cell)]
    return 2 * len(numbers) >= len(row) and not _counts_up(row)


def _lacks_digits(rows: list[Row]) -> bool:
    """Whether the first row has none, though some column has them in all other rows."""
    columns = zip(*rows[1:], strict=False)
    return not any(map(_has_digit, rows[0])) and any(all(map(_has_digit, cells)) for cells in columns)
