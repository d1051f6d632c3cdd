"""Which way a target lies, beside an image that has an EXIF orientation."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.ragged import Indexes
from gpuloader.plan.axes import FIRST_TRANSPOSED, MIRRORED
from gpuloader.plan.windows import Pairs

Flags = NDArray[np.bool_]

_UNDONE_BY = np.array([1, 1, 2, 3, 4, 5, 8, 7, 6])


def turned(sizes: Pairs, orientations: Indexes) -> Pairs:
    """Stored sizes become upright ones, and upright ones stored."""
    return np.where((orientations >= FIRST_TRANSPOSED)[:, None], sizes[:, ::-1], sizes)


def _in_turn(first: Indexes, second: Indexes) -> Indexes:
    """The one orientation that does both."""
    transposes = second >= FIRST_TRANSPOSED
    mirrored = np.where(transposes[:, None], MIRRORED[first][:, ::-1], MIRRORED[first]) ^ MIRRORED[second]
    orientations = np.array([[[1, 2], [4, 3]], [[5, 6], [8, 7]]])
    return np.asarray(orientations[((first >= FIRST_TRANSPOSED) ^ transposes).astype(int), *mirrored.T])


class Orientations(NamedTuple):
    sizes: Pairs  # of the images as the ops get them
    exif: Indexes  # of their files
    applied: Indexes  # the same, or 1 where `decode` leaves an image as it is stored
    upright: bool | None = None  # whether targets count in the upright picture, if the user or the format says

    @property
    def from_upright(self) -> Indexes:
        return np.where(self.applied == self.exif, 1, _UNDONE_BY[self.exif])

    @property
    def upright_sizes(self) -> Pairs:
        return turned(self.sizes, self.from_upright)

    def fitting(self, sizes: Pairs, own: Indexes | None = None) -> tuple[Indexes, Flags]:
        """What lays targets of these sizes over their images, and where that is only assumed.

        `own` is 0 for a target with no EXIF orientation. A size that fits only one way settles it.
        """
        stored, upright = ((turned(sizes, way) == self.sizes).all(axis=1) for way in (self.applied, self.from_upright))
        turns = np.where(np.where(stored == upright, bool(self.upright), upright), self.from_upright, self.applied)
        assumed = (stored == upright) & (self.exif > 1) & (self.upright is None)
        if own is None:
            return turns, assumed
        return np.where(own > 0, _in_turn(own, self.from_upright), turns), assumed & (own == 0)
