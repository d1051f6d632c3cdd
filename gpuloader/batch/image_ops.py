"""The ops that the image kernels run in one go, and the passes that they have declared."""

import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpuloader.core.rng import Draws
from gpuloader.core.tree import Tree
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

    @functools.cached_property
    def traced(self) -> list[dict[str, int]]:
        """For each view: the values that each of its plan's `drawn` arrays has for an image, by a name of its own."""
        views: list[dict[str, int]] = []
        for ops in self.views:
            uses: Counter[str] = Counter()
            views.append({})
            for name, values in (each for op, _ in ops for each in op.traced):
                uses[name] += 1
                views[-1][name if uses[name] == 1 else f"{name}_{uses[name]}"] = values
        return views

    def drawn(self, plans: Sequence[Plan]) -> Tree:
        """The field of a trace."""
        arrays = ([each.astype(np.float64) for each in plan.drawn] for plan in plans)
        return self.passes.arranged([dict(zip(*pair, strict=True)) for pair in zip(self.traced, arrays, strict=True)])

    def plans(self, upright_sizes: Pairs, draws: Draws) -> list[Plan]:
        plans = []
        for ops in self.views:
            plans.append(plan := Plan(upright_sizes))
            for op, salt in ops:
                op.edit(plan, draws.keys(salt) if op.random else _NO_KEYS)
        return plans
