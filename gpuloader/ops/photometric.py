"""SSD's colour distortion, and the shuffle of the channels that it ends with."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuloader.core import checks
from gpuloader.core.rng import Keys, uniforms
from gpuloader.ops.base import Op
from gpuloader.ops.colours import Range
from gpuloader.ops.effect import EffectOp, Sides
from gpuloader.plan.effects import Effects, Kind, effects

_ORDERS = np.array(list(itertools.permutations(range(3))))  # the first changes nothing
_NO_TURN = -1  # a turn of 0 would still round the pixels, on their way through HSV


@dataclass(frozen=True, repr=False)
class RandomChannelPermutation(EffectOp):
    name = "random_channel_permutation"

    @property
    def steps(self) -> tuple[frozenset[Kind], ...]:
        return (frozenset([Kind.RECOLOUR]),)

    def draw(self, keys: Keys, size: Sides) -> Effects:
        orders = _ORDERS[(uniforms(keys, 1)[0] * len(_ORDERS)).astype(np.int64)]
        return effects(np.full((1, len(keys)), Kind.RECOLOUR), 1, 1, _NO_TURN, *orders.T)


def random_channel_permutation() -> Op:
    """Put red, green and blue in one of their six orders, as torchvision's `RandomChannelPermutation` does.

    Example:
        >>> crops = gl.image_folder("gpuloader-demo/images").map(gl.decode(), gl.random_resized_crop(64))
        >>> pipeline = crops.map(gl.random_apply(gl.random_channel_permutation(), p=0.2))
    """
    return RandomChannelPermutation()


@dataclass(frozen=True, repr=False)
class RandomPhotometricDistort(EffectOp):
    """Only the contrast needs a finished image, for its mean. So one pass does all before it, and one the rest."""

    name = "random_photometric_distort"
    brightness: Range
    contrast: Range
    saturation: Range
    hue: Range
    p: float

    @property
    def steps(self) -> tuple[frozenset[Kind], ...]:
        second = frozenset([Kind.CONTRAST, Kind.RECOLOUR])
        return frozenset([Kind.RECOLOUR]), *[second] * (self.contrast != (1, 1))

    def draw(self, keys: Keys, size: Sides) -> Effects:
        draws = uniforms(keys, 11)
        brightens, contrasts, saturates, turns, permutes = draws[:5] < self.p
        low, high = np.array([self.brightness, self.contrast, self.saturation, self.hue]).T[..., None]
        brightness, contrast, saturation, hue = low + (high - low) * draws[5:9]
        contrasts &= self.contrast != (1, 1)
        # For both passes: whether it has the saturation and the hue, and whether it is the image's last.
        early = ~contrasts | (draws[9] < 0.5)
        colours, last = np.array([early, ~early]), np.array([~contrasts, contrasts])
        orders = _ORDERS[(draws[10] * len(_ORDERS)).astype(np.int64) * (last & permutes)]
        return effects(
            [np.full(len(keys), Kind.RECOLOUR), np.where(contrasts, Kind.CONTRAST, Kind.NONE)],
            [np.where(brightens, brightness, 1), contrast],
            np.where(colours & saturates, saturation, 1),
            np.where(colours & turns, np.trunc(hue * 255) % 256, _NO_TURN),
            *orders.transpose(2, 0, 1),
        )[: len(self.steps)]


def _range(name: str, value: Any, least: float, most: float) -> Range:
    name = f"{RandomPhotometricDistort.name}'s {name}"
    bounds = [checks.number(name, each) for each in checks.items(value)]
    if len(bounds) != 2 or not least <= bounds[0] <= bounds[1] <= most:
        raise ValueError(f"{name} is {value!r}; pass (low, high), within {least} to {most}")
    return bounds[0], bounds[1]


def random_photometric_distort(
    brightness: Sequence[float] = (0.875, 1.125),
    contrast: Sequence[float] = (0.5, 1.5),
    saturation: Sequence[float] = (0.5, 1.5),
    hue: Sequence[float] = (-0.05, 0.05),
    p: float = 0.5,
) -> Op:
    """Distort the colours as SSD does, and as torchvision's `RandomPhotometricDistort` does on a PIL image.

    It changes the brightness, the saturation and the hue in turn, and then shuffles the channels. The contrast changes
    before the saturation or after the hue, with equal chances.

    Args:
        brightness: (low, high) of the factor, from 0 to 255, where 1 changes nothing.
        contrast: The same, for the contrast.
        saturation: The same, for the saturation.
        hue: (low, high) of the shift, in turns of the colour wheel from -0.5 to 0.5.
        p: The probability of each of the five changes, from 0 to 1.

    Example:
        >>> crops = gl.image_folder("gpuloader-demo/images").map(gl.decode(), gl.resize((64, 64)))
        >>> pipeline = crops.map(gl.random_photometric_distort(), gl.normalize()).batch(8)
    """
    return RandomPhotometricDistort(
        _range("brightness", brightness, 0, 255),
        _range("contrast", contrast, 0, 255),
        _range("saturation", saturation, 0, 255),
        _range("hue", hue, -0.5, 0.5),
        checks.probability(f"{RandomPhotometricDistort.name}'s p", p),
    )
