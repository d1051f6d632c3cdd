"""Turns geometric transforms into steps, each of which makes an image from a view of the one before.

A view has a start and strides, so a flip, or a crop that stays inside the image, needs no step.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpuloader.errors import UnusableImageError
from gpuloader.plan.axes import MAX_PASS_PIXELS
from gpuloader.plan.filters import NEAREST
from gpuloader.plan.geometry import Cropping, Flipping, Resizing, Transform, Warping
from gpuloader.plan.warps import AFFINE, NO_WARP, PADDING_MODES, PERSPECTIVE, WARP_KINDS, Warps, moves, warps
from gpuloader.plan.windows import Pairs

Steps = NDArray[Any]
Flags = NDArray[np.bool_]

STEP_KINDS = (*WARP_KINDS, "across", "down")  # the last two are the halves of a resize
ACROSS, DOWN = range(len(WARP_KINDS), len(STEP_KINDS))
# An image starts in the first of its areas of memory, and its steps write to the other two in turn.
AREAS = 3

# Offsets and strides count pixels. An image that a step spares has a record of zeros.
STEP = np.dtype(
    [
        # The view that it reads.
        ("start", np.int64),
        ("strides", np.int32, 2),
        ("extent", np.int32, 2),
        ("area", np.int32),
        # The image that it writes, row after row.
        ("target_area", np.int32),
        ("target", np.int64),
        ("size", np.int32, 2),
        # How. `map` and `filter` are a Warp's.
        ("kind", np.int32),
        ("filter", np.int32),
        ("map", np.float64, 8),
        ("taps", np.int64),
        ("taps_stride", np.int32),
        ("fill", np.uint8, 4),
        # For RGBA: whether it multiplies the colours that it reads by alpha, and divides those that it writes.
        ("multiplies", np.int32),
        ("divides", np.int32),
    ],
    align=True,
)


def require_within_limit(sizes: Pairs) -> None:
    if len(large := np.flatnonzero(sizes.prod(axis=1, dtype=np.float64) > MAX_PASS_PIXELS)):
        height, width = sizes[large[0]]
        cause = f"it would be {height} high and {width} wide, more than {MAX_PASS_PIXELS:,} pixels"
        raise UnusableImageError(int(large[0]), cause)


class Chain:
    """The steps of a batch so far. `views` shows their results, and `rooms` has the pixels that each area must hold."""

    def __init__(self, sizes: Pairs) -> None:
        self.steps: list[Steps] = []
        self.views, self.rooms = np.zeros(len(sizes), STEP), np.zeros((len(sizes), AREAS), np.int64)
        self._show(np.arange(len(sizes)), 0, sizes)

    def add(self, transform: Transform) -> None:
        require_within_limit(transform.sizes)
        if isinstance(transform, Cropping):
            self._crop(transform)
        elif isinstance(transform, Flipping):
            self._flip(transform)
        elif isinstance(transform, Resizing):
            self._resize(transform)
        else:
            self._warp(transform)

    def _crop(self, crop: Cropping) -> None:
        views = self.views
        inside = np.all((crop.corners >= 0) & (crop.corners + crop.sizes <= views["extent"]), axis=1)
        views["start"] += (crop.corners * views["strides"]).sum(axis=1) * inside
        views["extent"][inside] = crop.sizes[inside]
        self._step(~inside, crop.sizes, PADDING_MODES.index(crop.padding.mode), moves(crop.corners, crop.padding.fill))

    def _flip(self, flip: Flipping) -> None:
        strides = self.views["strides"][:, flip.axis]
        self.views["start"] += (self.views["extent"][:, flip.axis] - 1) * strides * flip.chosen
        strides[flip.chosen] *= -1

    def _resize(self, resize: Resizing) -> None:
        before, weighs = self.views["extent"].copy(), resize.filters != NEAREST
        down, across = (resize.sizes != before).T
        maps = np.zeros((len(before), 6))
        maps[:, [4, 0]] = before / resize.sizes  # to Pillow, a nearest resize is an affine map
        records = warps(maps, resize.filters, (0, 0, 0))
        require_within_limit(halfway := np.column_stack([before[:, 0], np.where(weighs, resize.sizes[:, 1], 1)]))
        self._step(across & weighs, halfway, ACROSS, records, True, ~down)
        kinds = np.where(weighs, DOWN, AFFINE)
        self._step(down | across & ~weighs, resize.sizes, kinds, records, weighs & ~across, weighs)

    def _warp(self, warp: Warping) -> None:
        before, records = self.views["extent"], warp.records.copy()
        spared = (records["map"] == NO_WARP["map"]).all(axis=1) & (warp.sizes == before).all(axis=1)
        records["filter"][_quarter_turns(records["map"], warp.sizes, before)] = NEAREST
        weighs = records["filter"] != NEAREST
        self._step(~spared, warp.sizes, PERSPECTIVE if warp.perspective else AFFINE, records, weighs, weighs)

    def _step(
        self,
        chosen: Flags,
        sizes: Pairs,
        kinds: ArrayLike,
        records: Warps,
        multiplies: ArrayLike = False,
        divides: ArrayLike = False,
    ) -> None:
        if not chosen.any():
            return
        self.steps.append(step := self.views.copy())
        step["target_area"], step["size"], step["kind"] = step["area"] % 2 + 1, sizes, kinds
        step["map"], step["filter"], step["fill"] = records["map"], records["filter"], records["fill"]
        step["multiplies"], step["divides"] = multiplies, divides
        red, green, blue, _ = step["fill"].T
        step["fill"][:, 3] = np.where((red == green) & (red == blue), red, 255)  # torchvision's alpha for one number
        step[~chosen] = np.zeros((), STEP)
        self._show(np.flatnonzero(chosen), step["target_area"][chosen], sizes[chosen])

    def _show(self, places: NDArray[np.int64], areas: Any, sizes: Pairs) -> None:
        """These images now fill these areas from the start."""
        views = self.views
        views["area"][places], views["start"][places], views["extent"][places] = areas, 0, sizes
        views["strides"][places, 0], views["strides"][places, 1] = sizes[:, 1], 1
        self.rooms[places, areas] = np.maximum(self.rooms[places, areas], sizes.prod(axis=1))


def _quarter_turns(maps: NDArray[np.float64], sizes: Pairs, before: Pairs) -> Flags:
    """Where Pillow's `rotate` only transposes, so that no filter touches the values."""
    a, b, c, d, e, f, g, h = maps.T
    turns = (a == e) & (b == -d) & (abs(a + b) == 1) & (a * b == 0) & (g == 0) & (h == 0)
    heights, widths = sizes.T
    corners = np.array([(f, c), (f + d * widths + e * heights, c + a * widths + b * heights)])
    return np.asarray(turns & ((corners.min(axis=0) == 0) & (corners.max(axis=0) == before.T)).all(axis=0))
