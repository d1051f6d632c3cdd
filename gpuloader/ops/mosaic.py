"""The op that makes one picture of four."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.core import checks
from gpuloader.core.ragged import Indexes
from gpuloader.core.rng import Keys, uniforms
from gpuloader.ops.base import Op
from gpuloader.ops.fill import Fill, colour
from gpuloader.ops.interpolation import draw_filters, filter_name
from gpuloader.plan.mosaics import PASTE, TILES
from gpuloader.plan.passes import PassList
from gpuloader.plan.plan import Flags
from gpuloader.plan.target_plan import TargetPlan
from gpuloader.plan.warps import Colour

_LEAST_SIDE = 4


@dataclass(frozen=True, repr=False)
class Mosaic(Op):
    """It ends the passes of the tiles. The ops after it start a list of their own."""

    name = "mosaic"
    random = True
    traced = ((name, 2 + TILES),)
    size: tuple[int, int]
    p: float
    fill: Colour
    interpolation: str

    def declare(self, passes: PassList) -> PassList:
        self.require_bytes(passes)
        if passes.has_views:
            raise ValueError(f"{self} follows views(); put it before")
        return passes.resize(None, self.interpolation).pad_to()

    def chosen(self, keys: Keys) -> Flags:
        return np.asarray(uniforms(keys, 1)[0] < self.p)

    def arrange(
        self, tiles: TargetPlan, keys: Keys, owners: Indexes, numbers: Indexes, rows: Indexes
    ) -> tuple[TargetPlan, NDArray[Any]]:
        """The plan and the pastes of the mosaics. Each tile has its mosaic, its number in that, and its source row."""
        draws, size, alone = uniforms(keys, 4), np.array(self.size), ~self.chosen(keys)[owners, None]
        centres = (size * (0.25 + 0.5 * draws[2:].T)).astype(np.int64)
        quarters = ((draws[1] * TILES).astype(np.int64)[owners] + numbers) % TILES
        ratios = (tiles.sizes / np.where(alone, size, size / 2)).max(axis=1, keepdims=True)
        fitted = np.maximum(np.rint(tiles.sizes / ratios).astype(np.int64), 1)
        before_centre = np.column_stack(np.divmod(quarters, 2)) == 0
        corners = np.where(alone, (size - fitted) // 2, centres[owners] - before_centre * fitted)
        first, end = np.maximum(corners, 0), np.minimum(corners + fitted, size)
        tiles.resize(fitted, draw_filters(self.interpolation, keys[owners]))
        tiles.crop(first - corners, end - first, padding=None)

        pastes, shown = np.zeros((len(keys), TILES, 5), np.int32), np.full((len(keys), TILES), -1)
        pastes[owners, quarters], shown[owners, quarters] = np.column_stack([np.arange(len(owners)), first, end]), rows
        plan = tiles.into_mosaics(owners, first, np.tile(size, (len(keys), 1)))
        plan.drawn.append(np.hstack([centres, shown]))
        tiles.pad_to(1)
        return plan, pastes.view(PASTE)[..., 0]


def mosaic(size: int | Sequence[int], p: float = 1.0, fill: Fill = 114, interpolation: str = "bilinear") -> Op:
    """Make one picture of each image and three others from the same pipeline, with the targets of all, as YOLO does.

    Each of the four is resized to fit half of `size`, and touches a random point in the middle half of the picture with
    one corner. What sticks out is cut off, so `sanitize_boxes` should follow. The ops before it apply to each of the
    four with draws of its own. Fields that are no targets, such as "image_id", are those of the first. No Python
    function may follow it before `batch`.

    Args:
        size: The picture's (height, width) in pixels, or one number for a square; each from 4 to 16,384.
        p: The probability of a mosaic, from 0 to 1. Any other image is resized and centred, as by `letterbox`.
        fill: The background: one level from 0 to 255, or (red, green, blue).
        interpolation: As in `resize`.

    Example:
        >>> sample = gl.from_tensors({"image": np.zeros((16, 16, 3), np.uint8), "boxes": [[0, 0, 16, 16]]})
        >>> next(iter(gl.Loader(sample.targets(boxes="boxes").map(gl.mosaic(64)))))["boxes"].shape
        (4, 4)
    """
    name = Mosaic.name
    if min(sides := checks.size(f"{name}'s size", size)) < _LEAST_SIDE:
        raise ValueError(f"{name}'s size is {size!r}; pass sides of at least {_LEAST_SIDE}")
    chance, background = checks.probability(f"{name}'s p", p), colour(f"{name}'s fill", fill)
    return Mosaic(sides, chance, background, filter_name(name, interpolation))
