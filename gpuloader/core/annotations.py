"""The columns in which sources give the objects of a batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.ragged import Indexes, Ragged, select, starts_of

UNKNOWN, FRACTIONS = 0, -1


@dataclass(frozen=True, eq=False)
class Coordinates(Ragged):
    """Float32 boxes or keypoints, with the height and width of the picture that each row's were drawn on.

    Both are UNKNOWN if the annotations do not say, and FRACTIONS if x and y are shares of the upright picture.
    """

    sizes: Indexes  # (rows, 2)

    def take(self, rows: Indexes) -> "Coordinates":
        places, starts = select(self.starts, rows)
        return Coordinates(np.asarray(self.values[places]), starts, np.asarray(self.sizes[rows]))

    @classmethod
    def concatenate(cls, parts: Sequence[Any]) -> "Coordinates":
        joined = Ragged.concatenate(parts)
        return Coordinates(joined.values, joined.starts, np.concatenate([part.sizes for part in parts]))


class AnnotatedFile(bytes):
    """An encoded image that keeps its annotated size on its way through Python functions, for as long as its EXIF."""

    annotated_size: tuple[int, int]


@dataclass(frozen=True, eq=False)
class RunLengths:
    """A binary mask for each object, as in COCO: runs of 0 and 1 in turn, down one column after the other."""

    runs: Ragged  # a row of uint32 for each object, whose sum is its image's area
    starts: Indexes  # of each image's objects, and the end of the last
    sizes: Indexes  # (images, 2)

    def take(self, rows: Indexes) -> "RunLengths":
        objects, starts = select(self.starts, rows)
        return RunLengths(self.runs.take(objects), starts, self.sizes[rows])

    @classmethod
    def concatenate(cls, parts: Sequence["RunLengths"]) -> "RunLengths":
        starts = starts_of(np.concatenate([np.diff(part.starts) for part in parts]))
        runs = Ragged.concatenate([part.runs for part in parts])
        return RunLengths(runs, starts, np.concatenate([part.sizes for part in parts]))

    def masks(self, row: int) -> NDArray[np.uint8]:
        """One image's, of shape (objects, height, width)."""
        (height, width), first, end = self.sizes[row], self.starts[row], self.starts[row + 1]
        masks = np.empty((end - first, height, width), np.uint8)
        for mask, runs in zip(masks, map(self.runs.__getitem__, range(first, end)), strict=True):
            mask[:] = np.repeat(np.arange(len(runs), dtype=np.uint8) & 1, runs).reshape(width, height).T
        return masks
