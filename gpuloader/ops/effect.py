"""What the ops on colours and neighbourhoods have in common."""

from abc import abstractmethod
from dataclasses import dataclass, replace

from gpuloader.core.rng import Keys
from gpuloader.ops.base import Op
from gpuloader.plan.effects import Effects, Kind
from gpuloader.plan.outline import Outline
from gpuloader.plan.plan import Plan


@dataclass(frozen=True, repr=False)
class EffectOp(Op):
    """It takes a fixed number of steps. In each, every image has an effect of its own, or none."""

    random = True

    @property
    @abstractmethod
    def steps(self) -> tuple[frozenset[Kind], ...]:
        """The kinds that each step may have."""

    @abstractmethod
    def draw(self, keys: Keys, size: tuple[int, int]) -> Effects:
        """Of shape (steps, batch)."""

    def outline(self, before: Outline) -> Outline:
        self.require_bytes(before)
        return replace(before, effects=(*before.effects, *self.steps))

    def edit(self, plan: Plan, keys: Keys) -> None:
        plan.effects.extend(self.draw(keys, plan.size))
