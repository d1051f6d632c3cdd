"""Blur, with whole-numbered weights so that every device gives the same bytes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuloader.core import checks
from gpuloader.core.rng import Keys, uniforms
from gpuloader.ops.base import Op
from gpuloader.ops.effect import EffectOp, Sides
from gpuloader.plan.effects import BLUR_BITS, MAX_RADIUS, Effects, Kind, effects

_SIGMAS = 4.5  # further out, weights round to 0


@dataclass(frozen=True, repr=False)
class GaussianBlur(EffectOp):
    name = "gaussian_blur"
    kernel_size: tuple[int, int]  # width first, as in torchvision
    sigma: tuple[float, float]
    p: float

    @property
    def steps(self) -> tuple[frozenset[Kind], ...]:
        return (frozenset([Kind.BLUR]),)

    def draw(self, keys: Keys, size: Sides) -> Effects:
        chance, share = uniforms(keys, 2)
        records = effects(np.where(chance < self.p, Kind.BLUR, Kind.NONE))
        sigmas, distances = self.sigma[0] + (self.sigma[1] - self.sigma[0]) * share, np.arange(MAX_RADIUS + 1)
        bell = np.exp(-0.5 * (distances / sigmas[:, None]) ** 2)
        for axis, taps in enumerate(reversed(self.kernel_size)):
            cut = bell * (distances <= taps // 2)
            weights = np.rint(cut * (2**BLUR_BITS / (2 * cut.sum(axis=1, keepdims=True) - 1)))
            weights[:, 0] = 2**BLUR_BITS - 2 * weights[:, 1:].sum(axis=1)
            records["weights"][:, axis], records["values"][:, axis] = weights, np.count_nonzero(weights, axis=1) - 1
        return records[None]


def gaussian_blur(kernel_size: int | Sequence[int], sigma: float | Sequence[float] = (0.1, 2.0), p: float = 1.0) -> Op:
    """Blur images with a Gaussian of random width. The result is within one level of torchvision's `GaussianBlur`.

    Args:
        kernel_size: The kernel's (width, height) in pixels, or one number for both. Each is odd, and may exceed 31
            only if `sigma` is at most 3.5.
        sigma: (low, high) of the standard deviation in pixels, drawn uniformly for each image, or one fixed number.
            It must be above 0.
        p: The probability that an image is blurred, from 0 to 1.

    Example:
        >>> crops = gl.image_folder("gpuloader-demo/images").map(gl.decode(), gl.random_resized_crop(224))
        >>> pipeline = crops.map(gl.gaussian_blur(23, sigma=(0.1, 2.0), p=0.5))
    """
    sides = checks.size("gaussian_blur's kernel_size", kernel_size)
    sigmas = checks.interval("gaussian_blur's sigma", (checks.items(sigma) * 2)[: max(len(checks.items(sigma)), 2)])
    if not (sides[0] % 2 and sides[1] % 2 and sigmas[0]):
        raise ValueError(f"gaussian_blur got {kernel_size!r} and sigma {sigma!r}; pass odd sizes and sigmas above 0")
    if min(max(sides) // 2, math.floor(_SIGMAS * sigmas[1])) > MAX_RADIUS:
        raise ValueError(
            f"gaussian_blur's kernel_size is {kernel_size!r} at a sigma of {sigmas[1]}; pass a size of at most "
            f"{2 * MAX_RADIUS + 1}, or a sigma of at most 3.5"
        )
    return GaussianBlur(sides, sigmas, checks.probability("gaussian_blur's p", p))
