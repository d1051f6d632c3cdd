from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpuloader.core import checks
from gpuloader.core.jit import jit
from gpuloader.core.rng import Keys, uniform
from gpuloader.ops.base import Op, public
from gpuloader.plan.passes import PassList
from gpuloader.plan.plan import Plan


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


@public
def random_flip(p: float = 0.5) -> Op:
    """Mirror left and right with probability `p`."""
    return RandomFlip(checks.probability("random_flip's p", p))
