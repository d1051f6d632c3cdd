"""Ops that apply one fixed effect with some probability."""

from dataclasses import dataclass

import numpy as np

from gpuloader.core import checks
from gpuloader.core.rng import Keys, uniforms
from gpuloader.ops.base import Op
from gpuloader.ops.effect import EffectOp
from gpuloader.plan.effects import Effects, Kind, effects


@dataclass(frozen=True, repr=False)
class SimpleEffect(EffectOp):
    name: str  # type: ignore[misc]
    kind: Kind
    value: float
    p: float
    arguments: str = ""

    @property
    def steps(self) -> tuple[frozenset[Kind], ...]:
        return (frozenset([self.kind]),)

    def draw(self, keys: Keys, size: tuple[int, int]) -> Effects:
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
