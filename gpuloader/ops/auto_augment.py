"""torchvision's RandAugment, TrivialAugmentWide and AutoAugment."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpuloader.core import checks
from gpuloader.core.rng import Keys, uniforms
from gpuloader.ops import policy_table, sub_policies
from gpuloader.ops.base import Op
from gpuloader.ops.effect import EffectOp, Sides
from gpuloader.ops.fill import Fill, colour
from gpuloader.ops.interpolation import draw_filters, warp_filter_name
from gpuloader.ops.policy_table import KINDS, OPERATIONS, Indexes, Magnitudes
from gpuloader.plan.effects import Effects, Kind
from gpuloader.plan.warps import Colour

_OPS = OPERATIONS.index("Invert")  # only AutoAugment has that last one
_POLICIES = "imagenet", "cifar10", "svhn"


def finished(op: Any, records: Effects, keys: Keys) -> Effects:
    """With the op's filter and fill."""
    records["filter"], records["fill"][..., :3] = draw_filters(op.interpolation, keys, len(records)), op.fill
    return records


@dataclass(frozen=True, repr=False)
class RandAugment(EffectOp):
    name = "rand_augment"
    num_ops: int
    magnitude: int
    num_magnitude_bins: int
    interpolation: str
    fill: Colour
    v1: bool = field(default=False, repr=False)

    @property
    def steps(self) -> tuple[frozenset[Kind], ...]:
        return (KINDS,) * self.num_ops

    def draw(self, keys: Keys, size: Sides) -> Effects:
        ops, signs = np.divmod((uniforms(keys, self.num_ops) * (_OPS * 2)).astype(np.int64), 2)
        return finished(self, self.chosen(ops, np.full_like(ops, self.magnitude), signs, size), keys)

    def chosen(self, ops: Indexes, bins: Indexes, signs: Indexes, size: Sides) -> Effects:
        magnitudes = Magnitudes(self.num_magnitude_bins, v1=self.v1)
        return policy_table.chosen(magnitudes, ops, bins, signs, size, 150.0 / 331.0 * size)


@dataclass(frozen=True, repr=False)
class TrivialAugment(EffectOp):
    name = "trivial_augment"
    steps = (KINDS,)
    num_magnitude_bins: int
    interpolation: str
    fill: Colour
    v1: bool = field(default=False, repr=False)

    def draw(self, keys: Keys, size: Sides) -> Effects:
        shape = _OPS, self.num_magnitude_bins, 2
        ops, bins, signs = np.unravel_index((uniforms(keys, 1) * math.prod(shape)).astype(np.int64), shape)
        return finished(self, self.chosen(ops, bins, signs, size), keys)

    def chosen(self, ops: Indexes, bins: Indexes, signs: Indexes, size: Sides) -> Effects:
        magnitudes = Magnitudes(self.num_magnitude_bins, 0.99, 135.0, 0.99, (8, 2), self.v1)
        return policy_table.chosen(magnitudes, ops, bins, signs, size, (32.0, 32.0))


@dataclass(frozen=True, repr=False)
class AutoAugment(EffectOp):
    name = "auto_augment"
    steps = (KINDS,) * 2
    policy: str
    interpolation: str
    fill: Colour
    v1: bool = field(default=False, repr=False)

    def draw(self, keys: Keys, size: Sides) -> Effects:
        draws, table = uniforms(keys, 5), sub_policies.table(self.policy, OPERATIONS)
        steps = table[(draws[0] * len(table)).astype(np.int64)].T
        ops, signs = np.where(draws[1:3] < steps["p"], steps["operation"], 0), (draws[3:] * 2).astype(np.int64)
        return finished(self, self.chosen(ops, steps["magnitude"], signs, size), keys)

    def chosen(self, ops: Indexes, bins: Indexes, signs: Indexes, size: Sides) -> Effects:
        return policy_table.chosen(Magnitudes(10, v1=self.v1), ops, bins, signs, size, 150.0 / 331.0 * size)


def rand_augment(
    num_ops: int = 2,
    magnitude: int = 9,
    num_magnitude_bins: int = 31,
    interpolation: str = "nearest",
    fill: Fill = None,
) -> Op:
    """Apply a few random operations to each image at one magnitude, as torchvision's `RandAugment` does.

    Args:
        num_ops: How many of the 14 operations each image gets, drawn with replacement; from 0 to 32.
        magnitude: The strength of them all, from 0 to `num_magnitude_bins - 1`.
        num_magnitude_bins: The number of steps on the scale of magnitudes, from 2 to 1,024.
        interpolation: "nearest", "bilinear" or "bicubic", for shears, translations and rotations. "random" draws one
            of the last two each time.
        fill: The colour of the area that those uncover: one level from 0 to 255, or (red, green, blue). None is black.

    Example:
        >>> crops = gl.image_folder("gpuloader-demo/images").map(gl.decode(), gl.random_resized_crop(64))
        >>> pipeline = crops.map(gl.rand_augment(num_ops=2, magnitude=15, fill=128), gl.normalize())
    """
    bins = checks.integer("rand_augment's num_magnitude_bins", num_magnitude_bins, 2, 1024)
    return RandAugment(
        checks.integer("rand_augment's num_ops", num_ops, 0, 32),
        checks.integer("rand_augment's magnitude", magnitude, 0, bins - 1),
        bins,
        warp_filter_name("rand_augment", interpolation),
        colour("rand_augment's fill", fill),
    )


def trivial_augment(num_magnitude_bins: int = 31, interpolation: str = "nearest", fill: Fill = None) -> Op:
    """Apply one of 14 operations to each image at a random magnitude, as torchvision's `TrivialAugmentWide` does.

    Args:
        num_magnitude_bins: The number of magnitudes to draw from, from 2 to 1,024.
        interpolation: "nearest", "bilinear" or "bicubic", for shears, translations and rotations. "random" draws one
            of the last two each time.
        fill: The colour of the area that those uncover: one level from 0 to 255, or (red, green, blue). None is black.

    Example:
        >>> crops = gl.image_folder("gpuloader-demo/images").map(gl.decode(), gl.random_resized_crop(64))
        >>> pipeline = crops.map(gl.trivial_augment(interpolation="bilinear"), gl.normalize())
    """
    return TrivialAugment(
        checks.integer("trivial_augment's num_magnitude_bins", num_magnitude_bins, 2, 1024),
        warp_filter_name("trivial_augment", interpolation),
        colour("trivial_augment's fill", fill),
    )


def auto_augment(policy: str = "imagenet", interpolation: str = "nearest", fill: Fill = None) -> Op:
    """Apply one of a learned policy's 25 pairs of operations to each image, as torchvision's `AutoAugment` does.

    Args:
        policy: "imagenet", "cifar10" or "svhn", or torchvision's `AutoAugmentPolicy`.
        interpolation: "nearest", "bilinear" or "bicubic", for shears, translations and rotations. "random" draws one
            of the last two each time.
        fill: The colour of the area that those uncover: one level from 0 to 255, or (red, green, blue). None is black.

    Example:
        >>> images = gl.from_tensor_slices(np.zeros((8, 32, 32, 3), np.uint8))
        >>> pipeline = images.map(gl.random_crop(32, padding=4), gl.auto_augment("cifar10"), gl.normalize())
    """
    return AutoAugment(
        checks.choice("auto_augment's policy", getattr(policy, "value", policy), _POLICIES),
        warp_filter_name("auto_augment", interpolation),
        colour("auto_augment's fill", fill),
    )
