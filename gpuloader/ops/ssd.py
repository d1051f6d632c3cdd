"""The two augmentations of SSD, which zoom in on objects and away from them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpuloader.core import checks
from gpuloader.core.jit import helper, jit
from gpuloader.core.rng import Keys, below, uniform, uniforms
from gpuloader.ops.base import Op
from gpuloader.ops.fill import Fill, colour
from gpuloader.plan.passes import PassList
from gpuloader.plan.plan import Plan
from gpuloader.plan.points import Floats
from gpuloader.plan.target_plan import TargetPlan
from gpuloader.plan.warps import Colour
from gpuloader.plan.windows import Pairs

Pair = tuple[float, float]
_ROUNDS = 100  # torchvision goes on for ever if no crop fits and none of the overlaps is 1
_MOST_ZOOM = 16


@dataclass(frozen=True, repr=False)
class RandomIouCrop(Op):
    name = "random_iou_crop"
    random = True
    traced = ((name, 5),)
    accept = Op.require_boxes
    scale: Pair
    ratio: Pair
    overlaps: tuple[float, ...]
    trials: int

    def declare(self, passes: PassList) -> PassList:
        self.require_bytes(passes)
        return passes.crop(None, padding=None)

    def edit(self, plan: Plan, keys: Keys) -> None:
        assert isinstance(plan, TargetPlan)
        boxes, owners, starts = plan.objects.boxes, plan.objects.owners, plan.objects.starts(len(keys))
        drawn = _draw(plan.sizes, boxes, starts, self.scale, self.ratio, np.array(self.overlaps), self.trials, keys)
        corners, sizes, cropped = drawn[:, :2].copy(), drawn[:, 2:4].copy(), drawn[:, 4] > 0
        centres = (boxes[:, [1, 0]] + boxes[:, [3, 2]]) / 2 - corners[owners]
        lost = ((centres <= 0) | (centres >= sizes[owners])).any(axis=1)
        plan.crop(corners, sizes, padding=None)
        boxes[lost & (cropped if plan.active is None else cropped & plan.active)[owners]] = 0
        plan.drawn.append(drawn)


@helper
def _best_overlap(boxes: Floats, top: int, left: int, bottom: int, right: int) -> float:
    """Among the boxes whose centre is inside the crop; -1 if there is none."""
    best = -1.0
    for box in boxes:
        if left < (box[0] + box[2]) / 2 < right and top < (box[1] + box[3]) / 2 < bottom:
            shared = max(min(box[2], right) - max(box[0], left), 0) * max(min(box[3], bottom) - max(box[1], top), 0)
            areas = (box[2] - box[0]) * (box[3] - box[1]) + (right - left) * (bottom - top)
            best = max(best, shared / (areas - shared))
    return best


@helper
def _draw_one(
    drawn: Pairs, boxes: Floats, scale: Pair, ratio: Pair, overlaps: Floats, trials: int, key: np.uint64
) -> None:
    full_height, full_width, counter = drawn[2], drawn[3], 0
    for _ in range(_ROUNDS if len(boxes) else 0):
        least, counter = overlaps[below(key, counter, len(overlaps))], counter + 1
        if least >= 1:
            return
        for _ in range(trials):
            height = int(full_height * (scale[0] + (scale[1] - scale[0]) * uniform(key, counter)))
            width = int(full_width * (scale[0] + (scale[1] - scale[0]) * uniform(key, counter + 1)))
            top, left = below(key, counter + 2, full_height - height), below(key, counter + 3, full_width - width)
            counter += 4
            fits = min(height, width) > 0 and ratio[0] <= width / height <= ratio[1]
            if fits and _best_overlap(boxes, top, left, top + height, left + width) >= least:
                drawn[0], drawn[1], drawn[2], drawn[3], drawn[4] = top, left, height, width, 1
                return


@jit
def _draw(
    sizes: Pairs, boxes: Floats, starts: Pairs, scale: Pair, ratio: Pair, overlaps: Floats, trials: int, keys: Keys
) -> NDArray[np.int64]:
    """Each image's top, left, height and width, and whether it is cropped."""
    drawn = np.zeros((len(sizes), 5), np.int64)
    for place in range(len(sizes)):
        drawn[place, 2], drawn[place, 3] = sizes[place, 0], sizes[place, 1]
        _draw_one(drawn[place], boxes[starts[place] : starts[place + 1]], scale, ratio, overlaps, trials, keys[place])
    return drawn


