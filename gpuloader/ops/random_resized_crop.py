"""The crop of ImageNet training."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuloader.core import checks
from gpuloader.core.jit import jit
from gpuloader.core.rng import Keys, below, uniform
from gpuloader.ops.base import Op
from gpuloader.ops.interpolation import draw_filters, filter_name
from gpuloader.plan.passes import PassList
from gpuloader.plan.plan import Plan
from gpuloader.plan.windows import Pairs

_ATTEMPTS = 10


@dataclass(frozen=True, repr=False)
class RandomResizedCrop(Op):
    name = "random_resized_crop"
    random = True
    size: tuple[int, int]
    scale: tuple[float, float]
    ratio: tuple[float, float]
    interpolation: str

    def declare(self, passes: PassList) -> PassList:
        self.require_bytes(passes)
        return passes.crop(None, padding=None).resize(self.size, self.interpolation)

    def edit(self, plan: Plan, keys: Keys) -> None:
        plan.crop(*_draw_boxes(plan.sizes, self.scale, self.ratio, keys), padding=None)
        plan.resize(plan.for_all(self.size), draw_filters(self.interpolation, keys))


@jit
def _draw_boxes(
    sizes: Pairs, scale: tuple[float, float], ratio: tuple[float, float], keys: Keys
) -> tuple[Pairs, Pairs]:
    corners, boxes = np.empty(sizes.shape, np.int64), np.empty(sizes.shape, np.int64)
    narrowest, widest = math.log(ratio[0]), math.log(ratio[1])
    for place in range(len(sizes)):
        key, full_height, full_width = keys[place], sizes[place, 0], sizes[place, 1]
        for attempt in range(_ATTEMPTS):
            share = scale[0] + (scale[1] - scale[0]) * uniform(key, 2 + 2 * attempt)
            aspect = math.exp(narrowest + (widest - narrowest) * uniform(key, 3 + 2 * attempt))
            area = full_height * full_width * share
            height, width = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
            if 0 < height <= full_height and 0 < width <= full_width:
                top, left = below(key, 0, full_height - height + 1), below(key, 1, full_width - width + 1)
                break
        else:
            # The largest central box whose ratio is allowed.
            height, width = full_height, full_width
            if full_width / full_height < ratio[0]:
                height = max(round(width / ratio[0]), 1)
            elif full_width / full_height > ratio[1]:
                width = max(round(height * ratio[1]), 1)
            top, left = (full_height - height) // 2, (full_width - width) // 2
        corners[place, 0], corners[place, 1] = top, left
        boxes[place, 0], boxes[place, 1] = height, width
    return corners, boxes


def random_resized_crop(
    size: int | Sequence[int],
    scale: Sequence[float] = (0.08, 1.0),
    ratio: Sequence[float] = (3 / 4, 4 / 3),
    interpolation: str = "bilinear",
) -> Op:
    """Crop a random box and resize it, as torchvision's `RandomResizedCrop` does.

    If ten draws give no box that fits, it takes the largest central box that `ratio` allows. The resize equals
    Pillow's when Pillow resizes horizontally first; see `resize`.

    Args:
        size: The output's (height, width) in pixels, or one number for a square; each from 1 to 16,384.
        scale: (low, high) of the box's area, as a share of the image's.
        ratio: (low, high) of the box's width divided by its height, both above 0.
        interpolation: "nearest", "bilinear", "bicubic", "lanczos", "box", "hamming", or "random" for bilinear or
            bicubic, drawn for each image. torchvision's `InterpolationMode` and Pillow's constants work too.

    Example:
        >>> images = gl.image_folder("gpuloader-demo/images").map(gl.decode())
        >>> images.map(gl.random_resized_crop(64, scale=(0.5, 1.0))).batch(32).element_spec["image"].shape
        (32, 64, 64, 3)
    """
    name = RandomResizedCrop.name
    ratios = checks.interval(f"{name}'s ratio", ratio)
    if ratios[0] == 0:
        raise ValueError(f"{name}'s ratio is {ratio!r}; pass ratios above 0, such as (3 / 4, 4 / 3)")
    return RandomResizedCrop(
        checks.size(f"{name}'s size", size),
        checks.interval(f"{name}'s scale", scale),
        ratios,
        filter_name(name, interpolation),
    )
