"""Rows of different lengths, such as the objects of each image, held in two arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Indexes = NDArray[np.int64]


def starts_of(counts: ArrayLike) -> Indexes:
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def select(starts: Indexes, rows: Indexes) -> tuple[Indexes, Indexes]:
    """The places of these rows' values, and where each row starts among those."""
    counts = starts[rows + 1] - starts[rows]
    own = starts_of(counts)
    return np.arange(own[-1]) + np.repeat(starts[rows] - own[:-1], counts), own


def owners_of(starts: Indexes) -> Indexes:
    """For each value, the number of its row."""
    return np.repeat(np.arange(len(starts) - 1), np.diff(starts))


@dataclass(frozen=True, eq=False)
class Ragged:
    """It is a table's field, and with an array as the index gives a batch's column of its own type."""

    values: NDArray[Any]  # row after row
    starts: Indexes  # of each row, and the end of the last

    @property
    def shape(self) -> tuple[Any, ...]:
        return len(self.starts) - 1, None, *self.values.shape[1:]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype

    def __getitem__(self, rows: Any) -> Any:
        if isinstance(rows, np.ndarray):
            return self.take(rows)
        return np.array(self.values[self.starts[rows] : self.starts[rows + 1]])

    def take(self, rows: Indexes) -> Self:
        places, starts = select(self.starts, rows)
        return replace(self, values=np.asarray(self.values[places]), starts=starts)

    @classmethod
    def concatenate(cls, parts: Sequence[Any]) -> "Ragged":
        counts = np.concatenate([np.diff(part.starts) for part in parts])
        return Ragged(np.concatenate([part.values for part in parts]), starts_of(counts))
