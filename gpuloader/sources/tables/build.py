"""A source from the columns of a list or table."""

import itertools
from collections.abc import Callable, Collection
from types import EllipsisType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuloader.sources.column import Column, all_match, quoted
from gpuloader.sources.dotted import inner_column
from gpuloader.sources.fields import Field, Labels, Packed
from gpuloader.sources.files import Joined, PackedPaths, locate
from gpuloader.sources.labels.classes import Classes
from gpuloader.sources.labels.reading import LabelOptions, describe, read_labels, read_vectors
from gpuloader.sources.notes import Notes
from gpuloader.sources.tables import roles
from gpuloader.sources.tables.base import SAMPLED_ROWS, Table
from gpuloader.sources.tables.paths import fill_template, look_for_files, path_cells, template_names
from gpuloader.sources.tables.text_table import TextTable
from gpuloader.sources.tables.values import parsed_field, typed_field
from gpuloader.sources.texts import Texts, holds

PATH = "path"  # a field that every source of files can give


class Wanted(NamedTuple):
    """The caller's arguments. None for the image, and an ellipsis for the label, leave the column to be found."""

    image: str | None = None
    label: str | tuple[str, ...] | EllipsisType | None = ...
    fields: tuple[str, ...] = ()
    labels: LabelOptions = LabelOptions()

    @property
    def names(self) -> list[str]:
        label = self.label if isinstance(self.label, tuple) else [self.label] if isinstance(self.label, str) else []
        return [*((template_names(self.image) or [self.image]) if self.image else ()), *label, *self.fields]


class Targets(NamedTuple):
    labels: Labels | None
    classes: Classes | None
    fields: dict[str, Field]  # without the path


def read_paths(
    table: Table, image: str | None, folder: str, is_file: Callable[[str], bool], notes: Notes
) -> tuple[PackedPaths, list[int]]:
    """The absolute paths, and the columns that they come from."""
    if image and template_names(image) and not table.matching(image):
        (cells, taken), template = fill_template(table, image), image
        notes.understood.append(f"images: the paths {template!r}")
    else:
        taken = [roles.path_column(table, is_file) if image is None else table.find(image, "; pass one as image=")]
        cells, template = path_cells(table.column(taken[0])), f"{{{table.names[taken[0]]}}}"
        notes.understood.append(f"images: the paths in the column {table.names[taken[0]]!r}")
    notes.understood[-1] += f", counted from {folder}"
    may_hold = not isinstance(cells, Texts) or holds(cells.buffer, b"\\")
    if may_hold and "\\" in "".join(cells):  # as Windows writes them
        cells = list(map(str.replace, cells, itertools.repeat("\\"), itertools.repeat("/")))
    paths = locate(cells, folder)
    look_for_files(cells, folder, template, notes)
    # In "train/{breed}/{id}.jpg", a column that names a folder may still be the label.
    return paths, taken[len(template_names(template.rpartition("/")[0])) :] or taken


def read_targets(
    table: Table, wanted: Wanted, taken: Collection[int], paths: Callable[[], Joined], notes: Notes
) -> Targets:
    further = {name: table.find_field(name) for name in wanted.fields if name != PATH or table.matching(name)}
    label, labels, classes = wanted.label, None, None
    options = wanted.labels._replace(are_distinct=lambda *names: _have_own_folders(paths(), names))

    def column_of(number: int) -> Column:
        column = table.column(number)
        if options.decimal is None and table.decimal == ",":
            _warn_of_thousands(column, notes)
        return column.with_decimal_points() if options.decimal == "," else column

    if isinstance(label, tuple):
        numbers = [table.find(name) for name in label]
        labels, classes = read_vectors(list(map(column_of, numbers)), options)
    elif label is ...:
        found = roles.label_column(table, [*taken, *(number for number, _ in further.values())], notes)
        numbers = [] if found is None else [found]
    else:
        numbers = [] if label is None else [table.find(label, "; pass one as label=, or label=None")]
    if numbers and labels is None:
        labels, classes = read_labels(column_of(numbers[0]), options, notes)
    if label is ... and not table.has_names and isinstance(labels, np.ndarray) and _numbers_rows(labels):
        notes.warn(f"its labels count up like row numbers; pass label={table.names[numbers[0]]!r} or label=None")
    if labels is None and (options.classes or options.multi_label) and label is not None:
        raise ValueError(f"no column holds labels for classes= or multi_label=; pass one of {quoted(table.names)}")
    if labels is None:
        notes.understood.append("labels: none")
    else:
        columns = f"column{'s' * (len(numbers) > 1)} {quoted(table.names[number] for number in numbers)}"
        notes.understood.append(f"labels: the {columns}; {describe(labels, classes)}")
    fields: dict[str, Any] = {}
    for name, (number, key) in further.items():
        if cells := table.cells(number, key):
            fields[name] = cells
        elif key:
            fields[name] = typed_field(inner_column(table.column(number), key))
        elif isinstance(table, TextTable):
            fields[name] = parsed_field(column_of(number), options.decimal, table.decimal, notes)
        else:
            fields[name] = typed_field(column_of(number))
    if PATH in wanted.fields and PATH not in further:
        fields[PATH] = Packed.of_text(paths().split("\0")[1:])
    return Targets(labels, classes, fields)


def _warn_of_thousands(column: Column, notes: Notes) -> None:
    """In a file from where a comma starts the fraction."""
    grouped = r"[-+]?[1-9]\d{0,2}(?:\.\d{3})+"
    first = column.values[:SAMPLED_ROWS]
    if all_match(rf"{grouped}|[-+]?\d{{0,3}}", first) and (cell := next((each for each in first if "." in each), None)):
        advice = 'pass decimal="," if its point marks thousands, and otherwise decimal="."'
        notes.warn(f"{cell!r} in the column {column.name!r} is read with a decimal point; {advice}")


def _numbers_rows(labels: NDArray[Any]) -> bool:
    return (
        labels.ndim == 1
        and len(labels) > 20
        and labels[-1] - labels[0] == len(labels) - 1
        and bool((np.diff(labels) == 1).all())
    )


def _have_own_folders(paths: Joined, names: Collection[str]) -> bool:
    return all(f"/{name}/" in paths for name in names)
