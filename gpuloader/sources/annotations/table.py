"""A table of image files whose fields follow the image."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpuloader.codecs.host import stored_shape
from gpuloader.core.annotations import FRACTIONS, AnnotatedFile, Coordinates
from gpuloader.core.columns import Files
from gpuloader.core.digest import digest
from gpuloader.core.elements import LazyFields
from gpuloader.core.ragged import Ragged
from gpuloader.core.targets import BOXES, KEYPOINTS, Targets
from gpuloader.core.tree import Tree
from gpuloader.errors import UnusableImageError
from gpuloader.plan.orientations import turned
from gpuloader.plan.points import in_pixels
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
        return dict(self.lazy_element(row))

    @functools.cached_property
    def fingerprint(self) -> str:
        parts: list[Any] = []
        for name, own in sorted(self.fields.items()):
            if isinstance(own, Ragged):
                parts += name, own.values, own.starts
            elif isinstance(own, FileField):
                parts += name, own.table.fingerprint
        return digest("annotated", self.names, *self._label_parts(), *parts)

    def lazy_element(self, row: int) -> Tree:
        points = {name: self.fields[name][np.array([row])] for name in self.targets.of(BOXES, KEYPOINTS)}
        sizes = [column.sizes[0] for column in points.values() if isinstance(column, Coordinates)]

        @functools.cache
        def image() -> bytes:
            if not (sizes and sizes[0][0] > 0):
                return self.read(row)
            file = AnnotatedFile(self.read(row))
            file.annotated_size = tuple(sizes[0].tolist())
            return file

        def value(name: str) -> Any:
            if isinstance(column := points.get(name), Coordinates) and column.sizes[0, 0] == FRACTIONS:
                shape = np.array([stored_shape(image())])
                return in_pixels(column, turned(shape[:, :2], shape[:, 2]))[0].astype(np.float32)
            return self.fields[name][row]

        label = {} if self.labels is None else {"label": self.labels[row].copy()}
        lazy = {name: functools.partial(value, name) for name in self.fields}
        return LazyFields({"image": None} | label | lazy, image=image, **lazy)

    def lazy_elements(self, rows: list[int]) -> Iterator[Tree]:
        # The image and the points depend on each other.
        element, points = functools.lru_cache(1)(self.lazy_element), self.targets.of(BOXES, KEYPOINTS)

        def value(name: str, row: int) -> Any:
            return element(row)[name] if name == "image" or name in points else self.fields[name][row]

        getters = {name: functools.partial(value, name) for name in self.fields}
        return LazyFields.of_rows({"image": functools.partial(value, "image"), **self._label_getter(), **getters}, rows)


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
