"""The label column of all shards. Unlike in a list, a label that does not fit makes only its record bad."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuloader.sources.column import Column
from gpuloader.sources.fields import Field, Labels, text_or_bytes
from gpuloader.sources.labels import reading
from gpuloader.sources.labels.reading import LabelOptions
from gpuloader.sources.notes import Notes

_INTEGER = re.compile(r"\s*[-+]?\d{1,18}\s*")
_FRACTION = re.compile(r"\s*[-+]?(\d+\.\d*|\.\d+|\d+(?=e[-+]))(e[-+]?\d+)?\s*", re.IGNORECASE)
_CONTROL = re.compile("[\x00-\x08\x0e-\x1f]")
_AS_FIELD = "pass label=None, and its name in fields"
_NUMBERS = "integer", "fraction"


class Labelling(NamedTuple):
    labels: Labels  # zero where there is a fault
    classes: tuple[str, ...] | None
    faults: dict[int, str]  # by place among the labels


class StoredLabels(NamedTuple):
    name: str
    columns: Sequence[Field]  # for each shard, the values of its good records
    names: Sequence[Sequence[str]]  # for each shard, the classes that it declares
    untyped: bool  # numbers are stored as text too, so a word among them is damage and not the writer's choice
    where: Callable[[int], str]


def read_labels(stored: StoredLabels, options: LabelOptions, notes: Notes) -> Labelling:
    """Class numbers are left for the caller to match with `options.classes`."""
    columns, names = stored.columns, stored.names
    declared = [each for column, each in zip(columns, names, strict=True) if column.shape[0]]
    filled = [column for column in columns if column.shape[0]]
    arrays = [each for each in filled if isinstance(each, np.ndarray) and each.ndim == 1 and each.dtype.kind in "biu"]
    if len(arrays) == len(filled) and not options.multi_label:
        found = Labelling(np.concatenate([each.astype(np.int64) for each in arrays]), None, {})
    else:
        values = [column[np.arange(column.shape[0])].tolist() for column in filled]
        if options.multi_label or any(_lists_names(each, own) for each, own in zip(values, declared, strict=True)):
            return _several(stored, values, declared, options, notes)
        if all(isinstance(each, np.ndarray) for each in filled) and _are_flags(filled):
            return Labelling(np.concatenate(filled, dtype=np.float32), None, {})  # type: ignore[arg-type]
        if any(isinstance(each[0], str) and not _INTEGER.fullmatch(each[0]) for each in values):
            values = [[_named(value, own) for value in each] for each, own in zip(values, declared, strict=True)]
        found = _from_values(stored, [value for each in values for value in each], options, notes)
    if found.classes or found.labels.dtype != np.int64 or not any(names):
        return found
    return _joined_by_name(found, [column.shape[0] for column in filled], declared, notes)


def _are_flags(columns: list[Any]) -> bool:
    shapes = {each.shape[1:] for each in columns}
    return len(shapes) == 1 and shapes.pop() not in ((), (1,)) and all(np.isin(each, (0, 1)).all() for each in columns)


def _lists_names(values: list[Any], names: Sequence[str]) -> bool:
    items = next((value for value in values if isinstance(value, list) and value), None)
    return items is not None and (isinstance(items[0], str) or (bool(names) and isinstance(items[0], int)))


def _several(
    stored: StoredLabels, values: list[list[Any]], declared: list[Sequence[str]], options: LabelOptions, notes: Notes
) -> Labelling:
    classes = tuple(dict.fromkeys(name for own in declared for name in own))
    cells = [
        [_named(item, own) for item in value] if isinstance(value, list) else value
        for each, own in zip(values, declared, strict=True)
        for value in each
    ]
    if any(isinstance(cell, list) for cell in cells):  # a tf.Example's list of one comes as its item
        cells = [cell if isinstance(cell, list) else [cell] for cell in cells]
    column = Column.of(stored.name, cells, stored.where, classes or None)
    return Labelling(*reading.read_labels(column, options._replace(multi_label=options.multi_label or True), notes), {})


def _named(value: Any, names: Sequence[str]) -> Any:
    return names[value] if isinstance(value, int) and 0 <= value < len(names) else value


def _from_values(stored: StoredLabels, values: list[Any], options: LabelOptions, notes: Notes) -> Labelling:
    name, untyped = stored.name, stored.untyped
    values = [text_or_bytes(value) if isinstance(value, bytes) else value for value in values]
    of_text = {text: _kind(text) for text in {value for value in values if isinstance(value, str)}}
    kinds = [of_text[value] if isinstance(value, str) else _kind(value) for value in values]
    _refuse_binary(name, values, kinds)
    given = any(kind != "integer" and text.strip() in (options.classes or ()) for text, kind in of_text.items())
    chosen = "name" if given else _chosen_kind(name, values, kinds, untyped, notes)
    fitting = {"integer": ("integer",), "fraction": _NUMBERS, "name": (*_NUMBERS, "name")}.get(chosen, (chosen,))
    fits = np.array([kind in fitting or kind == chosen.replace("fractions", "integers") for kind in kinds])
    kept = [value for value, fit in zip(values, fits.tolist(), strict=True) if fit]
    numbers: Any
    if chosen == "name":
        places = np.flatnonzero(fits)
        column = Column(name, list(map(str, kept)), lambda at: stored.where(int(places[at])), is_text=True)
        numbers, classes = reading.read_names(column, options, notes)
    elif chosen == "integer":
        numbers, classes = np.array(list(map(int, kept)), np.int64), None
    else:
        numbers, classes = np.array(list(map(float, kept)) if chosen == "fraction" else kept, np.float32), None
    labels = np.zeros((len(values), *numbers.shape[1:]), numbers.dtype)
    labels[fits] = numbers
    faults = {at: _fault(values[at], chosen, untyped, bool(kept)) for at in np.flatnonzero(~fits).tolist()}
    return Labelling(labels, classes, faults)


def _kind(value: Any) -> str:
    if isinstance(value, str):
        if _CONTROL.search(value):
            return "binary"
        number = "integer" if _INTEGER.fullmatch(value) else "fraction" if _FRACTION.fullmatch(value) else ""
        return number or ("name" if value.strip() else "")
    if isinstance(value, int):
        return "integer" if abs(value) < 2**63 else ""
    if isinstance(value, float):
        return "fraction" if math.isfinite(value) else ""
    if isinstance(value, list) and value and all(not isinstance(each, str) for each in value):
        inner = set(map(_kind, value))
        return f"{len(value)} {'fractions' if 'fraction' in inner else 'integers'}" if inner <= {*_NUMBERS} else ""
    return "binary" if isinstance(value, bytes) else ""


def _refuse_binary(name: str, values: list[Any], kinds: list[str]) -> None:
    """Neither their width nor their byte order is known, and some of them look like text."""
    if "binary" not in kinds:
        return
    raw = [each.encode(errors="surrogatepass") if isinstance(each, str) else each for each in values]
    widths = {len(each) if isinstance(each, bytes) else 0 for each in raw}
    if 2 * kinds.count("binary") > len(kinds) or widths in ({2}, {4}, {8}) or (widths == {1} and "name" in kinds):
        raise ValueError(
            f"the label {name!r} holds binary bytes such as {raw[kinds.index('binary')]!r:.60}, not numbers or class "
            f"names; {_AS_FIELD}, and make the label in a function, as with int.from_bytes(value, 'little')"
        )


def _chosen_kind(name: str, values: list[Any], kinds: list[str], untyped: bool, notes: Notes) -> str:
    counts = Counter(kinds)
    integers, fractions, words = counts["integer"], counts["fraction"], counts["name"]
    vectors = {
        kind: count + counts[kind.replace("fractions", "integers")]
        for kind, count in counts.items()
        if kind.endswith("fractions")
    }
    lists = sum(isinstance(value, list) for value in values)
    if 2 * lists > len(values):
        # Lists of integers may be classes or a vector, and those of many lengths are no vector.
        return next((kind for kind, count in vectors.items() if 2 * count > lists), "integer")
    if words and not (untyped and integers + fractions >= words):
        if integers + fractions > words or (untyped and integers + fractions):
            notes.warn(
                f"the label {name!r} holds numbers and words such as {values[kinds.index('name')]!r:.60}, so all are "
                f"taken as class names and numbered anew; if they are not, mend the words, or {_AS_FIELD}"
            )
        return "name"
    texts = {value for value, kind in zip(values, kinds, strict=True) if kind == "fraction" and isinstance(value, str)}
    if not fractions or (untyped and texts and integers > 3 and fractions <= max(integers // 100, 1)):
        return "integer"
    if texts and not untyped:
        if len(set(map(float, texts))) < len(texts):  # 1.1 and 1.10
            return "name"
        notes.warn(f"the label {name!r} is text such as {min(texts)!r}, and is read as fractions; or {_AS_FIELD}")
    elif texts and integers > fractions:
        notes.warn(f"the label {name!r} has {min(texts)!r} among integers, so all are float32; mend it if not meant")
    return "fraction"


def _fault(value: Any, chosen: str, untyped: bool, others_fit: bool) -> str:
    if not others_fit:
        advice = f"pass multi_label=True if it lists classes, or {_AS_FIELD}"
        return f"its label is {value!r:.60}, not one number, class name or vector of fractions; {advice}"
    shown = value.encode(errors="surrogatepass") if untyped and isinstance(value, str) else value
    wanted = {"integer": "integer", "fraction": "number", "name": "class name"}.get(chosen, f"list of {chosen}")
    advice = "; for several classes, pass multi_label=True" if isinstance(value, list) else ""
    advice = "; if all are names, pass classes=" if _kind(value) == "name" else advice
    return f"its label is {shown!r:.60}, which is no {wanted} as the others are{advice}"


def _joined_by_name(found: Labelling, counts: list[int], names: Sequence[Sequence[str]], notes: Notes) -> Labelling:
    """Classes are numbered as they first appear, so the first shard keeps its numbers."""
    numbers: dict[tuple[str, int], int] = {}
    joined: Any = found.labels
    tables = {}
    for own in dict.fromkeys(map(tuple, names)):
        seen = Counter[str]()  # ImageNet has two classes named crane
        tables[own] = table = np.zeros(len(own), np.int64)
        for at, name in enumerate(own):
            seen[name] += 1
            table[at] = numbers.setdefault((name, seen[name]), len(numbers))
    if () in tables and len(tables) > 2:
        raise ValueError("the shards have different class names, and some have none; load those apart from the others")
    if () in tables and numbers:
        notes.warn("some shards have no class names, so their labels are taken to follow the names of the others")
    elif len(tables) > 1:
        notes.understood.append("classes: the shards have different names, which are joined by name")
        for start, count, own in zip(np.cumsum([0, *counts]).tolist(), counts, map(tuple, names), strict=False):
            labels = joined[start : start + count]
            for at in np.flatnonzero(labels >= len(own)).tolist():
                found.faults[start + at] = f"its label is {labels[at]}, but its shard names only {len(own)} classes"
            named = (labels >= 0) & (labels < len(own))
            labels[named] = tables[own][labels[named]]
        joined[list(found.faults)] = 0
    return found._replace(classes=tuple(name for name, _ in numbers) or None)
