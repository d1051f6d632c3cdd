"""Says what a column of labels holds: class numbers, class names, fractions or several classes a row."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuloader.sources.column import COMMA_NUMBER, INTEGER, NUMBER, Column, all_match, floats, quoted
from gpuloader.sources.fields import Labels, MultiHot
from gpuloader.sources.labels import several, spelling
from gpuloader.sources.labels.classes import Classes, found_classes, number_names, renumber
from gpuloader.sources.notes import Notes
from gpuloader.sources.texts import Texts, counted, mapped

MAX_CLASSES = 1 << 20  # of a multi-hot vector
_FIRST_ROWS = 100
_FILL = "write a number, or fill such cells with pandas' fillna and use image_table"
_TRUTHS = {"true": "1", "false": "0"}

Labelled = tuple[Labels, Classes | None]


class LabelOptions(NamedTuple):
    classes: Classes | None = None
    multi_label: str | bool = False
    decimal: str | None = None
    # Whether two names that are spelled nearly alike are shown to be two classes. Without it, they get a warning.
    are_distinct: Callable[[str, str], bool] | None = None


def read_labels(column: Column, options: LabelOptions, notes: Notes) -> Labelled:
    labels, classes = _read(column, options, notes)
    if (
        classes
        and len(classes) == 2
        and labels.dtype == np.int64
        and isinstance(labels, np.ndarray)
        and labels.all()
        and labels.min() < 0 < labels.max()
    ):
        notes.warn(f"its labels are -1 and 1, and -1 marks no class; if it means {classes[0]!r}, pass classes=[-1, 1]")
    return labels, classes


def _read(column: Column, options: LabelOptions, notes: Notes) -> Labelled:
    values = column.values
    if options.multi_label:
        return _multi_hot(column, options, notes)
    if column.is_text:
        return _from_text(column, options, notes)
    if isinstance(values, np.ndarray) and values.ndim == 1:
        return _from_numbers(column, values, options.classes)
    try:
        array = np.array(values)
    except ValueError:  # lists of different lengths
        array = np.empty(0)
    if not column.classes and array.ndim > 1 and array.size and array.dtype.kind in "biuf":
        if array.dtype.kind == "f" or (array.shape[1:] != (1,) and np.isin(array, (0, 1)).all()):
            return _vectors(column, array, options.classes)
        if array.shape[1:] == (1,) and not options.classes:
            return _from_numbers(column, array[:, 0], None)
    if (row := next((row for row, value in enumerate(values) if isinstance(value, bytes | dict)), None)) is not None:
        raise column.error(row, f"has the label {values[row]!r:.60}; store a number, a class name or a list of these")
    items, _ = several.split_cells(column, True)
    if not (items.is_text or column.classes):
        raise ValueError(
            f"the column {column.name!r} holds lists of integers, such as {values[0]!r:.60}; pass multi_label=True if "
            "they are the numbers of several classes, or store floats if they are a vector"
        )
    return _multi_hot(column, options._replace(multi_label=True), notes)


def read_vectors(columns: Sequence[Column], options: LabelOptions) -> Labelled:
    """One number from each column. Their names are the classes."""
    names = tuple(column.name for column in columns)
    if options.multi_label or options.classes not in (None, names):
        raise ValueError("label is a list of columns, which are the classes in order; drop classes= and multi_label=")
    vectors = np.empty((len(columns[0].values), len(columns)), np.float32)
    for place, column in enumerate(columns):
        values = column.values
        if isinstance(values, Texts) and (plain := values.fractions()) is not None:
            values = plain
        elif column.is_text:
            cells: Any = values
            if not all_match(NUMBER, cells):
                cells = list(map(_TRUTHS.get, map(str.lower, cells), cells))
            if not all_match(NUMBER, cells):
                row = next(row for row, cell in enumerate(cells) if not re.fullmatch(NUMBER, cell))
                advice = 'pass decimal=","' if re.fullmatch(COMMA_NUMBER, cells[row]) else _FILL
                raise column.error(row, f"has {values[row]!r:.60} in the label's column {column.name!r}; {advice}")
            values = floats(cells)
        elif not isinstance(values, np.ndarray) or values.ndim != 1:
            raise column.error(0, f"has {values[0]!r:.60} in the label's column {column.name!r}; give it one number")
        vectors[:, place] = _finite(column, values)
    return vectors, names


def describe(labels: Labels, classes: Classes | None) -> str:
    if isinstance(labels, MultiHot):
        return f"several classes a row, as a float32 vector of {labels.width:,}"
    if labels.dtype.kind == "f":
        return "a float32 number" if labels.ndim == 1 else f"a float32 vector of {labels.shape[1]:,}"
    return "class names" if classes else "class numbers"


def _from_numbers(column: Column, values: NDArray[Any], classes: Classes | None) -> Labelled:
    if values.dtype.kind == "f":
        fractions = _finite(column, values)
        if not (classes or column.classes):
            return fractions, None
        if len(rows := np.flatnonzero(values % 1)):
            raise column.error(rows[0], f"has the label {values[rows[0]]}, which is no class; drop classes=")
    labels = values.astype(np.int64)
    return (renumber(labels, column.classes, classes, column.where), classes) if classes else (labels, column.classes)


def _finite(column: Column, values: NDArray[Any]) -> NDArray[np.float32]:
    with np.errstate(over="ignore"):
        result = values.astype(np.float32)
    if len(wrong := np.argwhere(~np.isfinite(result))):
        found = f"has no label in {column.name!r}, only {values[tuple(wrong[0])]}"
        raise column.error(wrong[0, 0], f"{found}; give it one, or remove the row")
    return result


def _vectors(column: Column, array: NDArray[Any], classes: Classes | None) -> Labelled:
    if classes and array.shape[1:] != (len(classes),):
        raise ValueError(f"classes has {len(classes)} names for labels of shape {array.shape[1:]}; name each place")
    return _finite(column, array), classes


def _from_text(column: Column, options: LabelOptions, notes: Notes) -> Labelled:
    cells: Any = column.values
    classes = options.classes or column.classes
    if "" in cells:
        raise column.error(cells.index(""), f"has no label in {column.name!r}; add one, or remove the row")
    # Fractions are too many to count.
    may_be_fractions = isinstance(cells, Texts) and not (classes or all_match(INTEGER, cells[:_FIRST_ROWS]))
    if may_be_fractions and (values := cells.fractions()) is not None:
        return _from_fractions(column, values, notes)
    counts = counted(cells)
    if classes and (counts.keys() <= set(classes) or not (all_match(INTEGER, counts) or several.mark_of_flags(counts))):
        return number_names(cells, classes, column.where), classes
    if all_match(INTEGER, counts):
        numbers = {cell: int(cell.partition(".")[0]) for cell in counts}
        return _from_numbers(column, mapped(cells, numbers), classes)
    if all_match(NUMBER, counts):
        return _from_fractions(column, floats(cells), notes)
    if mark := several.mark_of_flags(counts):
        return _multi_hot(column, options._replace(multi_label=mark), notes)
    if all_match(COMMA_NUMBER, counts) and any("," in cell for cell in counts):
        raise column.error(
            row := cells.index(next(cell for cell in counts if "," in cell)),
            f'has the label {cells[row]!r}; pass decimal="," if that is a fraction, or multi_label="," if it is '
            "several labels",
        )
    if odd := _word_among_numbers(counts):
        several.refuse_joined_names(column, counts, notes)
        raise column.error(
            cells.index(odd),
            f"has the label {odd!r:.60}, but most are numbers; write numbers in all rows, or if all are class names, "
            "list them in classes=",
        )
    return read_names(column, options, notes)


def read_names(column: Column, options: LabelOptions, notes: Notes) -> Labelled:
    """For text that is no column of numbers."""
    cells: Any = column.values
    if options.classes:
        return number_names(cells, options.classes, column.where), options.classes
    counts = counted(cells)
    several.refuse_objects(column, counts)
    several.refuse_joined_names(column, counts, notes)
    classes = found_classes(counts)
    for pair in spelling.twins(classes):
        if options.are_distinct and options.are_distinct(*pair):
            continue
        rows = {name: cells.index(name) if name in counts else 0 for name in pair}
        usual, odd = sorted(pair, key=lambda name: (-counts[name], rows[name]))
        other = f"{'an earlier' if rows[usual] < rows[odd] else 'a later'} one {usual!r}"
        error = column.error(rows[odd], f"has the class {odd!r}, and {other}; {spelling.ADVICE}")
        if options.are_distinct:
            raise error
        notes.warn(str(error))
        break
    spelling.warn_of_strays(counts, notes)
    return number_names(cells, classes, column.where), classes


def _from_fractions(column: Column, values: NDArray[np.float64], notes: Notes) -> Labelled:
    labels, rows = _finite(column, values), np.flatnonzero(values != np.rint(values))
    if not len(rows) and np.abs(values).max() < 2**53:  # numpy.savetxt writes 3.000e+00
        return values.astype(np.int64), None
    if 0 < 20 * len(rows) <= len(values):
        notes.warn(
            f"{column.where(int(rows[0]))} has the label {column.values[rows[0]]!r} among integers, so all labels are "
            f"float32 and no classes; correct it, or if that is meant, pass label=[{column.name!r}]"
        )
    return labels, None


def _word_among_numbers(counts: Counter[str]) -> str | None:
    numbers = set(filter(re.compile(f"{NUMBER}|{COMMA_NUMBER}").fullmatch, counts))
    if 2 * sum(map(counts.__getitem__, numbers)) < counts.total():
        return None
    return next(cell for cell in counts if not re.fullmatch(NUMBER, cell))


def _multi_hot(column: Column, options: LabelOptions, notes: Notes) -> Labelled:
    items, starts = several.split_cells(column, options.multi_label)
    if not len(items.values) and not (options.classes or column.classes):
        raise ValueError(f"no row has a class in the column {column.name!r}; pass classes=, or label=None")
    single = options._replace(multi_label=False)
    if not len(items.values):
        numbers, classes = np.empty(0, np.int64), options.classes or column.classes
    elif _are_flags(items, lengths := np.diff(starts), options.classes):
        flags = np.array(items.values, np.float32).reshape(-1, lengths[0])
        return _vectors(column, flags, options.classes)
    else:
        if isinstance(items.values, np.ndarray) and not (items.values % 1).any():
            items = items.with_values(items.values.astype(np.int64))
        numbers, classes = read_labels(items, single, notes)  # type: ignore[assignment]
    if numbers.dtype.kind == "f" or (numbers < 0).any() or (numbers >= MAX_CLASSES).any():
        item = int(np.argmax((numbers % 1 != 0) | (numbers < 0) | (numbers >= MAX_CLASSES)))
        raise items.error(
            item,
            f"has {quoted([items.values[item]])} among its labels; multi_label takes class names, or numbers from 0 "
            f"to {MAX_CLASSES - 1:,}. List other numbers in classes=",
        )
    if not classes:
        notes.warn(
            f"the labels are vectors of {numbers.max() + 1}, since the highest class number is {numbers.max()}; pass "
            "classes=range(N), so that every part of the data set gets the same length"
        )
    return MultiHot(numbers, starts, len(classes) if classes else int(numbers.max()) + 1), classes


def _are_flags(items: Column, lengths: NDArray[np.int64], classes: Classes | None) -> bool:
    """As class numbers, rows of equally many 0s and 1s would be all alike, or name a class twice."""
    if items.classes or lengths.min() != lengths.max() or lengths[0] < 2:
        return False
    if lengths[0] == 2 and (
        (classes and len(classes) != 2) or list(map(str, items.values)) == ["0", "1"] * len(lengths)
    ):
        return False  # both classes in every row
    return (
        all_match(r"[01](?:\.0*)?", set(items.values)) if items.is_text else bool(np.isin(items.values, (0, 1)).all())
    )
