from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuloader.core import checks
from gpuloader.core.rng import Keys, uniforms
from gpuloader.ops.base import Op
from gpuloader.ops.effect import EffectOp
from gpuloader.plan.effects import Effects, Kind, effects

Range = tuple[float, float]
Amount = float | Sequence[float] | None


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

    def draw(self, keys: Keys, size: tuple[int, int]) -> Effects:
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
