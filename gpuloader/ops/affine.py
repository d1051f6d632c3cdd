"""Random rotations and affine maps."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.core import checks
from gpuloader.core.jit import jit
from gpuloader.core.rng import Keys, uniforms
from gpuloader.ops import maps
from gpuloader.ops.base import Op
from gpuloader.ops.fill import Fill, colour
from gpuloader.ops.interpolation import draw_filters, warp_filter_name
from gpuloader.plan.passes import PassList
from gpuloader.plan.plan import Plan
from gpuloader.plan.warps import Colour, warps

Pair = tuple[float, float]
Floats = NDArray[np.float64]


@dataclass(frozen=True, repr=False)
class RandomRotation(Op):
    name = "random_rotation"
    random = True
    traced = ((name, 1),)
    degrees: Pair
    interpolation: str
    expand: bool
    fill: Colour
    center: Pair | None = None

    def declare(self, passes: PassList) -> PassList:
        self.require_bytes(passes)
        size = passes.store.size
        if size and self.expand:
            height, width = maps.rotated(np.array(self.degrees[:1]), np.array([size]), True, self.center)[1][0].tolist()
            size = (height, width) if self.degrees[0] == self.degrees[1] else None
        return passes.warp(size, "affine")

    def edit(self, plan: Plan, keys: Keys) -> None:
        degrees = np.interp(uniforms(keys, 1)[0], (0, 1), self.degrees)
        entries, sizes = maps.rotated(degrees, plan.sizes, self.expand, self.center)
        plan.warp(warps(entries, draw_filters(self.interpolation, keys), self.fill), sizes, expands=self.expand)
        plan.drawn.append(degrees[:, None])


def random_rotation(
    degrees: float | Sequence[float],
    interpolation: str = "nearest",
    expand: bool = False,
    fill: Fill = 0,
    center: Sequence[float] | None = None,
) -> Op:
    """Rotate each image counter-clockwise by a random angle, as torchvision's `RandomRotation` does.

    Args:
        degrees: (low, high) of the angle. One number x stands for (-x, x).
        interpolation: "nearest", "bilinear", "bicubic", or "random" for one of the last two, drawn for each image.
        expand: Whether the result grows to hold the whole rotated image. A crop or resize must then follow before
            `batch`.
        fill: The colour of the area that is uncovered: one level from 0 to 255, or (red, green, blue).
        center: The point that stays in place, as (x, y) in pixels from the top left corner. None is the middle.

    Example:
        >>> crops = gl.image_folder("gpuloader-demo/images").map(gl.decode(), gl.random_resized_crop(64))
        >>> pipeline = crops.map(gl.random_rotation(15, interpolation="bilinear", fill=128))
    """
    name = RandomRotation.name
    return RandomRotation(
        _angles(f"{name}'s degrees", degrees),
        warp_filter_name(name, interpolation),
        checks.flag(f"{name}'s expand", expand),
        colour(f"{name}'s fill", fill),
        None if center is None else _pair(f"{name}'s center", center),
    )


@dataclass(frozen=True, repr=False)
class RandomAffine(Op):
    name = "random_affine"
    random = True
    traced = ((name, 6),)
    degrees: Pair
    translate: Pair
    scale: Pair
    shear: tuple[float, ...]
    interpolation: str
    fill: Colour
    center: Pair | None = None

    def declare(self, passes: PassList) -> PassList:
        self.require_bytes(passes)
        return passes.warp(passes.store.size, "affine")

    def edit(self, plan: Plan, keys: Keys) -> None:
        (across, down), extents = self.translate, plan.sizes[:, ::-1]
        low, high = np.transpose(
            [self.degrees, (-across, across), (-down, down), self.scale, self.shear[:2], self.shear[2:]]
        )
        drawn = np.ascontiguousarray(low + (high - low) * uniforms(keys, 6).T)
        drawn[:, 1:3] = np.rint(drawn[:, 1:3] * extents)
        centres = np.full(extents.shape, self.center or extents / 2)
        plan.warp(warps(_inverses(drawn, centres), draw_filters(self.interpolation, keys), self.fill), plan.sizes)
        plan.drawn.append(drawn)


@jit
def _inverses(drawn: Floats, centres: Floats) -> Floats:
    """Of shear, then rotation and scale, about the centre, and then the move. It rounds as torchvision's does."""
    inverses = np.empty((len(drawn), 6))
    for place in range(len(drawn)):
        own, inverse = drawn[place], inverses[place]
        angle, scale, slope, lean = math.radians(own[0]), own[3], math.tan(math.radians(own[4])), math.radians(own[5])
        cos, sin = math.cos(angle - lean) / math.cos(lean), math.sin(angle - lean) / math.cos(lean)
        inverse[0], inverse[1] = (math.cos(angle) - sin * slope) / scale, (cos * slope + math.sin(angle)) / scale
        inverse[3], inverse[4] = -sin / scale, cos / scale
        x, y = centres[place, 0] + own[1], centres[place, 1] + own[2]
        for row in range(2):
            inverse[3 * row + 2] = centres[place, row] - inverse[3 * row] * x - inverse[3 * row + 1] * y
    return inverses


