"""Turns the label column of all shards into labels and classes."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuloader.sources.fields import Field, number_classes, text_or_bytes
from gpuloader.sources.notes import Notes

_INTEGER = re.compile(r"\s*[-+]?\d{1,18}\s*")
_FRACTION = re.compile(r"\s*[-+]?(\d+\.\d*|\.\d+|\d+(?=e[-+]))(e[-+]?\d+)?\s*", re.IGNORECASE)
_CONTROL = re.compile("[\x00-\x08\x0e-\x1f]")
_AS_FIELD = "pass label=None, and its name in fields"
_NUMBERS = "integer", "fraction"


class Labelling(NamedTuple):
    labels: NDArray[Any]  # zero where there is a fault
    classes: tuple[str, ...] | None
    faults: dict[int, str]  # by place among the labels


def read_labels(
    name: str, columns: Sequence[Field], names: Sequence[Sequence[str]], untyped: bool, notes: Notes
) -> Labelling:
    """For each shard, `columns` has the values of its good records, and `names` the classes that it declares.

    Where all is stored as text (`untyped`), a word among numbers is damage. Elsewhere the writer chose text.
    """
    declared = [each for column, each in zip(columns, names, strict=True) if column.shape[0]]
    filled = [column for column in columns if column.shape[0]]
    arrays = [each for each in filled if isinstance(each, np.ndarray) and each.ndim == 1 and each.dtype.kind in "biu"]
    if len(arrays) == len(filled):
        found = Labelling(np.concatenate([each.astype(np.int64) for each in arrays]), None, {})
    else:
        values = [column[np.arange(column.shape[0])].tolist() for column in filled]
        if any(isinstance(each[0], str) and not _INTEGER.fullmatch(each[0]) for each in values):
            values = [[_named(value, own) for value in each] for each, own in zip(values, declared, strict=True)]
        found = _from_values(name, [value for each in values for value in each], untyped, notes)
    if found.classes or found.labels.dtype != np.int64 or not any(names):
        return found
    return _joined_by_name(found, [column.shape[0] for column in filled], declared, notes)


def _named(value: Any, names: Sequence[str]) -> Any:
    return names[value] if isinstance(value, int) and 0 <= value < len(names) else value


def _from_values(name: str, values: list[Any], untyped: bool, notes: Notes) -> Labelling:
    values = [text_or_bytes(value) if isinstance(value, bytes) else value for value in values]
    of_text = {text: _kind(text) for text in {value for value in values if isinstance(value, str)}}
    kinds = [of_text[value] if isinstance(value, str) else _kind(value) for value in values]
    _refuse_binary(name, values, kinds)
    chosen = _chosen_kind(name, values, kinds, untyped, notes)
    fitting = {"integer": ("integer",), "fraction": _NUMBERS, "name": (*_NUMBERS, "name")}.get(chosen, (chosen,))
    fits = np.array([kind in fitting or kind == chosen.replace("fractions", "integers") for kind in kinds])
    kept = [value for value, fit in zip(values, fits.tolist(), strict=True) if fit]
    numbers: NDArray[Any]
    if chosen == "name":
        numbers, classes = number_classes(list(map(str, kept)))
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
    return "fraction"


def _fault(value: Any, chosen: str, untyped: bool, others_fit: bool) -> str:
    if not others_fit:
        return f"its label is {value!r:.60}, not one number, class name or vector of fractions; {_AS_FIELD}"
    shown = value.encode(errors="surrogatepass") if untyped and isinstance(value, str) else value
    wanted = {"integer": "integer", "fraction": "number", "name": "class name"}.get(chosen, f"list of {chosen}")
    return f"its label is {shown!r:.60}, which is no {wanted} as the others are"


def _joined_by_name(found: Labelling, counts: list[int], names: Sequence[Sequence[str]], notes: Notes) -> Labelling:
    """Classes are numbered as they first appear, so the first shard keeps its numbers."""
    numbers: dict[tuple[str, int], int] = {}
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
            labels = found.labels[start : start + count]
            for at in np.flatnonzero(labels >= len(own)).tolist():
                found.faults[start + at] = f"its label is {labels[at]}, but its shard names only {len(own)} classes"
            named = (labels >= 0) & (labels < len(own))
            labels[named] = tables[own][labels[named]]
        found.labels[list(found.faults)] = 0
    return found._replace(classes=tuple(name for name, _ in numbers) or None)
