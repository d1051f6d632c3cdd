"""Ops that change each pixel's colour."""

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
    """With probability `p`, change these in a random order. Each is an amount around no change, or (low, high)."""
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
    """Add a random offset to Y, Cb and Cr, as Inception's preprocessing does. Amounts are shares of the full range."""
    amounts = {"brightness": brightness, "chroma": chroma}
    return RandomColorShift(*(checks.probability(f"random_color_shift's {name}", amounts[name]) for name in amounts))


@dataclass(frozen=True, repr=False)
class SimpleEffect(EffectOp):
    """One fixed effect, with some probability."""

    name: str  # type: ignore[misc]
    kind: Kind
    value: float
    p: float
    arguments: str = ""

    @property
    def steps(self) -> tuple[frozenset[Kind], ...]:
        return (frozenset([self.kind]),)

    def draw(self, keys: Keys, size: Sides) -> Effects:
        return effects(np.where(uniforms(keys, 1) < self.p, self.kind, Kind.NONE), self.value)

    def __repr__(self) -> str:
        return f"{self.name}({self.arguments}p={self.p})"


def _op(name: str, kind: Kind, p: float, value: float = 0, arguments: str = "") -> Op:
    return SimpleEffect(name, kind, value, checks.probability(f"{name}'s p", p), arguments)


def random_grayscale(p: float = 0.1) -> Op:
    """With probability `p`, put the gray level in all three channels."""
    return _op("random_grayscale", Kind.SATURATION, p)


def random_solarize(threshold: float, p: float = 0.5) -> Op:
    """With probability `p`, invert the levels from `threshold` (0 to 255) up."""
    if not 0 <= checks.number("random_solarize's threshold", threshold) <= 256 or 0 < threshold < 1:
        raise ValueError(f"random_solarize's threshold is {threshold}; pass a level from 0 to 255, such as 128")
    return _op("random_solarize", Kind.SOLARIZE, p, threshold, f"threshold={threshold}, ")


def random_posterize(bits: int, p: float = 0.5) -> Op:
    """With probability `p`, keep only the highest `bits` of each level."""
    bits = checks.integer("random_posterize's bits", bits, 0, 8)
    return _op("random_posterize", Kind.POSTERIZE, p, bits, f"bits={bits}, ")


def random_equalize(p: float = 0.5) -> Op:
    """With probability `p`, even out each channel's histogram."""
    return _op("random_equalize", Kind.EQUALIZE, p)


def random_autocontrast(p: float = 0.5) -> Op:
    """With probability `p`, stretch each channel to the full range."""
    return _op("random_autocontrast", Kind.AUTOCONTRAST, p)
