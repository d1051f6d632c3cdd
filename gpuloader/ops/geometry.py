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
    """Resize to (height, width), or the shorter side to `size` and the longer to at most `max_size`."""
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
    """Mirror left and right with probability `p`."""
    return RandomFlip(checks.probability("random_flip's p", p))
