"""Gives class names their numbers."""

import difflib
import functools
import itertools
import re
import unicodedata
import weakref
from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.sources.column import quoted
from gpuloader.sources.notes import Notes
from gpuloader.sources.table import FileTable
from gpuloader.sources.texts import counted, mapped

Classes = tuple[str, ...]
Where = Callable[[int], str]

UNLABELLED = -1
# Accents are stored as one character or as two, and look the same.
composed = functools.partial(unicodedata.normalize, "NFC")

_IS_INTEGER = re.compile(r"-?\d{1,18}").fullmatch
_SHIFTED = "has the number"
_recent = deque[weakref.ref[FileTable]](maxlen=16)


def checked_classes(given: Any) -> Classes | None:
    if given is None:
        return None
    if isinstance(given, Mapping) and set(given.values()) == set(range(len(given))):  # torchvision's class_to_idx
        given = sorted(given, key=given.__getitem__)
    elif isinstance(given, Mapping) and set(given) == set(range(len(given))):  # Hugging Face's id2label
        given = [given[number] for number in range(len(given))]
    ordered = isinstance(given, Iterable) and not isinstance(given, str | bytes | Set | Mapping)
    names = list(given) if ordered else []
    if not names or not all(isinstance(name, str | int | np.integer) for name in names):
        raise TypeError(f"classes is {given!r:.80}; pass a list of the class names, in the order of their numbers")
    return tuple(map(str, names))


def found_classes(names: Iterable[str]) -> Classes:
    """Sorted, as class folders are. Two Unicode forms of a name are one class."""
    spelled: dict[str, str] = {}
    for name in dict.fromkeys(names):
        key = composed(name)
        spelled[key] = key if key in spelled else name
    return tuple(sorted(spelled.values()))


def number_names(names: Sequence[str], classes: Classes, where: Where) -> NDArray[np.int64]:
    places = dict(zip(map(composed, classes), itertools.count()))
    if len(places) < len(classes):
        name, count = Counter(map(composed, classes)).most_common(1)[0]
        raise ValueError(f"classes holds {name!r} {count} times; name each class once")
    numbers = {name: places.get(composed(name)) for name in counted(names)}
    if unknown := [name for name, number in numbers.items() if number is None]:
        close = difflib.get_close_matches(unknown[0], classes[:10_000], 1)
        raise ValueError(
            f"{where(names.index(unknown[0]))} has the class {unknown[0]!r:.80}, which is not among classes="
            f"[{quoted(classes, 6)}]; {f'did you mean {close[0]!r}? Correct it' if close else 'add it'}, or leave "
            f"its rows out{f'. Nor are {quoted(unknown[1:], 6)}' if unknown[1:] else ''}"
        )
    return mapped(names, numbers)


def renumber(labels: NDArray[np.int64], own: Classes | None, classes: Classes, where: Where) -> NDArray[np.int64]:
    """Numbers with names of their `own` follow those names. So do bare numbers if `classes` lists numbers."""
    present, first_rows, places = np.unique(labels, return_index=True, return_inverse=True)
    by_number = own is None and (
        all(map(_IS_INTEGER, classes)) or not set(classes).isdisjoint(map(str, present.tolist()))
    )
    if by_number:
        classes = tuple(str(int(name)) if _IS_INTEGER(name) else name for name in classes)
    real = (present != UNLABELLED) | (by_number and str(UNLABELLED) in classes)
    numbers, rows, named = present[real].tolist(), first_rows[real].tolist(), classes if own is None else own
    for number, row in zip(numbers, rows, strict=True):
        if not by_number and not 0 <= number < len(named):
            raise ValueError(
                f"{where(row)} has the label {number}, but its {len(named)} classes have the numbers 0 to "
                f"{len(named) - 1}; pass classes= with a name for every number from 0"
            )
    if not by_number and named == classes:  # names may repeat, as ImageNet's two cranes do
        return labels
    names = [str(number) if by_number else named[number] for number in numbers]
    present[real] = number_names(names, classes, lambda place: where(rows[place]))
    return present[places]


def warn_of_shift(notes: Notes, classes: Classes, others: Sequence[str], other: str) -> bool:
    """For two parts of one data set, which each number the classes that they happen to have."""
    theirs = dict(zip(map(composed, others), itertools.count()))
    ours = dict(zip(map(composed, classes), itertools.count()))
    shared = [name for name in ours if name in theirs]
    moved = next((name for name in shared if ours[name] != theirs[name]), None)
    fewer = min(len(ours), len(theirs))
    if moved is None or 2 * len(shared) < fewer or len(shared) == 1 < fewer:  # likely unrelated
        return False
    odd = sorted(ours.keys() ^ theirs.keys())
    advice = "pass both the same classes=, such as the training pipeline's .classes"
    if other.startswith("yolo("):  # which takes no classes=
        advice = "pass this one that pipeline's .classes as classes=, and add any that it lacks to its config's names"
    notes.warn(
        f"the class {moved!r} {_SHIFTED} {ours[moved]} here and {theirs[moved]} in {other}"
        f"{f', since only one of them has {quoted(odd, 6)}' if odd else ''}; if one model sees both, {advice}"
    )
    return True


def compare_with_recent(table: FileTable, given: bool) -> None:
    """With the sources that the program has opened before and still holds."""
    are_columns = isinstance(table.labels, np.ndarray) and table.labels.ndim > 1  # which the caller chose
    if not table.classes or are_columns:
        return
    if not given and not any(_SHIFTED in each for each in table.notes.warnings):
        for other in filter(None, [reference() for reference in list(_recent)]):
            if warn_of_shift(table.notes, table.classes, other.classes or (), other.description):
                break
    _recent.append(weakref.ref(table))


def class_names(feature: Any) -> Classes | None:
    """Of Hugging Face's ClassLabel, or of a list of them."""
    if isinstance(feature, list):
        return class_names(feature[0])
    if not isinstance(feature, Mapping):
        return None
    return tuple(feature["names"]) if feature.get("names") else class_names(feature.get("feature"))
