from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpuloader.core import checks
from gpuloader.core.jit import jit
from gpuloader.core.rng import Keys
from gpuloader.ops.base import Op
from gpuloader.plan.outline import Outline
from gpuloader.plan.plan import Pairs, Plan


@dataclass(frozen=True, repr=False)
class CenterCrop(Op):
    name = "center_crop"
    reshapes = True
    size: tuple[int, int]

    def outline(self, before: Outline) -> Outline:
        self.require_bytes(before)
        return replace(before, size=self.size)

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
    """Keep the middle of the image; a smaller image is padded with black."""
    return CenterCrop(checks.size("center_crop's size", size))
