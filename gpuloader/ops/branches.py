"""Ops that apply other ops to only some of the images."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuloader.core import checks
from gpuloader.core.rng import Keys, uniforms
from gpuloader.core.targets import Targets
from gpuloader.ops.base import Op, child_keys
from gpuloader.ops.decode import DecodeOp
from gpuloader.ops.labels import MixUp
from gpuloader.ops.mosaic import Mosaic
from gpuloader.ops.normalize import Normalize
from gpuloader.ops.views import Views
from gpuloader.plan.passes import PassList
from gpuloader.plan.plan import Plan


@dataclass(frozen=True, repr=False)
class RandomChoice(Op):
    """Every image takes the passes of all branches. Those of the branches that it has not drawn only copy it."""

    name = "random_choice"
    random = True
    branches: tuple[tuple[Op, ...], ...]
    p: tuple[float, ...]

    @property
    def traced(self) -> tuple[tuple[str, int], ...]:
        return (self.name, 1), *(each for ops in self.branches for op in ops for each in op.traced)

    def accept(self, targets: Targets) -> None:
        for op in itertools.chain(*self.branches):
            op.accept(targets)

    def declare(self, passes: PassList) -> PassList:
        self.require_decoded(passes)
        before, after = passes.store.size, set()
        for ops, share in zip(self.branches, self.p, strict=True):
            passes = passes.with_store(size=before)
            for op in ops:
                passes = op.declare(passes)
            after |= {passes.store.size} if share else set()
        return passes.with_store(size=after.pop() if len(after) == 1 else None)

    def edit(self, plan: Plan, keys: Keys) -> None:
        ends, outer = np.cumsum(self.p), plan.active
        chosen = np.searchsorted(ends, uniforms(keys, 1)[0] * ends[-1], "right")
        plan.drawn.append(chosen[:, None])
        for number, op, own_keys in self.keyed_ops(keys):
            plan.active = chosen == number if outer is None else outer & (chosen == number)
            op.edit(plan, own_keys)
        plan.active = outer

    def keyed_ops(self, keys: Keys) -> Iterator[tuple[int, Op, Keys]]:
        """With the number of its branch. As in a pipeline, an op's draws depend on its name, not on its place."""
        uses: Counter[str] = Counter()
        for number, ops in enumerate(self.branches):
            for op in ops:
                yield number, op, child_keys(keys, op.name, uses[op.name])
                uses[op.name] += 1

    def __repr__(self) -> str:
        return f"{self.name}({list(map(list, self.branches))}, p={self.p})"


@dataclass(frozen=True, repr=False)
class RandomApply(RandomChoice):
    """Its first branch is empty."""

    name = "random_apply"

    def __repr__(self) -> str:
        return f"{self.name}({list(self.branches[1])}, p={self.p[1]})"


def random_apply(ops: Op | Sequence[Op], p: float = 0.5) -> Op:
    """Apply a list of ops to some of the images, as torchvision's `RandomApply` does.

    Args:
        ops: The ops, which an image gets all or none of. They cannot include Python functions, `decode`, `normalize`,
            `one_hot`, `mixup`, `mosaic` or `views`.
        p: The probability that an image gets them, from 0 to 1.

    Example:
        >>> crops = gl.image_folder("gpuloader-demo/images").map(gl.decode(), gl.random_resized_crop(64))
        >>> pipeline = crops.map(gl.random_apply([gl.random_rotation(30), gl.grayscale()], p=0.3))
    """
    p = checks.probability("random_apply's p", p)
    return RandomApply(((), _branch(RandomApply.name, ops)), (1 - p, p))


def random_choice(ops: Sequence[Op | Sequence[Op]], p: Sequence[float] | None = None) -> Op:
    """Apply one of several ops to each image, as torchvision's `RandomChoice` does.

    Args:
        ops: The choices. Each is an op, or a list of ops, which may be empty. They cannot include Python functions,
            `decode`, `normalize`, `one_hot`, `mixup`, `mosaic` or `views`.
        p: A weight for each choice, from 0 up. They need not add up to 1. None makes all equally likely.

    Example:
        >>> images = gl.image_folder("gpuloader-demo/images").map(gl.decode())
        >>> either = gl.random_choice([gl.random_resized_crop(64), [gl.resize(72), gl.center_crop(64)]], p=[3, 1])
        >>> images.map(either).batch(8).element_spec["image"].shape
        (8, 64, 64, 3)
    """
    branches = tuple(map(_branch, itertools.repeat(RandomChoice.name), checks.items(ops)))
    if not branches:
        raise ValueError("random_choice got no ops; pass a list of the choices")
    weights = [
        checks.number("random_choice's p", each) for each in checks.items([1] * len(branches) if p is None else p)
    ]
    if len(weights) != len(branches) or min(weights) < 0 or not 0 < sum(weights) < np.inf:
        raise ValueError(f"random_choice's p is {p!r}; pass {len(branches)} weights from 0 up, not all of them 0")
    return RandomChoice(branches, tuple(weight / sum(weights) for weight in weights))


def _branch(name: str, given: Any) -> tuple[Op, ...]:
    for op in (ops := tuple(checks.items(given))):
        if not isinstance(op, Op) or isinstance(op, DecodeOp | Normalize | MixUp | Mosaic | Views):
            raise TypeError(f"{name} got {op!r:.80}; pass ops that change one image's geometry or colours")
    return ops
