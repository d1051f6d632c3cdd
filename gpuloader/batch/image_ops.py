"""The ops that the image kernels run in one go, and the passes that they have declared."""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np

from gpuloader.core.rng import Draws
from gpuloader.core.tree import Tree
from gpuloader.ops.base import Op
from gpuloader.ops.mosaic import Mosaic
from gpuloader.plan.passes import PassList, Size
from gpuloader.plan.plan import Plan

AnyPlan = TypeVar("AnyPlan", bound=Plan)
_NO_KEYS = np.empty(0, np.uint64)


Steps = tuple[tuple[Op, int], ...]  # with the salts of their draws


class Tiling(NamedTuple):
    """A mosaic, and the ops that its tiles take before it."""

    ops: "ImageOps"
    mosaic: Mosaic
    salt: int


@dataclass(frozen=True)
class ImageOps:
    passes: PassList
    views: tuple[Steps, ...] = ((),)  # all ops that lead to each
    tiling: Tiling | None = None  # the rest then starts from the mosaics
    pad_to: int | None = None

    def then(self, op: Op, salt: int, view: int) -> "ImageOps":
        if self.passes.store.mixed_classes:
            raise ValueError(f"{op} follows mixup(), which finishes the batch; put mixup() last")
        if self.pad_to:
            raise ValueError(f"{op} follows batch(pad_to={self.pad_to}), and would change the padding; put it before")
        passes = replace(op.declare(replace(self.passes, view=view)), decoded=True, view=0)
        last = passes.stores[view]
        if not passes.as_rgb and (passes.effects or last.erasures or last.mixed_classes or isinstance(op, Mosaic)):
            raise ValueError(f'{op} takes the modes "RGB" and "L", but {last.mode!r} has only geometry and normalize()')
        if not isinstance(op, Mosaic):
            views = (*self.views[:view], (*self.views[view], (op, salt)), *self.views[view + 1 :])
            return replace(self, passes=passes, views=views)
        if self.tiling:
            raise ValueError("the images are mosaics already; keep one mosaic()")
        tiling = Tiling(replace(self, passes=passes.with_store(mode="RGB")), op, salt)
        return ImageOps(PassList(decoded=True).with_store(size=op.size, mode=last.mode), tiling=tiling)

    @property
    def first_passes(self) -> PassList:
        """Those that start from the images as they were read."""
        return self.tiling.ops.passes if self.tiling else self.passes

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
            first = self.tiling.mosaic.traced if self.tiling else ()
            for name, values in (*first, *(each for op, _ in ops for each in op.traced)):
                uses[name] += 1
                views[-1][name if uses[name] == 1 else f"{name}_{uses[name]}"] = values
        return views

    def drawn(self, plans: Sequence[Plan]) -> Tree:
        """The field of a trace."""
        arrays = ([each.astype(np.float64) for each in plan.drawn] for plan in plans)
        return self.passes.arranged([dict(zip(*pair, strict=True)) for pair in zip(self.traced, arrays, strict=True)])

    def plans(self, start: Callable[[], AnyPlan], draws: Draws, shape: Size | None = None) -> list[AnyPlan]:
        """`start` gives a plan with no edits."""
        plans = []
        for ops in self.views:
            plans.append(plan := start())
            plan.shape = shape
            for op, salt in ops:
                op.edit(plan, draws.keys(salt) if op.random else _NO_KEYS)
            if self.pad_to:
                plan.pad_to(self.pad_to)
        return plans
