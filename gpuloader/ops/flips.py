"""Ops that mirror the whole image, or turn it by right angles."""

import logging
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpuloader.core import checks
from gpuloader.core.jit import jit
from gpuloader.core.rng import Keys, uniform, uniforms
from gpuloader.core.targets import KEYPOINTS, Targets
from gpuloader.ops import maps
from gpuloader.ops.base import Op
from gpuloader.plan.filters import NEAREST
from gpuloader.plan.passes import PassList
from gpuloader.plan.plan import VERTICAL, Plan
from gpuloader.plan.warps import BLACK, warps


@dataclass(frozen=True, repr=False)
class RandomFlip(Op):
    name = "random_flip"
    random = True
    p: float

    def accept(self, targets: Targets) -> None:
        if targets.flip_pairs is None and (names := targets.of(KEYPOINTS)):
            logging.getLogger("gpuloader").warning(
                f"gpuloader: {self} mirrors the keypoints in {names[0]!r}, but left and right will not change places; "
                "name the pairs, as in .targets(flip_pairs=[(1, 2), (3, 4)]), or pass flip_pairs=[] if there are none"
            )

    def declare(self, passes: PassList) -> PassList:
        self.require_decoded(passes)
        if passes.store.erasures:
            raise ValueError(f"{self} follows random_erasing(); put it before")
        return passes.flip()

    def edit(self, plan: Plan, keys: Keys) -> None:
        plan.flip(_draw(keys, self.p))


@dataclass(frozen=True, repr=False)
class RandomVerticalFlip(RandomFlip):
    name = "random_vertical_flip"
    traced = ((name, 1),)

    def edit(self, plan: Plan, keys: Keys) -> None:
        plan.flip(chosen := _draw(keys, self.p), VERTICAL)
        plan.drawn.append(chosen[:, None])


@jit
def _draw(keys: Keys, p: float) -> NDArray[np.bool_]:
    chosen = np.empty(len(keys), np.bool_)
    for place in range(len(keys)):
        chosen[place] = uniform(keys[place], 0) < p
    return chosen


def random_flip(p: float = 0.5) -> Op:
    """Mirror images left to right at random, as torchvision's `RandomHorizontalFlip` does.

    Args:
        p: The probability that an image is mirrored, from 0 to 1.

    Example:
        >>> two_pixels = gl.from_tensors(np.uint8([[[1, 2, 3], [4, 5, 6]]]))
        >>> next(iter(gl.Loader(two_pixels.map(gl.random_flip(p=1))))).tolist()
        [[[4, 5, 6], [1, 2, 3]]]
    """
    return RandomFlip(checks.probability("random_flip's p", p))


def random_vertical_flip(p: float = 0.5) -> Op:
    """Mirror images top to bottom at random, as torchvision's `RandomVerticalFlip` does.

    Args:
        p: The probability that an image is mirrored, from 0 to 1.

    Example:
        >>> two_rows = gl.from_tensors(np.uint8([[[1, 2, 3]], [[4, 5, 6]]]))
        >>> next(iter(gl.Loader(two_rows.map(gl.random_vertical_flip(p=1))))).tolist()
        [[[4, 5, 6]], [[1, 2, 3]]]
    """
    return RandomVerticalFlip(checks.probability("random_vertical_flip's p", p))


@dataclass(frozen=True, repr=False)
class RandomRot90(Op):
    name = "random_rot90"
    random = True
    traced = ((name, 1),)

    def declare(self, passes: PassList) -> PassList:
        self.require_bytes(passes)
        size = passes.store.size
        return passes.warp(size if size and size[0] == size[1] else None, "affine")

    def edit(self, plan: Plan, keys: Keys) -> None:
        turns = (uniforms(keys, 1)[0] * 4).astype(np.int64)
        entries, sizes = maps.rotated(90.0 * turns, plan.sizes, expand=True)
        plan.warp(warps(entries, NEAREST, BLACK.fill), sizes)
        plan.drawn.append(turns[:, None])


def random_rot90() -> Op:
    """Turn each image counter-clockwise by 0, 90, 180 or 270 degrees, all equally likely.

    An image that is not square may swap its height and width, and then needs a crop or resize before `batch`.

    Example:
        >>> crops = gl.image_folder("gpuloader-demo/images").map(gl.decode(), gl.center_crop(64))
        >>> crops.map(gl.random_rot90()).batch(8).element_spec["image"].shape
        (8, 64, 64, 3)
    """
    return RandomRot90()
