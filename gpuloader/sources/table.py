"""A list of files with their labels, held in arrays so that millions of them stay small."""

import functools
import os
from array import array
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpuloader.columns import Files, Positions
from gpuloader.digest import digest
from gpuloader.elements import LazyImage
from gpuloader.sources.base import Source, spread
from gpuloader.sources.reader import read_file
from gpuloader.tree import Spec, Tree

_MEASURED_FILES = 16


@dataclass(eq=False)
class FileTable(Source):
    description: str
    root: NDArray[np.uint8]  # put before every name
    names: NDArray[np.uint8]  # each ends with a zero byte
    starts: NDArray[np.int64]  # of each name, and the end of the last
    labels: NDArray[np.int64] | None
    classes: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        self.length = len(self.starts) - 1
        self.spec = {"image": Spec((), np.dtype(object))}
        if self.labels is not None:
            self.spec["label"] = Spec((), self.labels.dtype)

    def element(self, row: int) -> Tree:
        return dict(self.lazy_element(row))

    def lazy_element(self, row: int) -> Tree:
        return LazyImage({"image": None} | self._labelled(row), lambda: read_file(self.name(row)))

    def columns(self, rows: Positions) -> Tree:
        return {"image": Files(self, rows)} | self._labelled(rows)

    def name(self, row: int) -> str:
        name = self.names[self.starts[row] : self.starts[row + 1] - 1]
        return os.fsdecode(self.root.tobytes() + name.tobytes())

    @functools.cached_property
    def fingerprint(self) -> str:
        # Neither the root nor the contents count, so a data set may be moved and a bad file mended.
        return digest("files", self.names, "" if self.labels is None else self.labels)

    def file_sizes(self) -> list[int | None]:
        paths = map(self.name, spread(self.length, _MEASURED_FILES))
        return [os.path.getsize(path) if os.path.isfile(path) else None for path in paths]

    def _labelled(self, rows: int | Positions) -> dict[str, Tree]:
        return {} if self.labels is None else {"label": self.labels[rows]}


def pack(root: str, names: Iterable[str]) -> tuple[NDArray[np.uint8], NDArray[np.uint8], NDArray[np.int64]]:
    """A table's `root`, `names` and `starts`."""
    packed, starts = bytearray(), array("q", [0])
    for name in names:
        packed += os.fsencode(name) + b"\0"
        starts.append(len(packed))
    prefix = np.frombuffer(bytearray(os.fsencode(root)), np.uint8)
    return prefix, np.frombuffer(packed, np.uint8), np.frombuffer(starts, np.int64)
