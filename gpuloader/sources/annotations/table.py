"""A table of image files whose fields follow the image."""

import functools
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpuloader.codecs.host import stored_shape
from gpuloader.core.annotations import FRACTIONS, Coordinates
from gpuloader.core.columns import Files
from gpuloader.core.digest import digest
from gpuloader.core.elements import LazyFields
from gpuloader.core.ragged import Ragged
from gpuloader.core.targets import BOXES, KEYPOINTS, Targets
from gpuloader.core.tree import Tree
from gpuloader.errors import UnusableImageError
from gpuloader.plan.points import as_stored
from gpuloader.sources.table import FileTable, UrlTable


@dataclass(eq=False)
class AnnotatedTable(FileTable):
    """A field has a `shape` and a `dtype`. With a row as its index it gives a value, and with rows a column.

    The column of boxes or keypoints is a `Coordinates`, that of other values of objects a `Ragged`, that of their masks
    a `RunLengths`, and that of a mask or a second image a `Files`.
    """

    fields: Any = field(default_factory=dict)
    targets: Targets = field(default_factory=Targets)

    def element(self, row: int) -> Tree:
        return dict(self._lazy(row, exact=True))

    def lazy_element(self, row: int) -> Tree:
        return self._lazy(row, exact=False)

    @functools.cached_property
    def fingerprint(self) -> str:
        parts: list[Any] = []
        for name, own in sorted(self.fields.items()):
            if isinstance(own, Ragged):
                parts += name, own.values, own.starts
            elif isinstance(own, FileField):
                parts += name, own.table.fingerprint
        return digest("annotated", self.names, *self._label_parts(), *parts)

    def _lazy(self, row: int, exact: bool) -> Tree:
        """Unless they must be `exact`, pixels count as in the annotations, which spares reading the image."""
        image = functools.cache(lambda: self.read(row))
        shape = functools.cache(lambda: np.array([stored_shape(image())]))

        def value(name: str) -> Any:
            own = self.fields[name]
            column = own[np.array([row])] if name in self.targets.of(BOXES, KEYPOINTS) else None
            if isinstance(column, Coordinates) and (exact or column.sizes[0, 0] == FRACTIONS):
                return as_stored(column, shape()[:, :2], shape()[:, 2], self.targets.flip_pairs)
            return own[row]

        label = {} if self.labels is None else {"label": self.labels[row].copy()}
        lazy = {name: functools.partial(value, name) for name in self.fields}
        return LazyFields({"image": None} | label | lazy, image=image, **lazy)


class AnnotatedUrlTable(AnnotatedTable, UrlTable):
    """Its images lie in a store."""


@dataclass(frozen=True, eq=False)
class FileField:
    """A field of encoded files, one for each row."""

    table: FileTable
    dtype = np.dtype(object)

    @property
    def shape(self) -> tuple[int]:
        return (self.table.length,)

    def __getitem__(self, rows: Any) -> Any:
        if isinstance(rows, np.ndarray):
            return Files(self.table, rows)
        try:
            return self.table.read(rows)
        except UnusableImageError as error:
            raise UnusableImageError(0, f"{self.table.name(rows)}: {error.cause}") from None
