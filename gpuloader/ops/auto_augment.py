"""torchvision's RandAugment and TrivialAugmentWide. Their magnitudes come in bins, so all choices fit a table."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.core import checks
from gpuloader.core.rng import Keys, uniforms
from gpuloader.ops import warps
from gpuloader.ops.base import Op, filter_name
from gpuloader.ops.effect import EffectOp, Sides
from gpuloader.plan.effects import Effects, Kind, effects
from gpuloader.plan.passes import FILTERS

_ENHANCEMENTS = Kind.BRIGHTNESS, Kind.SATURATION, Kind.CONTRAST, Kind.SHARPNESS
_KINDS = frozenset([Kind.AFFINE, *_ENHANCEMENTS, Kind.POSTERIZE, Kind.SOLARIZE, Kind.AUTOCONTRAST, Kind.EQUALIZE])
_OPS, _MOVE_X, _MOVE_Y, _ROTATE = 14, 3, 4, 5  # how many the table has, and where these three are
Indexes = NDArray[np.int64]
Fill = float | Sequence[float] | None


@dataclass(frozen=True, repr=False)
class RandAugment(EffectOp):
    name = "rand_augment"
    num_ops: int
    magnitude: int
    num_magnitude_bins: int
    interpolation: str
    fill: warps.Colour

    @property
    def steps(self) -> tuple[frozenset[Kind], ...]:
        return (_KINDS,) * self.num_ops

    def draw(self, keys: Keys, size: Sides) -> Effects:
        ops, signs = np.divmod((uniforms(keys, self.num_ops) * (_OPS * 2)).astype(np.int64), 2)
        return self.chosen(ops, np.full_like(ops, self.magnitude), signs, size)

    def chosen(self, ops: Indexes, bins: Indexes, signs: Indexes, size: Sides) -> Effects:
        table = _choices(self.num_magnitude_bins, 0.3, 30.0, 0.9, 4, self.interpolation, self.fill)
        return _for_sizes(table, ops, bins, signs, size, 150.0 / 331.0 * size)


@dataclass(frozen=True, repr=False)
class TrivialAugment(EffectOp):
    name = "trivial_augment"
    num_magnitude_bins: int
    interpolation: str
    fill: warps.Colour

    @property
    def steps(self) -> tuple[frozenset[Kind], ...]:
        return (_KINDS,)

    def draw(self, keys: Keys, size: Sides) -> Effects:
        shape = _OPS, self.num_magnitude_bins, 2
        ops, bins, signs = np.unravel_index((uniforms(keys, 1) * math.prod(shape)).astype(np.int64), shape)
        return self.chosen(ops, bins, signs, size)

    def chosen(self, ops: Indexes, bins: Indexes, signs: Indexes, size: Sides) -> Effects:
        table = _choices(self.num_magnitude_bins, 0.99, 135.0, 0.99, 6, self.interpolation, self.fill)
        return _for_sizes(table, ops, bins, signs, size, (32.0, 32.0))


def _for_sizes(table: Effects, ops: Indexes, bins: Indexes, signs: Indexes, size: Sides, moves: Any) -> Effects:
    """Moves and rotations depend on each image's size. `moves` are the largest, down and across."""
    records = table[ops, bins, signs]
    maps = records["values"]
    for op, entry, most in (_MOVE_X, warps.MOVE_X, moves[1]), (_MOVE_Y, warps.MOVE_Y, moves[0]):
        maps[..., entry] *= np.where(ops == op, np.trunc(_spaced(0.0, most, table.shape[1], bins)), 1)
    np.copyto(maps, warps.about_centre(maps, size), where=(ops == _ROTATE)[..., None])
    return records


@functools.lru_cache(32)
def _choices(
    bins: int,
    shear: float,
    degrees: float,
    enhancement: float,
    dropped_bits: int,
    interpolation: str,
    fill: warps.Colour,
) -> Effects:
    """By op (in torchvision's order), bin and sign. The arguments are the largest magnitudes."""

    def signed(most: float) -> NDArray[np.float64]:
        return _spaced(0.0, most, bins, np.arange(bins))[:, None] * [1, -1]

    def unsigned(kind: Kind, values: NDArray[np.float64] | float = 0.0) -> Effects:
        return effects(np.full((bins, 2), kind), np.reshape(values, (-1, 1)))

    shears = [[math.tan(math.radians(math.degrees(math.atan(each)))) for each in pair] for pair in signed(shear)]
    maps = [
        *(warps.with_entry(entry, shears) for entry in (warps.SHEAR_X, warps.SHEAR_Y)),
        *(warps.with_entry(entry, [[-1, 1]] * bins) for entry in (warps.MOVE_X, warps.MOVE_Y)),
        warps.rotations(signed(degrees)),
    ]
    bits = np.rint(8 - np.arange(bins, dtype=np.float32) / np.float32((bins - 1) / dropped_bits))
    table = np.stack(
        [
            unsigned(Kind.NONE),
            *(effects(np.full((bins, 2), Kind.AFFINE), *np.moveaxis(each, -1, 0)) for each in maps),
            *(effects(np.full((bins, 2), kind), 1.0 + signed(enhancement)) for kind in _ENHANCEMENTS),
            unsigned(Kind.POSTERIZE, bits),
            unsigned(Kind.SOLARIZE, 255.0 * _spaced(1.0, 0.0, bins, np.arange(bins))),
            unsigned(Kind.AUTOCONTRAST),
            unsigned(Kind.EQUALIZE),
        ]
    )
    table["filter"], table["fill"][..., :3] = FILTERS.index(interpolation), fill
    return table


def _spaced(first: float, last: Any, count: int, index: Indexes) -> NDArray[np.float64]:
    """Entries of torch.linspace in float32, which counts from the nearer end."""
    start, end = np.float32(first), np.asarray(last, np.float32)
    step = ((end - start) / np.float32(count - 1)).astype(np.float64)
    values = np.where(index < count // 2, float(start) + step * index, end - step * (count - 1 - index))
    return values.astype(np.float32).astype(np.float64)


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
        interpolation: "nearest", "bilinear" or "bicubic", for shears, translations and rotations.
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
        filter_name("rand_augment", interpolation),
        warps.colour("rand_augment's fill", fill),
    )


def trivial_augment(num_magnitude_bins: int = 31, interpolation: str = "nearest", fill: Fill = None) -> Op:
    """Apply one of 14 operations to each image at a random magnitude, as torchvision's `TrivialAugmentWide` does.

    Args:
        num_magnitude_bins: The number of magnitudes to draw from, from 2 to 1,024.
        interpolation: "nearest", "bilinear" or "bicubic", for shears, translations and rotations.
        fill: The colour of the area that those uncover: one level from 0 to 255, or (red, green, blue). None is black.

    Example:
        >>> crops = gl.image_folder("gpuloader-demo/images").map(gl.decode(), gl.random_resized_crop(64))
        >>> pipeline = crops.map(gl.trivial_augment(interpolation="bilinear"), gl.normalize())
    """
    return TrivialAugment(
        checks.integer("trivial_augment's num_magnitude_bins", num_magnitude_bins, 2, 1024),
        filter_name("trivial_augment", interpolation),
        warps.colour("trivial_augment's fill", fill),
    )
