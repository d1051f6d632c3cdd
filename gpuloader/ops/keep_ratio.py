"""Ops that fit each image to a box and keep its aspect ratio."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpuloader.core import checks
from gpuloader.core.rng import Keys, uniforms
from gpuloader.ops.base import Op
from gpuloader.ops.crops import CenterCrop
from gpuloader.ops.fill import Fill, colour
from gpuloader.ops.interpolation import draw_filters, filter_name
from gpuloader.plan.filters import RANDOM
from gpuloader.plan.passes import PassList
from gpuloader.plan.plan import Plan
from gpuloader.plan.warps import Colour
from gpuloader.plan.windows import Pairs


@dataclass(frozen=True, repr=False)
class ResizeKeepRatio(Op):
    name = "resize_keep_ratio"
    size: tuple[int, int]
    longest: float
    interpolation: str
    scale_p: float = 0.0
    scale: tuple[float, float] = (0.85, 1.05)
    scale_area: bool = False
    aspect_p: float = 0.0
    aspect: tuple[float, float] = (0.9, 1.11)

    @property
    def random(self) -> bool:  # type: ignore[override]
        return self.interpolation == RANDOM or self._jitters

    @property
    def _jitters(self) -> bool:
        return bool(self.scale_p or self.aspect_p)

    def declare(self, passes: PassList) -> PassList:
        self.require_bytes(passes)
        if not passes.store.size or self._jitters:
            return passes.resize(None, self.interpolation)
        height, width = self._fitted(np.array([passes.store.size]), 1.0)[0].tolist()
        return passes.resize((height, width), self.interpolation)

    def edit(self, plan: Plan, keys: Keys) -> None:
        factors = self._factors(keys) if self._jitters else 1.0
        plan.resize(self._fitted(plan.sizes, factors), draw_filters(self.interpolation, keys))

    def _fitted(self, sizes: Pairs, factors: NDArray[np.float64] | float) -> Pairs:
        ratios = sizes / self.size
        ratio = ratios.max(axis=1) * self.longest + ratios.min(axis=1) * (1.0 - self.longest)
        return np.array(np.rint(sizes * factors / ratio[:, None]).clip(1, 2**31), np.int64)

    def _factors(self, keys: Keys) -> NDArray[np.float64]:
        scaled, first, stretched, second = uniforms(keys, 4)
        scale = np.where(scaled < self.scale_p, np.interp(first, (0, 1), self.scale), 1.0)
        scale = 1 / np.sqrt(scale) if self.scale_area else scale
        aspect = np.where(stretched < self.aspect_p, np.exp(np.interp(second, (0, 1), np.log(self.aspect)) / 2), 1.0)
        return np.column_stack([scale / aspect, scale * aspect])


def resize_keep_ratio(
    size: int | Sequence[int],
    longest: float = 0.0,
    interpolation: str = "bilinear",
    scale_p: float = 0.0,
    scale: Sequence[float] = (0.85, 1.05),
    scale_area: bool = False,
    aspect_p: float = 0.0,
    aspect: Sequence[float] = (0.9, 1.11),
) -> Op:
    """Resize each image to cover a box or to fit inside it, as timm's `ResizeKeepRatio` does. A crop should follow.

    Args:
        size: The box's (height, width) in pixels, or one number for a square; each from 1 to 16,384.
        longest: 0 makes the image cover the box, and 1 makes it fit inside. A number between gives a size between.
        interpolation: As in `resize`.
        scale_p: The probability that the size is multiplied by a random factor, from 0 to 1.
        scale: (low, high) of that factor, both above 0.
        scale_area: Whether that factor is instead the share of the image's area that the box takes.
        aspect_p: The probability that the width divided by the height is multiplied by a random factor, from 0 to 1.
        aspect: (low, high) of that factor, both above 0.

    Example:
        >>> image = gl.from_tensors(np.zeros((200, 300, 3), np.uint8))
        >>> image.map(gl.resize_keep_ratio(60, longest=1)).element_spec.shape
        (40, 60, 3)
    """
    name = ResizeKeepRatio.name
    scales, aspects = checks.interval(f"{name}'s scale", scale), checks.interval(f"{name}'s aspect", aspect)
    if not (scales[0] and aspects[0]):
        raise ValueError(f"{name} got scale {scale!r} and aspect {aspect!r}; pass numbers above 0")
    return ResizeKeepRatio(
        checks.size(f"{name}'s size", size),
        checks.probability(f"{name}'s longest", longest),
        filter_name(name, interpolation),
        checks.probability(f"{name}'s scale_p", scale_p),
        scales,
        checks.flag(f"{name}'s scale_area", scale_area),
        checks.probability(f"{name}'s aspect_p", aspect_p),
        aspects,
    )


@dataclass(frozen=True, repr=False)
class Letterbox(Op):
    name = "letterbox"
    size: tuple[int, int]
    fill: Colour
    interpolation: str

    @property
    def random(self) -> bool:  # type: ignore[override]
        return self.interpolation == RANDOM

    @property
    def _parts(self) -> tuple[Op, Op]:
        return ResizeKeepRatio(self.size, 1.0, self.interpolation), CenterCrop(self.size, self.fill)

    def declare(self, passes: PassList) -> PassList:
        self.require_bytes(passes)
        fit, centre = self._parts
        return centre.declare(fit.declare(passes))

    def edit(self, plan: Plan, keys: Keys) -> None:
        for part in self._parts:
            part.edit(plan, keys)


def letterbox(size: int | Sequence[int], fill: Fill = 114, interpolation: str = "bilinear") -> Op:
    """Resize each image to fit inside `size` with its aspect ratio kept, and centre it on a plain background.

    The resized sides are rounded to the nearest pixel. An odd pixel of padding goes below or to the right.

    Args:
        size: The output's (height, width) in pixels, or one number for a square; each from 1 to 16,384.
        fill: The background: one level from 0 to 255, or (red, green, blue).
        interpolation: As in `resize`.

    Example:
        >>> black = gl.from_tensors(np.zeros((4, 8, 3), np.uint8))
        >>> next(iter(gl.Loader(black.map(gl.letterbox(4)))))[:, 0, 0].tolist()
        [114, 0, 0, 114]
    """
    name = Letterbox.name
    return Letterbox(
        checks.size(f"{name}'s size", size), colour(f"{name}'s fill", fill), filter_name(name, interpolation)
    )
