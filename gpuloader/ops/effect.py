"""What the ops on colours and neighbourhoods have in common."""

import functools
from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.rng import Keys
from gpuloader.ops.base import Op
from gpuloader.plan.effects import Effects, Kind
from gpuloader.plan.passes import PassList
from gpuloader.plan.plan import Plan

Sides = NDArray[np.int64]  # (2, batch): the heights and the widths


@dataclass(frozen=True, repr=False)
class EffectOp(Op):
    """It takes a fixed number of passes. In each, every image has an effect of its own, or none."""

    random = True

    @property
    @abstractmethod
    def steps(self) -> tuple[frozenset[Kind], ...]:
        """The kinds that each of its passes may have."""

    @abstractmethod
    def draw(self, keys: Keys, size: Sides) -> Effects:
        """Of shape (steps, batch)."""

    def declare(self, passes: PassList) -> PassList:
        self.require_bytes(passes)
        return functools.reduce(PassList.effect, self.steps, passes)

    def edit(self, plan: Plan, keys: Keys) -> None:
        for records in self.draw(keys, plan.sizes.T):
            plan.effect(records)
