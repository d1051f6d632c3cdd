"""Ops that change each pixel's colour by random amounts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuloader.core import checks
from gpuloader.core.rng import Keys, uniforms
from gpuloader.ops.base import Op
from gpuloader.ops.effect import EffectOp, Sides
from gpuloader.plan.effects import Effects, Kind, effects

Range = tuple[float, float]
Amount = float | Sequence[float] | None
_YCBCR_TO_RGB = np.array([[1, 0, 1.402], [1, -0.344136, -0.714136], [1, 1.772, 0]])


@dataclass(frozen=True, repr=False)
class ColorJitter(EffectOp):
    name = "color_jitter"
    brightness: Range
    contrast: Range
    saturation: Range
    hue: Range
    p: float

    @property
    def _ranges(self) -> dict[Kind, Range]:
        factors = {Kind.BRIGHTNESS: self.brightness, Kind.CONTRAST: self.contrast, Kind.SATURATION: self.saturation}
        ranges = {kind: bounds for kind, bounds in factors.items() if bounds != (1, 1)}
        return ranges if self.hue == (0, 0) else ranges | {Kind.HUE: self.hue}

    @property
    def steps(self) -> tuple[frozenset[Kind], ...]:
        return (frozenset(self._ranges),) * len(self._ranges)

    def draw(self, keys: Keys, size: Sides) -> Effects:
        count, draws = len(self._ranges), uniforms(keys, 9)
        order, (low, high) = np.argsort(draws[1 : 1 + count], axis=0), np.reshape([*self._ranges.values()], (-1, 2)).T
        kinds, values = np.array([*self._ranges], int)[order], low[order] + (high - low)[order] * draws[5 : 5 + count]
        values = np.where(kinds == Kind.HUE, np.trunc(values * 255) % 256, values)
        return effects(np.where(draws[0] < self.p, kinds, Kind.NONE), values)


def _range(name: str, value: Any, centre: float, least: float, most: float) -> Range:
    bounds = [checks.number(f"color_jitter's {name}", each) for each in checks.items(0 if value is None else value)]
    if len(bounds) == 1:
        bounds = [max(centre - bounds[0], least) if centre else -bounds[0], centre + bounds[0]]
    if len(bounds) != 2 or not least <= bounds[0] <= bounds[1] <= most:
        raise ValueError(
            f"color_jitter's {name} is {value!r}; pass an amount from 0 up, or (low, high), within {least} to {most}"
        )
    return bounds[0], bounds[1]


def color_jitter(
    brightness: Amount = 0, contrast: Amount = 0, saturation: Amount = 0, hue: Amount = 0, p: float = 1.0
) -> Op:
    """Change brightness, contrast, saturation and hue in a random order, as torchvision's `ColorJitter` on a PIL image.

    Each amount is drawn uniformly for each image. 0 or None leaves that property unchanged.

    Args:
        brightness: (low, high) of the factor, from 0 to 255, where 1 changes nothing. One number x stands for
            (max(1 - x, 0), 1 + x).
        contrast: The same, for the contrast.
        saturation: The same, for the saturation.
        hue: (low, high) of the shift, in turns of the colour wheel from -0.5 to 0.5. One number x stands for (-x, x).
        p: The probability that an image is changed at all, from 0 to 1.

    Example:
        >>> crops = gl.image_folder("gpuloader-demo/images").map(gl.decode(), gl.random_resized_crop(64))
        >>> pipeline = crops.map(gl.color_jitter(0.4, 0.4, 0.2, hue=0.1, p=0.8))
    """
    return ColorJitter(
        _range("brightness", brightness, 1, 0, 255),
        _range("contrast", contrast, 1, 0, 255),
        _range("saturation", saturation, 1, 0, 255),
        _range("hue", hue, 0, -0.5, 0.5),
        checks.probability("color_jitter's p", p),
    )


@dataclass(frozen=True, repr=False)
class RandomColorShift(EffectOp):
    name = "random_color_shift"
    brightness: float
    chroma: float

    @property
    def steps(self) -> tuple[frozenset[Kind], ...]:
        return (frozenset([Kind.SHIFT]),)

    def draw(self, keys: Keys, size: Sides) -> Effects:
        ycbcr = (2 * uniforms(keys, 3) - 1) * [[self.brightness], [self.chroma], [self.chroma]]
        shifts = (_YCBCR_TO_RGB[:, :, None] * ycbcr).sum(axis=1)
        return effects(np.full((1, len(keys)), Kind.SHIFT), *np.rint(255 * shifts))


def random_color_shift(brightness: float = 32 / 255, chroma: float = 0.1) -> Op:
    """Add a random offset to each image's Y, Cb and Cr, as Inception's fast colour distortion does.

    The offsets are rounded to whole levels, where Inception's code works in floating point.

    Args:
        brightness: The largest offset to Y in either direction, as a share of the full range, from 0 to 1.
        chroma: The same, for each of Cb and Cr.

    Example:
        >>> crops = gl.image_folder("gpuloader-demo/images").map(gl.decode(), gl.random_resized_crop(64))
        >>> pipeline = crops.map(gl.random_color_shift(brightness=16 / 255, chroma=0.05))
    """
    amounts = {"brightness": brightness, "chroma": chroma}
    return RandomColorShift(*(checks.probability(f"random_color_shift's {name}", amounts[name]) for name in amounts))
