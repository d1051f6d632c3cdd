"""Ops that keep a part of each image."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuloader.core import checks
from gpuloader.core.jit import jit
from gpuloader.core.rng import Keys, below, uniform
from gpuloader.ops.base import Op, filter_name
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
        return passes.crop(None).resize(self.size, self.interpolation)

    def edit(self, plan: Plan, keys: Keys) -> None:
        plan.crop(*_draw_boxes(plan.sizes, self.scale, self.ratio, keys))
        plan.resize(plan.for_all(self.size))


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
        interpolation: "nearest", "bilinear" or "bicubic".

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


@dataclass(frozen=True, repr=False)
class RandomCrop(Op):
    name = "random_crop"
    random = True
    size: tuple[int, int]
    padding: tuple[int, int, int, int]

    @property
    def _smallest_image(self) -> tuple[int, int]:
        left, top, right, bottom = self.padding
        return self.size[0] - top - bottom, self.size[1] - left - right

    def declare(self, passes: PassList) -> PassList:
        self.require_bytes(passes)
        size = passes.store.size
        if size and any(side < least for side, least in zip(size, self._smallest_image, strict=True)):
            raise ValueError(f"{self} does not fit images of {size}; crop less or add padding")
        return passes.crop(self.size)

    def edit(self, plan: Plan, keys: Keys) -> None:
        left, top, _, _ = self.padding
        corners = plan.for_all((-top, -left)).copy()
        too_small = _add_offsets(corners, plan.sizes, self._smallest_image, keys)
        if too_small >= 0:
            raise plan.refuse(too_small, f"too small for {self}; put resize({max(self.size)}) before it")
        plan.crop(corners, plan.for_all(self.size))


@jit
def _add_offsets(corners: Pairs, sizes: Pairs, smallest: tuple[int, int], keys: Keys) -> int:
    """Returns the place of the first image that is too small, or -1."""
    for place in range(len(sizes)):
        for axis in range(2):
            spare = sizes[place, axis] - smallest[axis]
            if spare < 0:
                return place
            corners[place, axis] += below(keys[place], axis, spare + 1)
    return -1


def random_crop(size: int | Sequence[int], padding: int | Sequence[int] | None = 0) -> Op:
    """Crop at a random place, as torchvision's `RandomCrop` does.

    An image that is smaller than `size` even with its padding raises `SampleError`. If its size is known beforehand,
    `map` raises `ValueError` instead.

    Args:
        size: The output's (height, width) in pixels, or one number for a square; each from 1 to 16,384.
        padding: The pixels of black to add before cropping: one number for all sides, (left and right, top and
            bottom), or (left, top, right, bottom). None adds none.

    Example:
        >>> images = gl.from_tensor_slices(np.zeros((8, 32, 32, 3), np.uint8))
        >>> images.map(gl.random_crop(32, padding=4)).element_spec.shape
        (32, 32, 3)
    """
    given = checks.items(0 if padding is None else padding)
    if len(given) not in (1, 2, 4):
        raise ValueError(f"random_crop's padding is {padding!r}; pass 1, 2 or 4 integers")
    left, top, right, bottom = (
        checks.integer("random_crop's padding", width, 0, checks.MAX_SIDE) for width in (given * 4)[:4]
    )
    return RandomCrop(checks.size("random_crop's size", size), (left, top, right, bottom))


@dataclass(frozen=True, repr=False)
class CenterCrop(Op):
    name = "center_crop"
    size: tuple[int, int]

    def declare(self, passes: PassList) -> PassList:
        self.require_bytes(passes)
        return passes.crop(self.size)

    def edit(self, plan: Plan, keys: Keys) -> None:
        plan.crop(_corners(plan.sizes, self.size), plan.for_all(self.size))


@jit
def _corners(sizes: Pairs, size: tuple[int, int]) -> Pairs:
    corners = np.empty(sizes.shape, np.int64)
    for place in range(len(sizes)):
        for axis in range(2):
            spare = sizes[place, axis] - size[axis]
            # torchvision rounds a margin half to even, and padding down.
            corners[place, axis] = round(spare / 2) if spare >= 0 else -(-spare // 2)
    return corners


def center_crop(size: int | Sequence[int]) -> Op:
    """Keep the middle of each image, as torchvision's `CenterCrop` does. A smaller image is padded with black.

    Args:
        size: The output's (height, width) in pixels, or one number for a square; each from 1 to 16,384.

    Example:
        >>> images = gl.image_folder("gpuloader-demo/images").map(gl.decode())
        >>> images.map(gl.resize(256), gl.center_crop(224)).element_spec["image"].shape
        (224, 224, 3)
    """
    return CenterCrop(checks.size("center_crop's size", size))


@dataclass(frozen=True, repr=False)
class CentralCrop(Op):
    name = "central_crop"
    fraction: float

    def declare(self, passes: PassList) -> PassList:
        self.require_bytes(passes)
        if passes.store.size is None:
            return passes.crop(None)
        height, width = (passes.store.size - 2 * self._margins(np.array(passes.store.size))).tolist()
        return passes.crop((height, width))

    def edit(self, plan: Plan, keys: Keys) -> None:
        margins = self._margins(plan.sizes)
        plan.crop(margins, plan.sizes - 2 * margins)

    def _margins(self, sizes: Pairs) -> Pairs:
        return ((sizes - sizes * self.fraction) / 2).astype(np.int64)


def central_crop(fraction: float) -> Op:
    """Keep a share of each image around its middle, as `tf.image.central_crop` does.

    Images of different sizes keep different sizes, so a resize must follow before `batch`.

    Args:
        fraction: The share of the height and of the width to keep, from 0.001 to 1.

    Example:
        >>> image = gl.from_tensors(np.zeros((200, 300, 3), np.uint8))
        >>> image.map(gl.central_crop(0.5)).element_spec.shape
        (100, 150, 3)
    """
    if not 0.001 <= checks.number("central_crop's fraction", fraction) <= 1:
        raise ValueError(f"central_crop's fraction is {fraction}; pass one from 0.001 to 1, such as 0.875")
    return CentralCrop(float(fraction))