def random_affine(
    degrees: float | Sequence[float],
    translate: Sequence[float] | None = None,
    scale: Sequence[float] | None = None,
    shear: float | Sequence[float] | None = None,
    interpolation: str = "nearest",
    fill: Fill = 0,
    center: Sequence[float] | None = None,
) -> Op:
    """Rotate, move, scale and shear each image at random, as torchvision's `RandomAffine` does. It keeps its size.

    Args:
        degrees: (low, high) of the clockwise angle. One number x stands for (-x, x).
        translate: The largest move (across, down) in either direction, as shares of the width and height from 0 to 1.
            None moves nothing.
        scale: (low, high) of the factor, from 0.01 to 100. None keeps the scale.
        shear: (low, high) of the angle along the x axis, and optionally two more numbers for the y axis, all between
            -90 and 90 degrees. One number x stands for (-x, x). None shears nothing.
        interpolation: "nearest", "bilinear", "bicubic", or "random" for one of the last two, drawn for each image.
        fill: The colour of the area that is uncovered: one level from 0 to 255, or (red, green, blue).
        center: The point that stays in place, as (x, y) in pixels from the top left corner. None is the middle.

    Example:
        >>> crops = gl.image_folder("gpuloader-demo/images").map(gl.decode(), gl.random_resized_crop(64))
        >>> pipeline = crops.map(gl.random_affine(10, translate=(0.1, 0.1), scale=(0.9, 1.1), shear=5))
    """
    name, slants = RandomAffine.name, checks.items(0 if shear is None else shear)
    moves = (0.0, 0.0) if translate is None else _pair(f"{name}'s translate", translate)
    scales = (1.0, 1.0) if scale is None else checks.interval(f"{name}'s scale", scale)
    if not 0.01 <= scales[0] <= scales[1] <= 100:
        raise ValueError(f"{name}'s scale is {scale!r}; pass factors from 0.01 to 100")
    along_x, along_y = (slants[:2], slants[2:]) if len(slants) == 4 else (slants, 0)
    shears = *_angles(f"{name}'s shear", along_x), *_angles(f"{name}'s shear", along_y)
    if max(map(abs, shears)) >= 90:
        raise ValueError(f"{name}'s shear is {shear!r}; pass angles between -90 and 90 degrees")
    return RandomAffine(
        _angles(f"{name}'s degrees", degrees),
        (checks.probability(f"{name}'s translate", moves[0]), checks.probability(f"{name}'s translate", moves[1])),
        scales,
        shears,
        warp_filter_name(name, interpolation),
        colour(f"{name}'s fill", fill),
        None if center is None else _pair(f"{name}'s center", center),
    )


def _pair(name: str, value: Any) -> Pair:
    numbers = [checks.number(name, each) for each in checks.items(value)]
    if len(numbers) != 2 or max(map(abs, numbers)) > checks.MAX_SIDE:
        raise ValueError(f"{name} is {value!r}; pass two numbers, for x and y, of at most {checks.MAX_SIDE:,}")
    return numbers[0], numbers[1]


def _angles(name: str, value: Any) -> Pair:
    bounds = [checks.number(name, each) for each in checks.items(value)]
    bounds = [0.0 - bounds[0], bounds[0]] if len(bounds) == 1 else bounds
    if len(bounds) != 2 or bounds[0] > bounds[1]:
        raise ValueError(f"{name} is {value!r}; pass an angle from 0 up, or (low, high)")
    return bounds[0], bounds[1]
