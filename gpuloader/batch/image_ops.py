"""The ops that the image kernels run in one go, and the passes that they have declared."""

from dataclasses import dataclass, replace

import numpy as np

from gpuloader.core.rng import Draws
from gpuloader.ops.base import Op
from gpuloader.plan.passes import PassList
from gpuloader.plan.plan import Plan
from gpuloader.plan.windows import Pairs

_NO_KEYS = np.empty(0, np.uint64)


@dataclass(frozen=True)
class ImageOps:
    passes: PassList
    views: tuple[tuple[tuple[Op, int], ...], ...] = ((),)  # all ops that lead to each, with the salts of their draws

    def then(self, op: Op, salt: int, view: int) -> "ImageOps":
        if self.passes.store.mixed_classes:
            raise ValueError(f"{op} follows mixup(), which finishes the batch; put mixup() last")
        passes = replace(op.declare(replace(self.passes, view=view)), decoded=True, view=0)
        return ImageOps(passes, (*self.views[:view], (*self.views[view], (op, salt)), *self.views[view + 1 :]))

    @property
    def random(self) -> bool:
        return any(op.random for ops in self.views for op, _ in ops)

    def plans(self, upright_sizes: Pairs, draws: Draws) -> list[Plan]:
        plans = []
        for ops in self.views:
            plans.append(plan := Plan(upright_sizes))
            for op, salt in ops:
                op.edit(plan, draws.keys(salt) if op.random else _NO_KEYS)
        return plans
