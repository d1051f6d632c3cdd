"""Random perspective maps."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpuloader.core import checks
from gpuloader.core.rng import Keys, uniforms
from gpuloader.ops.base import Op
from gpuloader.ops.fill import Fill, colour
from gpuloader.ops.interpolation import draw_filters, warp_filter_name
from gpuloader.plan.passes import PassList
from gpuloader.plan.plan import Plan
from gpuloader.plan.warps import NO_WARP, Colour, warps

Floats = NDArray[np.float64]

_CORNERS = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])[:, :, None]  # (x, y), clockwise from the top left


@dataclass(frozen=True, repr=False)
class RandomPerspective(Op):
    name = "random_perspective"
    random = True
    traced = ((name, 8),)
    distortion_scale: float
    p: float
    interpolation: str
    fill: Colour

    def declare(self, passes: PassList) -> PassList:
        self.require_bytes(passes)
        return passes.warp(passes.store.size, "perspective")

    def edit(self, plan: Plan, keys: Keys) -> None:
        draws, extents = uniforms(keys, 9), plan.sizes.T[::-1]
        inwards = np.floor(draws[1:].reshape(4, 2, -1) * (np.floor(self.distortion_scale * (extents // 2)) + 1))
        entries = _coefficients(np.where(_CORNERS, extents - 1 - inwards, inwards), extents - 1)
        # A tiny image's corners may fall in one line, and then have no map.
        entries[(draws[0] >= self.p) | ~np.isfinite(entries).all(axis=1)] = NO_WARP["map"]
        plan.warp(warps(entries, draw_filters(self.interpolation, keys), self.fill), plan.sizes, perspective=True)
        plan.drawn.append(entries)


def _coefficients(corners: Floats, last: NDArray[np.int64]) -> Floats:
    """Of the map that leads from these corners to the image's, whose last pixel is `last`. Not finite if none does.

    It inverts the map from the unit square, which has a closed form. A solver's rounding would vary by processor.
    """
    points = np.concatenate([corners, np.ones_like(corners[:, :1])], axis=1).transpose(0, 2, 1)
    first, second, third, fourth = points
    # In homogeneous coordinates, these weights make the third corner the sum of the second and fourth, less the first.
    triples = (second, third, fourth), (first, third, fourth), (first, second, third)
    weights = [(np.cross(a, b) * c).sum(axis=1, keepdims=True) for a, b, c in triples]
    origin = weights[0] * first
    across, down = weights[1] * second - origin, weights[2] * fourth - origin
    rows = np.cross(down, origin), np.cross(origin, across), np.cross(across, down)
    entries = np.hstack([rows[0] * last[0][:, None], rows[1] * last[1][:, None], rows[2]])
    entries[(np.prod(weights, axis=0) * (np.cross(first, second) * fourth).sum(axis=1, keepdims=True) == 0)[:, 0]] = 0
    with np.errstate(all="ignore"):
        return np.array(entries[:, :8] / entries[:, 8:], np.float32).astype(np.float64)  # as torchvision rounds them


def random_perspective(
    distortion_scale: float = 0.5, p: float = 0.5, interpolation: str = "bilinear", fill: Fill = 0
) -> Op:
    """Move each image's corners inwards at random, as torchvision's `RandomPerspective` does. It keeps its size.

    If three corners fall in one line, as on an image one pixel wide, the image is left unchanged.

    Args:
        distortion_scale: How far a corner may move, as a share of half the width and height, from 0 to 1.
        p: The probability that an image is changed, from 0 to 1.
        interpolation: "nearest", "bilinear", "bicubic", or "random" for one of the last two, drawn for each image.
        fill: The colour of the area that is uncovered: one level from 0 to 255, or (red, green, blue).

    Example:
        >>> crops = gl.image_folder("gpuloader-demo/images").map(gl.decode(), gl.random_resized_crop(64))
        >>> pipeline = crops.map(gl.random_perspective(0.3, p=0.8))
    """
    name = RandomPerspective.name
    return RandomPerspective(
        checks.probability(f"{name}'s distortion_scale", distortion_scale),
        checks.probability(f"{name}'s p", p),
        warp_filter_name(name, interpolation),
        colour(f"{name}'s fill", fill),
    )
