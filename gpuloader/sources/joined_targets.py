"""Several data sets with masks, boxes or keypoints as one."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuloader.core.annotations import RunLengths
from gpuloader.core.digest import digest
from gpuloader.core.ragged import Ragged
from gpuloader.core.tree import Spec
from gpuloader.sources.annotations.table import AnnotatedTable, FileField
from gpuloader.sources.fields import Labels
from gpuloader.sources.joined import JoinedFiles, Origins

OBJECT_LABELS = "labels"  # the field whose numbers `classes` names

_NO_ROWS = np.empty(0, np.int64)


class JoinedAnnotated(JoinedFiles, AnnotatedTable):
    def __init__(
        self,
        description: str,
        origins: Origins,
        labels: Labels | None,
        classes: tuple[str, ...] | None,
        fields: dict[str, Spec],
        object_labels: Ragged | None,
        categories: Mapping[int, str],
    ) -> None:
        super().__init__(description, origins, labels, classes, fields)
        self.targets, self.categories, self._object_labels = origins.sources[0].targets, categories, object_labels
        for name, spec in fields.items():
            first = origins.sources[0].fields[name]
            if name == OBJECT_LABELS and object_labels is not None:
                self.fields[name] = object_labels
            elif isinstance(first, FileField):
                files = replace(origins, sources=[table.fields[name].table for table in origins.sources])
                self.fields[name] = FileField(JoinedFiles(description, files, None, None, {}))
            elif isinstance(first[_NO_ROWS], Ragged | RunLengths):
                self.fields[name] = _ObjectField(origins, name, (self.length, *spec.shape), spec.dtype)

    @functools.cached_property
    def fingerprint(self) -> str:
        numbers = "" if self._object_labels is None else self._object_labels.values
        return digest(self.origins.digest(), *self._label_parts(), numbers)


@dataclass(frozen=True, eq=False)
class _ObjectField:
    """A field with a row for each object, whose values stay in their tables."""

    origins: Origins
    name: str
    shape: tuple[int | None, ...]
    dtype: np.dtype[Any]

    def __getitem__(self, rows: Any) -> Any:
        if not isinstance(rows, np.ndarray):
            table, own = self.origins.at(rows)
            return table.fields[self.name][own].astype(self.dtype, copy=False)
        groups = list(self.origins.grouped(rows)) or [(self.origins.sources[0], rows, rows)]
        parts = [table.fields[self.name][own] for table, _, own in groups]
        column = parts[0]
        if len(parts) > 1:
            column = column.concatenate(parts).take(np.argsort(np.concatenate([places for _, places, _ in groups])))
        if isinstance(column, Ragged):
            return replace(column, values=column.values.astype(self.dtype, copy=False))
        return column
