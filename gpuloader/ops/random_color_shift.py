from dataclasses import dataclass

import numpy as np

from gpuloader.core import checks
from gpuloader.core.rng import Keys, uniforms
from gpuloader.ops.base import Op
from gpuloader.ops.effect import EffectOp
from gpuloader.plan.effects import Effects, Kind, effects

_YCBCR_TO_RGB = np.array([[1, 0, 1.402], [1, -0.344136, -0.714136], [1, 1.772, 0]])


@dataclass(frozen=True, repr=False)
class RandomColorShift(EffectOp):
    name = "random_color_shift"
    brightness: float
    chroma: float

    @property
    def steps(self) -> tuple[frozenset[Kind], ...]:
        return (frozenset([Kind.SHIFT]),)

    def draw(self, keys: Keys, size: tuple[int, int]) -> Effects:
        ycbcr = (2 * uniforms(keys, 3) - 1) * [[self.brightness], [self.chroma], [self.chroma]]
        shifts = (_YCBCR_TO_RGB[:, :, None] * ycbcr).sum(axis=1)
        return effects(np.full((1, len(keys)), Kind.SHIFT), *np.rint(255 * shifts))


def random_color_shift(brightness: float = 32 / 255, chroma: float = 0.1) -> Op:
    """Add a random offset to Y, Cb and Cr, as Inception's preprocessing does. Amounts are shares of the full range."""
    amounts = {"brightness": brightness, "chroma": chroma}
    return RandomColorShift(*(checks.probability(f"random_color_shift's {name}", amounts[name]) for name in amounts))
