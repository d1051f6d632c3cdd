"""Ops that keep a part of each image."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuloader.core import checks
from gpuloader.core.jit import jit
from gpuloader.core.rng import Keys, below
from gpuloader.ops.base import Op
from gpuloader.ops.fill import Borders, Fill, accept_padding, borders, outside, padding_of
from gpuloader.plan.passes import PassList
from gpuloader.plan.plan import Plan
from gpuloader.plan.warps import BLACK, Colour
from gpuloader.plan.windows import Pairs


@dataclass(frozen=True, repr=False)
class RandomCrop(Op):
    name = "random_crop"
    random = True
    size: tuple[int, int]
    padding: Borders
    pad_if_needed: bool = False
    fill: Colour = BLACK.fill
    padding_mode: str = BLACK.mode
    accept = accept_padding

    @property
    def _smallest_image(self) -> tuple[int, int]:
        left, top, right, bottom = self.padding
        return self.size[0] - top - bottom, self.size[1] - left - right

    def declare(self, passes: PassList) -> PassList:
        self.require_bytes(passes)
        size = None if self.pad_if_needed else passes.store.size
        if size and any(side < least for side, least in zip(size, self._smallest_image, strict=True)):
            raise ValueError(f"{self} does not fit images of {size}; crop less or add padding")
        return passes.crop(self.size, padding_of(self))

    def edit(self, plan: Plan, keys: Keys) -> None:
        left, top, _, _ = self.padding
        corners = plan.for_all((-top, -left)).copy()
        if _add_offsets(corners, plan.sizes, self._smallest_image, keys) and not self.pad_if_needed:
            plan.require_at_least(
                self._smallest_image, lambda: f"too small for {self}; put resize({max(self.size)}) before it"
            )
        plan.crop(corners, plan.for_all(self.size), padding_of(self))


@jit
def _add_offsets(corners: Pairs, sizes: Pairs, smallest: tuple[int, int], keys: Keys) -> bool:
    """Returns whether any image is too small. Such an image lies anywhere inside its crop."""
    too_small = False
    for place in range(len(sizes)):
        for axis in range(2):
            spare = sizes[place, axis] - smallest[axis]
            corners[place, axis] += min(spare, 0) + below(keys[place], axis, abs(spare) + 1)
            too_small |= spare < 0
    return too_small


def random_crop(
    size: int | Sequence[int],
    padding: int | Sequence[int] | None = 0,
    pad_if_needed: bool = False,
    fill: Fill = 0,
    padding_mode: str = "constant",
) -> Op:
    """Crop at a random place, as torchvision's `RandomCrop` does.

    Without `pad_if_needed`, an image that is smaller than `size` even with its padding raises `SampleError`. If its
    size is known beforehand, `map` raises `ValueError` instead.

    Args:
        size: The output's (height, width) in pixels, or one number for a square; each from 1 to 16,384.
        padding: The pixels to add before cropping: one number for all sides, (left and right, top and bottom), or
            (left, top, right, bottom). None adds none.
        pad_if_needed: Whether to pad an image that is too small further, on both sides, by what it lacks.
        fill: The colour of the padding: one level from 0 to 255, or (red, green, blue).
        padding_mode: "constant" pads with `fill`. "edge" repeats the last pixel. "reflect" mirrors the image about
            that pixel, and "symmetric" mirrors it with that pixel.

    Example:
        >>> images = gl.from_tensor_slices(np.zeros((8, 32, 32, 3), np.uint8))
        >>> images.map(gl.random_crop(32, padding=4)).element_spec.shape
        (32, 32, 3)
    """
    return RandomCrop(
        checks.size("random_crop's size", size),
        borders("random_crop", 0 if padding is None else padding, 0),
        checks.flag("random_crop's pad_if_needed", pad_if_needed),
        *outside("random_crop", fill, padding_mode),
    )


@dataclass(frozen=True, repr=False)
class CenterCrop(Op):
    name = "center_crop"
    size: tuple[int, int]
    fill: Colour = BLACK.fill
    padding_mode: str = BLACK.mode
    accept = accept_padding

    def declare(self, passes: PassList) -> PassList:
        self.require_bytes(passes)
        return passes.crop(self.size, padding_of(self))

    def edit(self, plan: Plan, keys: Keys) -> None:
        plan.crop(_corners(plan.sizes, self.size), plan.for_all(self.size), padding_of(self))


@jit
def _corners(sizes: Pairs, size: tuple[int, int]) -> Pairs:
    corners = np.empty(sizes.shape, np.int64)
    for place in range(len(sizes)):
        for axis in range(2):
            spare = sizes[place, axis] - size[axis]
            # torchvision rounds a margin half to even, and padding down.
            corners[place, axis] = round(spare / 2) if spare >= 0 else -(-spare // 2)
    return corners


def center_crop(size: int | Sequence[int], fill: Fill = 0, padding_mode: str = "constant") -> Op:
    """Keep the middle of each image, as torchvision's `CenterCrop` does. A smaller image is padded.

    Args:
        size: The output's (height, width) in pixels, or one number for a square; each from 1 to 16,384.
        fill: The colour of the padding: one level from 0 to 255, or (red, green, blue).
        padding_mode: "constant" pads with `fill`. "edge" repeats the last pixel. "reflect" mirrors the image about
            that pixel, and "symmetric" mirrors it with that pixel.

    Example:
        >>> images = gl.image_folder("gpuloader-demo/images").map(gl.decode())
        >>> images.map(gl.resize(256), gl.center_crop(224)).element_spec["image"].shape
        (224, 224, 3)
    """
    return CenterCrop(checks.size("center_crop's size", size), *outside("center_crop", fill, padding_mode))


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
