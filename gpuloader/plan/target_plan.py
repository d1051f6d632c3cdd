"""A plan that also moves a batch's objects, and notes its geometry for the masks."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpuloader.core.ragged import Indexes
from gpuloader.plan import points
from gpuloader.plan.effects import Effects, Kind
from gpuloader.plan.geometry import Cropping, Flipping, Resizing, Transform, Warping, taken
from gpuloader.plan.objects import Objects
from gpuloader.plan.plan import HORIZONTAL, Flags, Plan
from gpuloader.plan.warps import BLACK, NO_WARP, Colour, Padding, Warps
from gpuloader.plan.windows import Pairs


class TargetPlan(Plan):
    def __init__(self, sizes: Pairs, objects: Objects) -> None:
        super().__init__(sizes)
        self.objects, self._first_sizes = objects, sizes
        self._transforms: list[Transform] = []
        # After a mosaic: what led from each tile's file to its place in the mosaic, and the number of that.
        self._of_tiles: list[Transform] = []
        self.owners = np.arange(len(sizes))

    @property
    def transforms(self) -> list[Transform]:
        """From each upright image that was read to the result that it is part of, but for `pad_to`."""
        if not self._of_tiles:
            return self._transforms
        return [*self._of_tiles, *(taken(each, self.owners) for each in self._transforms)]

    def crop(self, corners: Pairs, sizes: Pairs, padding: Padding | None = BLACK) -> None:
        super().crop(corners, sizes, padding)
        self._follow(Cropping(self.sizes, self._if_active(corners, 0), padding or BLACK))

    def surround(self, corners: Pairs, sizes: Pairs, fill: Colour) -> None:
        super().surround(corners, sizes, fill)
        self._follow(Cropping(self.sizes, self._if_active(corners, 0), Padding(fill=fill)))

    def resize(self, sizes: Pairs, filters: ArrayLike) -> None:
        super().resize(sizes, filters)
        self._follow(Resizing(self.sizes, np.full(len(sizes), filters, np.int64)))

    def flip(self, chosen: Flags, axis: int = HORIZONTAL) -> None:
        super().flip(chosen, axis)
        self._follow(Flipping(self.sizes, self._if_active(chosen, False), axis))

    def warp(self, records: Warps, sizes: Pairs, perspective: bool = False, expands: bool = False) -> None:
        super().warp(records, sizes)
        self._follow(Warping(self.sizes, self._if_active(records, NO_WARP), perspective, expands))

    def effect(self, records: Effects) -> None:
        super().effect(records)
        if (warped := self._if_active(records["kind"] == Kind.AFFINE, False)).any():
            warps = np.full(len(records), NO_WARP)
            warps["map"][warped, :6] = records["values"][warped]
            self._follow(Warping(self.sizes, warps), warped)

    def keep(self, chosen: Flags) -> None:
        """Drop the other objects from all their fields."""
        self.objects = self.objects.take(chosen if self.active is None else chosen | ~self.active[self.objects.owners])

    def into_mosaics(self, owners: Indexes, corners: Pairs, sizes: Pairs) -> "TargetPlan":
        """The plan of the mosaics, of these `sizes`, in which this plan's images have those corners."""
        self._follow(Cropping(sizes[owners], -corners, BLACK))
        plan = TargetPlan(sizes, self.objects.regrouped(owners))
        plan._of_tiles, plan.owners = self._transforms, owners
        return plan

    def started_anew(self) -> "TargetPlan":
        """A copy of a plan that has no edits yet, for one view."""
        plan = TargetPlan(self.sizes, self.objects.copy())
        plan._of_tiles, plan.owners, plan.drawn = self._of_tiles, self.owners, [*self.drawn]
        return plan

    def matrices(self) -> points.Floats:
        """From each upright image to its result."""
        matrices, sizes = points.identities(len(self.sizes)), self._first_sizes
        for each in self._transforms:
            matrices, sizes = points.product(points.matrices_of(each, sizes), matrices), each.sizes
        return matrices

    def _follow(self, transform: Transform, only: NDArray[np.bool_] | None = None) -> None:
        before = self._transforms[-1].sizes if self._transforms else self._first_sizes
        self._transforms.append(transform)
        objects, flips = self.objects, isinstance(transform, Flipping)
        if not (objects.points and len(objects.rows)):
            return
        # The others must stay as they are, so that no sample depends on what the rest of its batch drew.
        owners = objects.owners if only is None else np.where(only[objects.owners], objects.owners, -1)
        matrices = points.matrices_of(transform, before)
        for values in objects.points.values():
            points.move(values, owners, matrices, transform.sizes, flips, objects.flip_pairs)
