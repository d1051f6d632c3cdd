"""A list of files with their labels, held in arrays so that millions of them stay small."""

import copy
import functools
import os
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.columns import Files, Positions
from gpuloader.core.digest import digest
from gpuloader.core.elements import LazyFields
from gpuloader.core.tree import Spec, Tree
from gpuloader.errors import UnusableImageError
from gpuloader.sources import remote, urls
from gpuloader.sources.base import Source, spread
from gpuloader.sources.fields import Field, Labels, MultiHot
from gpuloader.sources.notes import Notes
from gpuloader.sources.reader import Spans, read_file
from gpuloader.sources.stored import ChangedError

_MEASURED_FILES = 16
_WHOLE_FILES = np.empty(0, np.int64)


@dataclass(eq=False)
class FileTable(Source):
    description: str
    root: NDArray[np.uint8]  # put before every name
    names: NDArray[np.uint8]  # each ends with a zero byte
    starts: NDArray[np.int64]  # of each name, and the end of the last
    labels: Labels | None
    classes: tuple[str, ...] | None = None
    fields: Mapping[str, Field] = field(default_factory=dict)
    notes: Notes = field(default_factory=Notes)

    def __post_init__(self) -> None:
        self.length = len(self.starts) - 1
        self.spec = {"image": Spec((), np.dtype(object))}
        if self.labels is not None:
            self.spec["label"] = Spec(self.labels.shape[1:], self.labels.dtype)
        self.spec |= {name: Spec(values.shape[1:], values.dtype) for name, values in self.fields.items()}

    def element(self, row: int) -> Tree:
        return dict(self.lazy_element(row))

    def lazy_element(self, row: int) -> Tree:
        return LazyFields({"image": None} | self._labelled(row), image=lambda: self.read(row))

    def lazy_elements(self, rows: list[int]) -> Iterator[Tree]:
        getters = self._label_getter() | {name: _getter(values) for name, values in self.fields.items()}
        return LazyFields.of_rows({"image": self.read, **getters}, rows)

    def columns(self, rows: Positions) -> Tree:
        return {"image": Files(self, rows)} | self._labelled(rows)

    def read(self, row: int) -> bytes:
        return read_file(self.path(row))

    def spans(self, rows: Positions) -> Spans | None:
        """Where the images lie in local files, or None if they must be fetched."""
        return Spans(rows, _WHOLE_FILES, _WHOLE_FILES)

    def fetch(self, rows: Positions) -> list[bytes]:
        def read(place: int) -> bytes:
            try:
                return self.read(rows[place])
            except UnusableImageError as error:
                raise UnusableImageError(place, error.cause) from None

        return remote.at_once(read, range(len(rows)))

    def is_bad(self, rows: Positions) -> NDArray[np.bool_]:
        """Whether they are known to be bad samples, whose labels only fill a place."""
        return np.zeros(len(rows), bool)

    def name(self, row: int) -> str:
        return self.path(row)

    def path(self, row: int) -> str:
        name = self.names[self.starts[row] : self.starts[row + 1] - 1]
        return os.fsdecode(self.root.tobytes() + name.tobytes())

    @functools.cached_property
    def fingerprint(self) -> str:
        # Neither the root nor the contents count, so a data set may be moved and a bad file mended.
        return digest("files", self.names, *self._label_parts())

    def file_sizes(self) -> list[int | None]:
        paths = map(self.name, spread(self.length, _MEASURED_FILES))
        return [os.path.getsize(path) if os.path.isfile(path) else None for path in paths]

    def _label_parts(self) -> tuple[str | NDArray[Any], ...]:
        """What stands for the labels in a fingerprint."""
        if isinstance(self.labels, MultiHot):
            return self.labels.numbers, self.labels.starts
        return ("" if self.labels is None else self.labels,)

    def _label_getter(self) -> dict[str, Callable[[int], Any]]:
        return {} if self.labels is None else {"label": _getter(self.labels)}

    def _labelled(self, rows: int | Positions) -> dict[str, Tree]:
        label = {} if self.labels is None else {"label": copy.copy(self.labels[rows])}
        return label | {name: copy.copy(values[rows]) for name, values in self.fields.items()}


class UrlTable(FileTable):
    """Files of which some or all lie in a store."""

    def __post_init__(self) -> None:
        super().__post_init__()
        # Behind a chained URL, another archive could bring other images under the same names.
        container = urls.split(self.path(0)).container if self.length and urls.is_url(self.path(0)) else ""
        self._archive = remote.describe(container) if os.path.isfile(container) else None

    def read(self, row: int) -> bytes:
        if self._archive and remote.describe(self._archive.location) != self._archive:
            raise ChangedError.of(self._archive.location)
        return super().read(row)

    def spans(self, rows: Positions) -> None:
        return None


def _getter(values: Labels | Field) -> Callable[[int], Any]:
    """A value that can be changed is a copy, and stays the same object while its row is looked at."""
    if isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "biuf":
        return values.__getitem__
    return functools.lru_cache(1)(lambda row: copy.copy(values[row]))


def pack(root: str, names: Iterable[str]) -> tuple[NDArray[np.uint8], NDArray[np.uint8], NDArray[np.int64]]:
    """A table's `root`, `names` and `starts`."""
    packed, starts = bytearray(), array("q", [0])
    for name in names:
        packed += os.fsencode(name) + b"\0"
        starts.append(len(packed))
    prefix = np.frombuffer(bytearray(os.fsencode(root)), np.uint8)
    return prefix, np.frombuffer(packed, np.uint8), np.frombuffer(starts, np.int64)
