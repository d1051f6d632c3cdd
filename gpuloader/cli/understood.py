"""What a source made of a data set, before any image is read."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from gpuloader.core.columns import Positions
from gpuloader.core.ragged import Ragged
from gpuloader.sources.annotations.table import AnnotatedTable
from gpuloader.sources.fields import MultiHot
from gpuloader.sources.table import FileTable

_CLASSES_ON_A_LINE = 20


def understood(table: FileTable) -> Iterator[str]:
    notes = table.notes
    yield f"{table.description}: {table.length:,} samples"
    yield from notes.understood
    yield from label_summary(table, np.flatnonzero(~table.is_bad(np.arange(table.length))), every=True)
    yield f"left out: {sum(map(len, notes.left_out.values())) or 'nothing'}"
    for reason, names in notes.left_out.items():
        yield from (f"  {name}: {reason}" for name in names)
    yield from (f"warning: {message}" for message in notes.warnings)


def label_summary(table: FileTable, rows: Positions, every: bool = False) -> Iterator[str]:
    """With `every`, also each class that the first line has no room for."""
    labels, names = table.labels, dict(enumerate(table.classes or ()))
    if labels is None and isinstance(table, AnnotatedTable) and "labels" in table.fields:
        yield from _object_summary(table.fields["labels"][rows], names, every)
        return
    if labels is None:
        yield "classes: none, since there are no labels"
        return
    if isinstance(labels, MultiHot):
        owners = np.repeat(np.arange(table.length), np.diff(labels.starts))
        pairs = np.unique((owners * labels.width + labels.numbers)[np.isin(owners, rows)])
        counts = dict(enumerate(np.bincount(pairs % labels.width, minlength=labels.width).tolist()))
    elif labels.dtype.kind != "f":
        counts = dict.fromkeys(names, 0) | Counter(labels[rows].tolist())
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all():
        counts = dict(enumerate(np.count_nonzero(labels[rows], axis=0).tolist()))
    else:
        values = labels[rows]
        yield f"classes: none; the labels run from {values.min():.6g} to {values.max():.6g}, mean {values.mean():.6g}"
        return
    yield from _class_lines(counts, names, every)


def _object_summary(labels: Ragged, names: dict[int, str], every: bool) -> Iterator[str]:
    each = np.diff(labels.starts)
    most, empty = each.max(initial=0), np.count_nonzero(each == 0)
    yield f"objects: {each.sum():,}, at most {most:,} in an image; {empty:,} images have none"
    names = {label: name for label, name in names.items() if name}  # category ids may have gaps
    if counts := dict.fromkeys(names, 0) | Counter(labels.values.tolist()):
        yield from _class_lines(counts, names, every)


def _class_lines(counts: dict[int, int], names: dict[int, str], every: bool) -> Iterator[str]:
    listed = [f"{names.get(label, label)} {counts[label]:,}" for label in sorted(counts, key=lambda at: -counts[at])]
    if len(listed) > _CLASSES_ON_A_LINE:
        listed[_CLASSES_ON_A_LINE // 2 : -_CLASSES_ON_A_LINE // 2] = ["..."]
    yield f"classes: {len(counts):,}, with labels from {min(counts)} to {max(counts)}: {', '.join(listed)}"
    if every and (names or len(counts) > _CLASSES_ON_A_LINE):
        for label in sorted(counts):
            yield f"  {label}{f' = {names[label]}' if label in names else ''}: {counts[label]:,}"