def random_iou_crop(
    scale: Sequence[float] = (0.3, 1.0),
    ratio: Sequence[float] = (0.5, 2.0),
    overlaps: Sequence[float] = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0),
    trials: int = 40,
) -> Op:
    """Crop a random part that overlaps one of the boxes well, as torchvision's `RandomIoUCrop` does.

    A box whose centre is outside the crop becomes (0, 0, 0, 0), so `sanitize_boxes` should follow. An image with no
    object is left unchanged.

    Args:
        scale: (low, high) of the crop's height and of its width, as shares of the image's, from 0 to 1.
        ratio: (low, high) of the crop's width divided by its height.
        overlaps: One of these is drawn as the least intersection over union of the crop and its best box, each from 0
            to 1. A 1 leaves the image unchanged.
        trials: How many crops are tried before another overlap is drawn, from 1 to 1,000.

    Example:
        >>> sample = gl.from_tensors({"image": np.zeros((48, 64, 3), np.uint8), "boxes": [[8, 8, 40, 40]]})
        >>> pipeline = sample.targets(boxes="boxes").map(gl.random_iou_crop(), gl.sanitize_boxes(), gl.resize((30, 30)))
    """
    name = RandomIouCrop.name
    scales = checks.interval(f"{name}'s scale", scale)
    least = tuple(checks.probability(f"one of {name}'s overlaps", each) for each in checks.items(overlaps))
    if scales[1] > 1 or not least:
        raise ValueError(f"{name} got scale {scale!r} and overlaps {overlaps!r}; pass scales up to 1 and some overlaps")
    ratios = checks.interval(f"{name}'s ratio", ratio)
    return RandomIouCrop(scales, ratios, least, checks.integer(f"{name}'s trials", trials, 1, 1000))


@dataclass(frozen=True, repr=False)
class RandomZoomOut(Op):
    name = "random_zoom_out"
    random = True
    traced = ((name, 4),)
    fill: Colour
    side_range: Pair
    p: float

    def declare(self, passes: PassList) -> PassList:
        self.require_bytes(passes)
        return passes.surround(self.fill)

    def edit(self, plan: Plan, keys: Keys) -> None:
        draws = uniforms(keys, 4)
        factors = np.where(draws[0] < self.p, np.interp(draws[1], (0, 1), self.side_range), 1)
        # In float32, so that the sides are rounded down as torchvision's are.
        growth = np.multiply(plan.sizes, factors[:, None], dtype=np.float32).astype(np.int64) - plan.sizes
        before = np.ascontiguousarray(growth * draws[2:].T, np.int64)
        plan.surround(-before, plan.sizes + growth, self.fill)
        plan.drawn.append(np.hstack([before[:, ::-1], (growth - before)[:, ::-1]]))


def random_zoom_out(fill: Fill = 0, side_range: Sequence[float] = (1.0, 4.0), p: float = 0.5) -> Op:
    """Put an image anywhere on a larger background, as torchvision's `RandomZoomOut` does.

    Args:
        fill: The background: one level from 0 to 255, or (red, green, blue).
        side_range: (low, high) of the background's sides, as multiples of the image's, from 1 to 16.
        p: The probability that an image is changed, from 0 to 1.

    Example:
        >>> images = gl.image_folder("gpuloader-demo/images").map(gl.decode())
        >>> pipeline = images.map(gl.random_zoom_out(fill=(123, 117, 104)), gl.resize((64, 64))).batch(8)
    """
    name = RandomZoomOut.name
    sides = checks.interval(f"{name}'s side_range", side_range)
    if sides[0] < 1 or sides[1] > _MOST_ZOOM:
        raise ValueError(f"{name}'s side_range is {side_range!r}; pass factors from 1 to {_MOST_ZOOM}")
    return RandomZoomOut(colour(f"{name}'s fill", fill), sides, checks.probability(f"{name}'s p", p))
