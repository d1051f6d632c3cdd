"""The images' paths: a column, or a template such as "train/{id}.jpg" that is filled from columns."""

import itertools
import os
import re
import string
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gpuloader.sources import remote
from gpuloader.sources.base import spread
from gpuloader.sources.column import INTEGER, Column, all_match
from gpuloader.sources.extensions import EXTENSIONS, is_image_name
from gpuloader.sources.notes import Notes
from gpuloader.sources.tables.base import Table
from gpuloader.sources.texts import Texts

_TRIED_FILES, _TRIED_ENTRIES = 8, 200
_ENDINGS = ("", *EXTENSIONS, *map(str.upper, EXTENSIONS))


def template_names(image: str) -> list[str]:
    """The columns that it mentions; none if it is no template."""
    try:
        return [name for _, name, _, _ in string.Formatter().parse(image) if name is not None]
    except ValueError:
        return []


def fill_template(table: Table, template: str) -> tuple[Sequence[str], list[int]]:
    """The paths, and the columns that they are made of."""
    pattern, numbers, columns = "", [], []
    for text, name, spec, _ in string.Formatter().parse(template):
        pattern += text.replace("{", "{{").replace("}", "}}")
        if name is not None:
            if not re.fullmatch(r"(0?[<>]?\d{0,2}[ds]?)", spec or ""):
                raise ValueError(f"image={template!r} has the format {spec!r}; write {{id}}, or {{id:06d}} for zeros")
            numbers.append(table.find(name))
            column = table.column(numbers[-1])
            as_number = bool(re.fullmatch(r"0\d+|.*d", spec or ""))
            columns.append(_integers(column) if as_number else path_cells(column))
            pattern += f"{{:{spec}}}"
    if (
        len(columns) == 1
        and isinstance(columns[0], Texts)
        and (around := re.fullmatch(r"([^{}]*)\{:\}([^{}]*)", pattern))
    ):
        return columns[0].between(*around.groups()), numbers
    return list(map(pattern.format, *columns)), numbers


def path_cells(column: Column) -> Sequence[str]:
    values = column.values
    if isinstance(values, np.ndarray) and values.ndim == 1:
        return list(map(str, _integers(column)))
    if not column.is_text:
        raise column.error(0, f"has {values[0]!r:.60} in {column.name!r}, which is no path; pass another as image=")
    if "" in values:
        raise column.error(list(values).index(""), f"has no path in {column.name!r}; add one, or remove the row")
    return values  # type: ignore[return-value]


def _integers(column: Column) -> list[Any]:
    values = column.values
    if column.is_text and all_match(INTEGER, values):
        return list(map(int, re.sub(r"\.0*", "", "\0".join(values)).split("\0")))
    if isinstance(values, np.ndarray) and values.dtype.kind in "iu":
        return values.tolist()  # type: ignore[no-any-return]
    if isinstance(values, np.ndarray) and (np.abs(values) < 2**53).all() and not (values % 1).any():
        return values.astype(np.int64).tolist()  # type: ignore[no-any-return]
    row = next((row for row, value in enumerate(values) if not re.fullmatch(INTEGER, str(value))), 0)
    raise column.error(row, f"has {str(values[row])!r:.60} in {column.name!r}; a path needs an integer there")


def is_listed_file(folder: str, template: str | None, cell: str) -> bool:
    """Whether a cell names a local file, perhaps once it has an extension."""
    if template and len(template_names(template)) == 1:
        cell = re.sub(r"\{[^{}]*\}", lambda _: cell, template)
    path = os.path.join(folder, cell.replace("\\", "/"))
    return bool(cell) and any(os.path.isfile(path + ending) for ending in _ENDINGS)


def look_for_files(cells: Sequence[str], folder: str, template: str, notes: Notes) -> None:
    """If a few files from all over the list are all missing, the paths are wrong, and not the files."""
    tried = [cells[row] for row in spread(len(cells), _TRIED_FILES).tolist()]
    paths = [remote.absolute(cell, folder) for cell in tried]
    there = [remote.is_url(path) or os.path.isfile(path) for path in paths]
    if any(there):
        if not there[-1] and all(map(is_image_name, tried[:-1])) and not is_image_name(tried[-1]):
            notes.warn(f"its last row has the path {tried[-1]!r:.60}, and counts as a sample; remove it if it is none")
        return
    for below, ending in itertools.product(_places(folder), ("",) if is_image_name(tried[-1]) else _ENDINGS):
        if os.path.isfile(found := os.path.join(folder, below + tried[-1] + ending)):
            advice = f"but {found!r} does; pass image={below + template + ending!r}"
            if ending:
                raise ValueError(f"its paths lack an extension: {paths[-1]!r} does not exist, {advice}")
            notes.warn(f"its files, such as {paths[-1]!r}, do not exist, {advice}")
            return
    advice = "pass root= with the folder that they count from"
    if tried[-1].startswith("/"):
        advice = f"root= does not apply after a leading slash, so put the folder in image={'.' + template!r}"
    elif " " in tried[-1]:
        advice += ', or separator=" " if that is several columns'
    elif not is_image_name(tried[-1]):
        advice += f", or add the extension with image={template + '.jpg'!r}"
    notes.warn(f"its files, such as {paths[-1]!r}, do not exist; {advice}")


def _places(folder: str) -> Iterator[str]:
    yield ""
    if os.access(folder, os.R_OK):
        with os.scandir(folder) as entries:
            names = sorted(entry.name for entry in itertools.islice(entries, _TRIED_ENTRIES))
        yield from (f"{name}/" for name in names if os.path.isdir(os.path.join(folder, name)))
