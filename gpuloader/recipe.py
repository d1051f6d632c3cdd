"""A chain of ops that the image kernels run in one go."""

from dataclasses import dataclass, replace

import numpy as np

from gpuloader.ops.base import Op
from gpuloader.outline import Outline
from gpuloader.plan import Pairs, Plan
from gpuloader.rng import Draws

_NO_KEYS = np.empty(0, np.uint64)


@dataclass(frozen=True)
class Recipe:
    outline: Outline
    ops: tuple[tuple[Op, int], ...] = ()  # each with the salt of its draws

    @property
    def random(self) -> bool:
        return any(op.random for op, _ in self.ops)

    def then(self, op: Op, salt: int) -> "Recipe":
        return Recipe(replace(op.outline(self.outline), decoded=True), (*self.ops, (op, salt)))

    def plan(self, upright_sizes: Pairs, draws: Draws) -> Plan:
        plan = Plan(upright_sizes)
        for op, salt in self.ops:
            op.edit(plan, draws.keys(salt) if op.random else _NO_KEYS)
        return plan
