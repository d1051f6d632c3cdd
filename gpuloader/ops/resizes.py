"""Ops that resize the whole image."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuloader.core import checks
from gpuloader.core.jit import jit
from gpuloader.core.rng import Keys
from gpuloader.ops.base import Op
from gpuloader.ops.interpolation import draw_filters, filter_name
from gpuloader.plan.filters import RANDOM
from gpuloader.plan.passes import PassList
from gpuloader.plan.plan import Plan
from gpuloader.plan.windows import Pairs


@dataclass(frozen=True, repr=False)
class Resize(Op):
    name = "resize"
    size: int | tuple[int, int] | None
    interpolation: str
    max_size: int | None

    @property
    def random(self) -> bool:  # type: ignore[override]
        return self.interpolation == RANDOM

    def declare(self, passes: PassList) -> PassList:
        self.require_bytes(passes)
        size = self.size if isinstance(self.size, tuple) else None
        if not isinstance(self.size, tuple) and passes.store.size:
            height, width = _scaled(np.array([passes.store.size]), self.size or 0, self.max_size or 0)[0].tolist()
            size = height, width
        return passes.resize(size, self.interpolation)

    def edit(self, plan: Plan, keys: Keys) -> None:
        if isinstance(self.size, tuple):
            sizes = plan.for_all(self.size)
        else:
            sizes = _scaled(plan.sizes, self.size or 0, self.max_size or 0)
        plan.resize(sizes, draw_filters(self.interpolation, keys))


@jit
def _scaled(sizes: Pairs, shorter: int, max_size: int) -> Pairs:
    results = np.empty(sizes.shape, np.int64)
    for place in range(len(sizes)):
        long_axis = 0 if sizes[place, 1] <= sizes[place, 0] else 1
        short, long = shorter, int(shorter * sizes[place, long_axis] / sizes[place, 1 - long_axis])
        if not shorter:
            short, long = sizes[place, 1 - long_axis], sizes[place, long_axis]
        if 0 < max_size < long or not shorter:
            short, long = max(int(max_size * short / long), 1), max_size
        results[place, long_axis], results[place, 1 - long_axis] = long, short
    return results


def resize(size: int | Sequence[int] | None, interpolation: str = "bilinear", max_size: int | None = None) -> Op:
    """Resize each image, with antialiasing unless `interpolation` is "nearest".

    It equals torchvision's `Resize` on a PIL image when Pillow resizes horizontally first and then vertically.
    Pillow 11 always does. Pillow 13 resizes vertically first for some shapes, and may then differ.

    Args:
        size: (height, width) in pixels, each from 1 to 16,384. One number sets the shorter side and keeps the aspect
            ratio, so images of different shapes need a crop before `batch`. None makes the longer side `max_size`.
        interpolation: "nearest", "bilinear", "bicubic", "lanczos", "box", "hamming", or "random" for bilinear or
            bicubic, drawn for each image. torchvision's `InterpolationMode` and Pillow's constants work too.
        max_size: A limit on the longer side, in pixels; an image that would exceed it is made smaller than `size`.
            It needs a `size` of one number, and must be above it. None sets no limit.

    Example:
        >>> image = gl.from_tensors(np.zeros((200, 300, 3), np.uint8))
        >>> image.map(gl.resize(100)).element_spec.shape
        (100, 150, 3)
    """
    if size is None and max_size is not None:
        longer = checks.integer("resize's max_size", max_size, 1, checks.MAX_SIDE)
        return Resize(None, filter_name("resize", interpolation), longer)
    sides = checks.sides("resize's size", size)
    if max_size is not None:
        if len(sides) == 2:
            raise ValueError(f"resize's size is {size!r}, which fixes both sides; drop max_size={max_size}")
        max_size = checks.integer("resize's max_size", max_size, sides[0] + 1, checks.MAX_SIDE)
    target = sides[0] if len(sides) == 1 else (sides[0], sides[1])
    return Resize(target, filter_name("resize", interpolation), max_size)
