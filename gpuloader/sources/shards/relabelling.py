"""Changes the labels of a table of shards as the caller's arguments ask. A bad record's label stays zero."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gpuloader.sources.column import Column, quoted
from gpuloader.sources.fields import Field, join
from gpuloader.sources.labels.classes import Classes
from gpuloader.sources.labels.reading import LabelOptions, read_labels, read_vectors
from gpuloader.sources.shards.table import ShardTable


def with_offset(table: ShardTable, offset: int) -> ShardTable:
    if not offset or not isinstance(table.labels, np.ndarray):
        return table
    labels = table.labels + offset
    labels[table.bad_rows] = 0
    return replace(table, labels=labels, classes=None)


def with_classes(table: ShardTable, classes: Classes | None) -> ShardTable:
    if classes in (None, table.classes) or not isinstance(table.labels, np.ndarray):
        return table
    column = replace(_column(table, "label", table.labels), classes=table.classes)
    labels, _ = read_labels(column, LabelOptions(classes), table.notes)
    return replace(table, labels=join([labels], _good(table)), classes=classes)  # type: ignore[arg-type, list-item]


def with_vectors(table: ShardTable, names: tuple[str, ...], kept: tuple[str, ...], options: LabelOptions) -> ShardTable:
    """The fields `names` become the label. Only the fields `kept` stay."""
    labels, classes = read_vectors([_column(table, name, table.fields[name]) for name in names], options)
    understood = table.notes.understood
    understood[understood.index("labels: none")] = f"labels: the {table.kind.noun}s {quoted(names)}, as a vector"
    fields = {name: table.fields[name] for name in kept}
    return replace(table, labels=join([labels], _good(table)), classes=classes, fields=fields)  # type: ignore[arg-type, list-item]


def _good(table: ShardTable) -> NDArray[np.bool_]:
    return ~table.is_bad(np.arange(table.length))


def _column(table: ShardTable, name: str, values: Field) -> Column:
    rows = np.flatnonzero(_good(table))
    column = Column.of(name, values[rows], lambda place: table.name(int(rows[place])))
    return replace(column, values=list(map(str.strip, column.values))) if column.is_text else column
