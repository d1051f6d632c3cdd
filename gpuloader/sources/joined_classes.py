"""Which number each class gets when data sets are joined."""

import logging
import unicodedata
from collections.abc import Mapping, Sequence

import numpy as np

from gpuloader.core.columns import Positions
from gpuloader.core.ragged import Ragged
from gpuloader.sources.joined_targets import OBJECT_LABELS
from gpuloader.sources.table import FileTable

Classes = tuple[str, ...]
Categories = Mapping[int, str]  # names by their numbers, which rise but may have gaps


def _key(name: str) -> str:
    """macOS spells accents in folder names otherwise than most lists do."""
    return unicodedata.normalize("NFC", name)


def joined_classes(lists: Sequence[Classes]) -> Classes | None:
    """The first list that has all the names, or else all of them sorted as class folders are."""
    if not lists:
        return None
    names = {_key(name): name for classes in reversed(lists) for name in classes}
    spellings: dict[str, str] = {}
    for key in names:
        other = spellings.setdefault(key.strip().casefold(), key)
        if other != key and not any({key, other} <= set(map(_key, classes)) for classes in lists):
            logging.getLogger("gpuloader").warning(
                f"gpuloader: concat keeps {key!r} and {other!r} as two classes; if they are one, spell them alike"
            )
    complete = (classes for classes in lists if len(set(map(_key, classes))) == len(names))
    return next(complete, None) or tuple(sorted(names.values()))


def new_numbers(own: Classes | None, classes: Classes | None) -> Positions | None:
    """For each of a table's `own` classes. None if they stay."""
    if not (classes and own) or tuple(own) == tuple(classes):
        return None
    for names in own, classes:
        if len(set(keys := list(map(_key, names)))) < len(keys):
            twice = next(key for key in keys if keys.count(key) > 1)
            raise ValueError(
                f"concat joins classes by name, but two classes are named {twice!r}; give every class a name of its "
                "own, or every source the same list of names"
            )
    numbers = {_key(name): number for number, name in enumerate(classes)}
    return np.array([numbers[_key(name)] for name in own], np.int64)


def joined_object_labels(inputs: Sequence[tuple[FileTable, Positions]]) -> tuple[Ragged, Categories]:
    """The objects' labels in these rows, and the name of each number. The rules are those for images' labels."""
    tables = [table for table, _ in inputs]
    owns = list(map(_categories, tables))
    if any(owns) and not all(owns):
        named, bare = (next(table for table in tables if bool(_categories(table)) == has) for has in (True, False))
        raise ValueError(
            f"concat joins classes by name, but {named.description} has names and {bare.description} has only "
            "numbers; give its classes names"
        )
    lists = [tuple(own.values()) for own in owns if own]
    names = joined_classes(lists) or ()
    joined = owns[lists.index(names)] if names in lists else _numbered(names, owns)
    parts = [_renumbered(*each, own, joined) for each, own in zip(inputs, owns, strict=True)]
    labels = Ragged.concatenate(parts)
    if 0 in labels.values and not any(0 in table.fields[OBJECT_LABELS][rows].values for table, rows in inputs):  # type: ignore[union-attr]
        logging.getLogger("gpuloader").warning(
            f"gpuloader: concat gives {joined[0]!r} the label 0, which no object had, and which torchvision's models "
            "take for the background; add 1 to the labels, or give all data sets the same classes"
        )
    return labels, joined


def _numbered(names: Classes, owns: Sequence[Categories]) -> Categories:
    """torchvision takes 0 for the background, so it stays free, or the background's, where all keep it so."""
    zeros = {own[0] for own in owns if 0 in own}
    if len(zeros) == 1 and (zero := min(zeros)).lower().strip("_") in ("background", "bg"):
        return dict(enumerate([zero, *(name for name in names if name != zero)]))
    return dict(enumerate(names, 0 if zeros else 1))


def _categories(table: FileTable) -> Categories:
    """COCO's ids may be too large to count in `classes`."""
    return getattr(table, "categories", None) or {n: name for n, name in enumerate(table.classes or ()) if name}


def _renumbered(table: FileTable, rows: Positions, own: Categories, joined: Categories) -> Ragged:
    labels: Ragged = table.fields[OBJECT_LABELS][rows]  # type: ignore[assignment]
    if own == joined:
        return labels
    places = new_numbers(tuple(own.values()), tuple(joined.values()))
    old, new = np.array(list(own)), np.array(list(joined))[slice(None) if places is None else places]
    if len(unnamed := labels.values[~np.isin(labels.values, old)]):
        raise ValueError(
            f"concat joins classes by name, but {table.description} has the label {unnamed[0]}, which has no name; "
            "name all its classes"
        )
    return Ragged(new[np.searchsorted(old, labels.values)], labels.starts)
