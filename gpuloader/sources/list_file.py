"""A table from a text file with a row for each image."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from types import EllipsisType

import numpy as np
from numpy.typing import NDArray

from gpuloader.sources import remote
from gpuloader.sources.fields import Field, Packed, number_classes
from gpuloader.sources.files import file_table
from gpuloader.sources.list_rows import PATH_NAMES, Row, is_image_name, plain_name, split_rows
from gpuloader.sources.reader import MAX_FILE_BYTES
from gpuloader.sources.table import FileTable

_LABEL_NAMES = ("label", "labels", "class", "target", "category", "classname", "classid", "labelid", "labelname")
_NO_LABEL_NAMES = ("", "caption", "text", "description", "id", "index", "split", "url")
_INTEGER = re.compile(r"([-+]?\d{1,18})(\.0*)?")  # spreadsheets write 3.0
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?")
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,17})(\.\d+)?")  # an id such as 007 stays text


def list_listed(
    path: str, root: str | None, image: str | None, label: str | EllipsisType | None, fields: Sequence[str]
) -> FileTable:
    location = remote.absolute(path, os.getcwd())
    folder = os.path.dirname(location) if root is None else remote.absolute(root, os.getcwd())
    if not remote.is_url(folder) and root is not None and not os.path.isdir(folder):
        raise NotADirectoryError(f"image_list's root {root!r} is no folder; pass the one that the paths count from")
    try:
        names, rows = _header_and_rows(split_rows(_text(location)), folder, image)
        at = _path_column(names, rows[0]) if image is None else _column(names, image)
        further = {name: _column(names, name) for name in fields}
        if label is ...:
            labelled = _label_column(names, [at, *further.values()])
        else:
            labelled = None if label is None else _column(names, label)
        paths = [remote.absolute(cell.replace("\\", "/"), folder) for cell in _cells(rows, at, "path")]
        labels, classes = (None, None) if labelled is None else _labels(rows, _cells(rows, labelled, "label"))
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    values = {name: _field([row.cell(column) for row in rows]) for name, column in further.items()}
    return file_table(f"image_list({path!r})", paths, labels, classes, values)


def _text(location: str) -> str:
    if remote.is_url(location):
        data = remote.read_url(location, MAX_FILE_BYTES)
    elif not os.path.isfile(location):
        raise FileNotFoundError(f"image_list's path {location!r} is no file; pass the list, or use image_folder")
    else:
        with open(location, "rb") as file:
            data = None if os.path.getsize(location) > MAX_FILE_BYTES else file.read()
    if data is None:
        raise ValueError(f"the list is larger than the limit of {MAX_FILE_BYTES >> 30} GiB; use shards")
    if b"\0" in data:
        raise ValueError("it is no UTF-8 text, but perhaps UTF-16 or a workbook; save it as CSV in UTF-8")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is no UTF-8 text; save the list in UTF-8") from None


def _header_and_rows(rows: list[Row], folder: str, image: str | None) -> tuple[list[str], list[Row]]:
    """Without a header, the columns are named "1", "2" and so on."""
    known = {*PATH_NAMES, *_LABEL_NAMES, plain_name(image or "path")}

    def is_header(row: Row) -> bool:
        return not known.isdisjoint(map(plain_name, row.cells))

    first = next((place for place, row in enumerate(rows) if any(map(is_image_name, row.cells))), None)
    if first is None:
        first = next((place + 1 for place, row in enumerate(rows[:10]) if is_header(row)), 0)
    # A row above may be a file without an extension, and no title.
    while first and any(os.path.isfile(os.path.join(folder, cell)) for cell in rows[first - 1].cells):
        first -= 1
    above, rows = rows[:first], rows[first:]
    if not rows:
        raise ValueError("it lists no images; write a path, and then perhaps a label, on each line")
    width = Counter(len(row.cells) for row in rows).most_common(1)[0][0]
    header = next((row for row in reversed(above) if is_header(row) and len(row.cells) >= width), None)
    if not header and above and len(above[-1].cells) == width:
        header = above[-1]
    names = header.cells if header else [str(column + 1) for column in range(width)]
    if wide := next((row for row in rows if len(row.cells) > len(names)), None):
        raise ValueError(
            f"line {wide.line} has {len(wide.cells)} cells, but the list has {len(names)} columns; give all lines "
            "the same columns, and put quotes around a cell that holds the separator"
        )
    return names, rows


def _column(names: list[str], wanted: str) -> int:
    found = [column for column, name in enumerate(names) if plain_name(name) == plain_name(wanted)]
    if len(found) != 1:
        raise ValueError(f"it has {len(found) or 'no'} columns named {wanted!r}; its columns are {_listed(names)}")
    return found[0]


def _path_column(names: list[str], first: Row) -> int:
    images = [column for column, cell in enumerate(first.cells) if is_image_name(cell)]
    named = [column for column in images or range(len(names)) if plain_name(names[column]) in PATH_NAMES]
    if len(found := named or images or [0]) > 1:
        raise ValueError(f"{_listed([names[column] for column in found])} may each hold the paths; pass one as image=")
    return found[0]


def _label_column(names: list[str], taken: list[int]) -> int | None:
    others = {column: plain_name(name) for column, name in enumerate(names) if column not in taken}
    found = (
        [column for column, name in others.items() if name == "label"]
        or [column for column, name in others.items() if name in _LABEL_NAMES]
        or [column for column, name in others.items() if name not in _NO_LABEL_NAMES]
    )
    if len(found) > 1:
        listed = _listed([names[column] for column in found])
        raise ValueError(f"the columns {listed} may each hold the labels; pass one as label=, or label=None")
    return found[0] if found else None


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names))


def _cells(rows: list[Row], column: int, meaning: str) -> list[str]:
    cells = [row.cell(column) for row in rows]
    if "" in cells:
        row = rows[cells.index("")]
        raise ValueError(f"line {row.line} has no {meaning}, only {row.cells!r:.120}; add one, or remove the line")
    return cells


def _labels(rows: list[Row], cells: list[str]) -> tuple[NDArray[np.int64], tuple[str, ...] | None]:
    counts = Counter(cells)
    numbers = {cell: int(match[1]) for cell in counts if (match := _INTEGER.fullmatch(cell))}
    if len(numbers) == len(counts):
        return np.fromiter(map(numbers.__getitem__, cells), np.int64), None
    if 2 * sum(count for cell, count in counts.items() if _NUMBER.fullmatch(cell)) >= len(cells):
        odd = next(cell for cell in counts if cell not in numbers)
        line = rows[cells.index(odd)].line
        raise ValueError(f"line {line} has the label {odd!r}; write integers on all lines, or class names on all")
    spellings: dict[str, str] = {}
    for name in counts:
        if (other := spellings.setdefault(name.casefold(), name)) != name:
            line = rows[cells.index(name)].line
            raise ValueError(f"line {line} has the class {name!r}, and an earlier one {other!r}; spell them alike")
    return number_classes(cells)


def _field(cells: list[str]) -> Field:
    if not all(map(_PLAIN_NUMBER.fullmatch, cells)):
        return Packed.of(cells)
    return np.array(cells, np.float64 if any("." in cell for cell in cells) else np.int64)
