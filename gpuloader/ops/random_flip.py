from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpuloader import checks
from gpuloader.jit import jit
from gpuloader.ops.base import Op
from gpuloader.outline import Outline
from gpuloader.plan import Plan
from gpuloader.rng import Keys, uniform


@dataclass(frozen=True, repr=False)
class RandomFlip(Op):
    name = "random_flip"
    random = True
    p: float

    def outline(self, before: Outline) -> Outline:
        self.require_decoded(before)
        return before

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
    if not 0 <= checks.number("random_flip's p", p) <= 1:
        raise ValueError(f"random_flip's p is {p}; pass a probability from 0 to 1")
    return RandomFlip(float(p))
