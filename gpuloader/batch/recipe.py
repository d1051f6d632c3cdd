"""The ops that the image kernels run in one go."""

import functools
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.rng import Draws
from gpuloader.core.tree import Tree
from gpuloader.ops.base import Op
from gpuloader.plan.outline import DECODER_KERNELS, Outline
from gpuloader.plan.plan import Pairs, Plan

_NO_KEYS = np.empty(0, np.uint64)


@dataclass(frozen=True)
class Chain:
    """All ops from the decoder to one result."""

    outline: Outline
    ops: tuple[tuple[Op, int], ...] = ()  # each with the salt of its draws

    def then(self, op: Op, salt: int) -> "Chain":
        if self.outline.mixed_classes:
            raise ValueError(f"{op} follows mixup(), which finishes the batch; put mixup() last")
        if op.reshapes and self.outline.effects:
            raise ValueError(f"{op} follows {self.ops[-1][0]}; within a view, put crops and resizes first")
        return Chain(replace(op.outline(self.outline), decoded=True), (*self.ops, (op, salt)))

    def plan(self, upright_sizes: Pairs, draws: Draws) -> Plan:
        plan = Plan(upright_sizes)
        for op, salt in self.ops:
            op.edit(plan, draws.keys(salt) if op.random else _NO_KEYS)
        return plan


@dataclass(frozen=True)
class Recipe:
    chains: tuple[Chain, ...]
    has_views: bool = False  # then the result is a tuple, with one image for each chain

    @classmethod
    def starting(cls, outline: Outline) -> "Recipe":
        return cls((Chain(outline),))

    @functools.cached_property
    def outline(self) -> Outline:
        """The first chain's. All decode alike."""
        return self.chains[0].outline

    @property
    def random(self) -> bool:
        return any(op.random for chain in self.chains for op, _ in chain.ops)

    @property
    def sized(self) -> bool:
        return all(chain.outline.size for chain in self.chains)

    @functools.cached_property
    def fused(self) -> bool:
        """Whether the last resample writes the batch. If not, it writes uint8 NCHW for further kernels."""
        outline = self.outline
        return not (self.has_views or outline.effects or outline.erasures or outline.mixed_classes)

    @property
    def pass_filters(self) -> list[str]:
        return [name for chain in self.chains for name in chain.outline.pass_filters]

    @functools.cached_property
    def first_passes(self) -> NDArray[np.int64]:
        """Of each chain."""
        return np.cumsum([0, *(len(chain.outline.pass_filters) for chain in self.chains[:-1])])

    def arranged(self, results: list[Tree]) -> Tree:
        return tuple(results) if self.has_views else results[0]

    def kernels(self, layout: str) -> list[tuple[str, str]]:
        """The name and work of each kernel launch that a batch takes."""
        outlines = [chain.outline for chain in self.chains]
        kernels = list(DECODER_KERNELS) if self.outline.decodes else []
        kernels += [kernel for each in outlines for kernel in each.geometry_kernels(layout if self.fused else None)]
        return kernels + [kernel for each in outlines if not self.fused for kernel in each.later_kernels(layout)]
