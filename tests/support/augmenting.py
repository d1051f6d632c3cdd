"""Running ops on arrays, and reading back what they drew."""

from dataclasses import dataclass

import numpy as np

import gpuloader as gl
from gpuloader.core.rng import Draws, derive, salt
from gpuloader.ops.effect import EffectOp
from gpuloader.plan.effects import Kind
from gpuloader.plan.plan import Plan
from support.running import load


@dataclass(frozen=True, repr=False)
class Given(EffectOp):
    """Applies these records, one to each image of a batch."""

    name = "given"
    records: np.ndarray

    @property
    def steps(self):
        return (frozenset(Kind),)

    def draw(self, keys, size):
        return self.records[None]


def augmented(images, ops, device):
    return load(gl.from_tensor_slices(np.asarray(images)).map(*ops).batch(len(images)), device)[0]


def drawn(op, count, size, normalized=False):
    """The plan that `op` makes for the first samples of a run with the default seed."""
    plan = Plan(np.array([size] * count))
    plan.normalized = normalized
    op.edit(plan, Draws(0, derive(0, 0), np.arange(count)).keys(salt(op.name, 0)))
    return plan


def drawn_effects(op, count, size):
    """Of shape (passes, count)."""
    return np.array(drawn(op, count, size).records[1:])
