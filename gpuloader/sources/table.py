"""A list of files with their labels, held in arrays so that millions of them stay small."""

import os
from array import array
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class FileTable:
    description: str
    root: NDArray[np.uint8]  # put before every name
    names: NDArray[np.uint8]  # each ends with a zero byte
    starts: NDArray[np.int64]  # of each name, and the end of the last
    labels: NDArray[np.int64] | None
    classes: tuple[str, ...] | None = None

    def __len__(self) -> int:
        return len(self.starts) - 1

    def path(self, row: int) -> str:
        name = self.names[self.starts[row] : self.starts[row + 1] - 1]
        return os.fsdecode(self.root.tobytes() + name.tobytes())


def pack(root: str, names: Iterable[str]) -> tuple[NDArray[np.uint8], NDArray[np.uint8], NDArray[np.int64]]:
    """A table's `root`, `names` and `starts`."""
    packed, starts = bytearray(), array("q", [0])
    for name in names:
        packed += os.fsencode(name) + b"\0"
        starts.append(len(packed))
    prefix = np.frombuffer(bytearray(os.fsencode(root)), np.uint8)
    return prefix, np.frombuffer(packed, np.uint8), np.frombuffer(starts, np.int64)
