"""Several classes in one cell."""

import itertools
import re
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.sources.column import NUMBER, Column, all_match
from gpuloader.sources.notes import Notes

_LIST = re.compile(r"\[.*\]|\(.*,.*\)|\{.*\}", re.DOTALL)  # as Python or NumPy prints one
_MARKS = ",", ";", "|", " ", "/", "+"
_EXAMINED = 10_000


def split_cells(column: Column, mark: str | bool) -> tuple[Column, NDArray[np.int64]]:
    """All rows' items as one column, and where each row's start, with the end of the last."""
    lists: list[Any] = column.values.tolist() if isinstance(column.values, np.ndarray) else list(column.values)
    if column.is_text:
        if not isinstance(mark, str):
            raise ValueError(f'the column {column.name!r} holds text; pass what separates names, as multi_label=" "')
        refuse_objects(column, dict.fromkeys(lists))
        items = {cell: _items(cell, mark) for cell in dict.fromkeys(lists)}
        lists = list(map(items.__getitem__, lists))
    elif isinstance(column.values, np.ndarray) and column.values.ndim == 1:  # no row happens to have two
        lists = [[] if value != value else [value] for value in lists]
    elif not set(map(type, lists)) <= {list, tuple, set, np.ndarray}:
        row = next(row for row, value in enumerate(lists) if not isinstance(value, list | tuple | set | np.ndarray))
        raise column.error(row, f"has the label {lists[row]!r:.60}; give each row a list of classes, perhaps empty")
    starts = np.cumsum(np.fromiter(itertools.chain([0], map(len, lists)), np.int64))

    def where(item: int) -> str:
        return column.where(int(starts.searchsorted(item, "right")) - 1)

    return Column.of(column.name, list(itertools.chain.from_iterable(lists)), where, column.classes), starts


def _items(cell: str, mark: str) -> list[str]:
    printed = _LIST.fullmatch(cell)
    text = cell[1:-1] if printed else cell
    parts = text.split(None if mark == " " else mark)
    return [name for part in parts if (name := part.strip(" \t\r\n,'\"" if printed else None))]


def mark_of_flags(cells: Collection[str]) -> str | None:
    """What separates the 0s and 1s, if each cell is a row of three or more."""
    first = next(iter(cells))
    for mark in _MARKS[:4]:
        if (count := len(_items(first, mark))) > 2:
            flag, between = r"[01](?:\.0*)?", rf" *{re.escape(mark)} *"
            if all_match(rf"[\[(]?{flag}(?:{between}{flag}){{{count - 1}}}[\])]?", cells):
                return mark
    return None


def refuse_objects(column: Column, cells: Collection[str]) -> None:
    """Labelling tools export a choice of several as JSON."""
    if cell := next(filter(re.compile(r"\[?\{\s*\"").match, cells), None):
        advice = (
            'in a tar, name its key, as in label="json.label"; else take the names out with pandas, for image_table'
        )
        raise column.error(list(column.values).index(cell), f"has the JSON {cell!r:.60} for its label; {advice}")


def refuse_joined_names(column: Column, cells: Collection[str], notes: Notes) -> None:
    """Each combination of names would become a class of its own."""
    examined = list(itertools.islice(cells, _EXAMINED))
    if all(cell.startswith("(") for cell in examined) and len({cell.count(",") for cell in examined}) == 1:
        return  # ranges, such as (4, 6)
    printed = all(map(_LIST.fullmatch, examined))
    for mark in _MARKS:
        items = {cell: _items(cell, mark) for cell in examined}
        if not (joined := [cell for cell in examined if len(items[cell]) > 1]):
            continue
        names = set(itertools.chain.from_iterable(items.values()))
        made_up = [cell for cell in joined if all(name in cells for name in items[cell])]
        varied = len(set(map(len, items.values()))) > 1
        # Words of ordinary names are mostly used once. Those of combinations come again and again.
        reused = sum(map(len, items.values())) >= (2 if mark == " " else 1.3) * len(names)
        sure = (
            printed
            or (mark in _MARKS[:4] and all_match(NUMBER, names))
            or (len(made_up) > 1 and 4 * len(made_up) > len(examined) and len(made_up) == len(joined))
        )
        if sure or 2 * len(made_up) > len(joined) or (reused and (varied or mark in ";|")):
            example = (made_up or joined)[0]
            found = f"has the label {example!r:.60}, which looks like several labels; pass multi_label={mark!r}"
            error = column.error(list(column.values).index(example), f"{found}, or if it is one class, classes=")
            if sure:
                raise error
            notes.warn(str(error))
            return
