"""Ops that resize or mirror the whole image."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpuloader.core import checks
from gpuloader.core.jit import jit
from gpuloader.core.rng import Keys, uniform
from gpuloader.ops.base import Op, filter_name
from gpuloader.plan.passes import PassList
from gpuloader.plan.plan import Plan
from gpuloader.plan.windows import Pairs


@dataclass(frozen=True, repr=False)
class Resize(Op):
    name = "resize"
    size: int | tuple[int, int]
    interpolation: str
    max_size: int | None

    def declare(self, passes: PassList) -> PassList:
        self.require_bytes(passes)
        size = self.size if isinstance(self.size, tuple) else None
        if isinstance(self.size, int) and passes.store.size:
            height, width = _scaled(np.array([passes.store.size]), self.size, self.max_size or 0)[0].tolist()
            size = height, width
        return passes.resize(size, self.interpolation)

    def edit(self, plan: Plan, keys: Keys) -> None:
        if isinstance(self.size, tuple):
            plan.resize(plan.for_all(self.size))
        else:
            plan.resize(_scaled(plan.sizes, self.size, self.max_size or 0))


@jit
def _scaled(sizes: Pairs, shorter: int, max_size: int) -> Pairs:
    results = np.empty(sizes.shape, np.int64)
    for place in range(len(sizes)):
        long_axis = 0 if sizes[place, 1] <= sizes[place, 0] else 1
        short, long = shorter, int(shorter * sizes[place, long_axis] / sizes[place, 1 - long_axis])
        if 0 < max_size < long:
            short, long = max(int(max_size * short / long), 1), max_size
        results[place, long_axis], results[place, 1 - long_axis] = long, short
    return results


def resize(size: int | Sequence[int], interpolation: str = "bilinear", max_size: int | None = None) -> Op:
    """Resize each image, with antialiasing unless `interpolation` is "nearest".

    It equals torchvision's `Resize` on a PIL image when Pillow resizes horizontally first and then vertically.
    Pillow 11 always does. Pillow 13 resizes vertically first for some shapes, and may then differ.

    Args:
        size: (height, width) in pixels, each from 1 to 16,384. One number sets the shorter side and keeps the aspect
            ratio, so images of different shapes need a crop before `batch`.
        interpolation: "nearest", "bilinear" or "bicubic".
        max_size: A limit on the longer side, in pixels; an image that would exceed it is made smaller than `size`.
            It needs a `size` of one number, and must be above it. None sets no limit.

    Example:
        >>> image = gl.from_tensors(np.zeros((200, 300, 3), np.uint8))
        >>> image.map(gl.resize(100)).element_spec.shape
        (100, 150, 3)
    """
    sides = checks.sides("resize's size", size)
    if max_size is not None:
        if len(sides) == 2:
            raise ValueError(f"resize's size is {size!r}, which fixes both sides; drop max_size={max_size}")
        max_size = checks.integer("resize's max_size", max_size, sides[0] + 1, checks.MAX_SIDE)
    target = sides[0] if len(sides) == 1 else (sides[0], sides[1])
    return Resize(target, filter_name("resize", interpolation), max_size)


@dataclass(frozen=True, repr=False)
class RandomFlip(Op):
    name = "random_flip"
    random = True
    p: float

    def declare(self, passes: PassList) -> PassList:
        self.require_decoded(passes)
        if passes.store.erasures:
            raise ValueError(f"{self} follows random_erasing(); put it before")
        return passes.flip()

    def edit(self, plan: Plan, keys: Keys) -> None:
        plan.flip(_draw(keys, self.p))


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
