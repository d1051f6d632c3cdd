from dataclasses import dataclass, replace

import numpy as np

from gpuloader.core import checks
from gpuloader.core.rng import Keys
from gpuloader.ops.base import Op
from gpuloader.plan.outline import Outline
from gpuloader.plan.plan import Pairs, Plan


@dataclass(frozen=True, repr=False)
class CentralCrop(Op):
    name = "central_crop"
    reshapes = True
    fraction: float

    def outline(self, before: Outline) -> Outline:
        self.require_bytes(before)
        if before.size is None:
            return before
        height, width = (before.size - 2 * self._margins(np.array(before.size))).tolist()
        return replace(before, size=(height, width))

    def edit(self, plan: Plan, keys: Keys) -> None:
        margins = self._margins(plan.sizes)
        plan.crop(margins, plan.sizes - 2 * margins)

    def _margins(self, sizes: Pairs) -> Pairs:
        return ((sizes - sizes * self.fraction) / 2).astype(np.int64)


def central_crop(fraction: float) -> Op:
    """Keep the middle `fraction` of each side, as tf.image.central_crop does."""
    if not 0.001 <= checks.number("central_crop's fraction", fraction) <= 1:
        raise ValueError(f"central_crop's fraction is {fraction}; pass one from 0.001 to 1, such as 0.875")
    return CentralCrop(float(fraction))
