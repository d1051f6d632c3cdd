"""Ops that resize each image by a random factor, and keep its aspect ratio."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.core import checks
from gpuloader.core.rng import Keys, uniforms
from gpuloader.ops.base import Op
from gpuloader.ops.interpolation import draw_filters, filter_name
from gpuloader.plan.passes import PassList
from gpuloader.plan.plan import Plan
from gpuloader.plan.points import Floats
from gpuloader.plan.windows import Pairs

_MOST_SCALE = 100


@dataclass(frozen=True, repr=False)
class RandomSize(Op):
    random = True
    interpolation: str

    @property
    def traced(self) -> tuple[tuple[str, int], ...]:
        return ((self.name, 2),)

    @abstractmethod
    def new_sizes(self, sizes: Pairs, draws: Floats) -> NDArray[np.floating[Any]]:
        """From a uniform draw for each image. They are rounded down, so the arithmetic must be torchvision's."""

    def declare(self, passes: PassList) -> PassList:
        self.require_bytes(passes)
        return passes.resize(None, self.interpolation)

    def edit(self, plan: Plan, keys: Keys) -> None:
        sizes = np.maximum(self.new_sizes(plan.sizes, uniforms(keys, 1)[0]).astype(np.int64), 1)
        plan.resize(sizes, draw_filters(self.interpolation, keys))
        plan.drawn.append(sizes)


@dataclass(frozen=True, repr=False)
class ScaleJitter(RandomSize):
    name = "scale_jitter"
    size: tuple[int, int]
    scale: tuple[float, float]

    def new_sizes(self, sizes: Pairs, draws: Floats) -> NDArray[np.floating[Any]]:
        factors = np.multiply((self.size / sizes).min(axis=1), np.interp(draws, (0, 1), self.scale), dtype=np.float32)
        return np.asarray(sizes.astype(np.float32) * factors[:, None])


def scale_jitter(size: int | Sequence[int], scale: Sequence[float] = (0.1, 2.0), interpolation: str = "bilinear") -> Op:
    """Resize each image to fit inside `size`, times a random factor, as torchvision's `ScaleJitter` does.

    A crop that pads should follow, or `batch(..., pad_to=)`.

    Args:
        size: (height, width) in pixels, or one number for a square; each from 1 to 16,384. torchvision's own class
            takes its two numbers as the width and the height.
        scale: (low, high) of the factor, up to 100.
        interpolation: As in `resize`.

    Example:
        >>> images = gl.image_folder("gpuloader-demo/images").map(gl.decode())
        >>> images.map(gl.scale_jitter(64), gl.random_crop(64, pad_if_needed=True)).element_spec["image"].shape
        (64, 64, 3)
    """
    name = ScaleJitter.name
    scales = checks.interval(f"{name}'s scale", scale)
    if scales[1] > _MOST_SCALE:
        raise ValueError(f"{name}'s scale is {scale!r}; pass factors up to {_MOST_SCALE}")
    return ScaleJitter(filter_name(name, interpolation), checks.size(f"{name}'s size", size), scales)


@dataclass(frozen=True, repr=False)
class RandomShortestSize(RandomSize):
    name = "random_shortest_size"
    sizes: tuple[int, ...]
    max_size: int | None

    def new_sizes(self, sizes: Pairs, draws: Floats) -> Floats:
        shorter = np.array(self.sizes)[(draws * len(self.sizes)).astype(np.int64)]
        factors = np.minimum(shorter / sizes.min(axis=1), (self.max_size or np.inf) / sizes.max(axis=1))
        return np.asarray(sizes * factors[:, None])


def random_shortest_size(
    sizes: int | Sequence[int], max_size: int | None = None, interpolation: str = "bilinear"
) -> Op:
    """Resize each image's shorter side to one of several lengths, as torchvision's `RandomShortestSize` does.

    The images keep sizes of their own, which `batch(..., pad_to=)` takes.

    Args:
        sizes: The lengths to draw from, in pixels, each from 1 to 16,384.
        max_size: A limit on the longer side; an image that would exceed it is made smaller. None sets no limit.
        interpolation: As in `resize`.

    Example:
        >>> images = gl.image_folder("gpuloader-demo/images").map(gl.decode())
        >>> pipeline = images.map(gl.random_shortest_size([48, 56, 64], max_size=96)).batch(8, pad_to=32)
    """
    name, given = RandomShortestSize.name, list(sizes) if isinstance(sizes, range) else checks.items(sizes)
    if not given:
        raise ValueError(f"{name} got no sizes; pass a list, such as [640, 800]")
    return RandomShortestSize(
        filter_name(name, interpolation),
        tuple(checks.integer(f"one of {name}'s sizes", each, 1, checks.MAX_SIDE) for each in given),
        None if max_size is None else checks.integer(f"{name}'s max_size", max_size, 1, checks.MAX_SIDE),
    )


@dataclass(frozen=True, repr=False)
class RandomResize(RandomSize):
    name = "random_resize"
    min_size: int
    max_size: int

    def new_sizes(self, sizes: Pairs, draws: Floats) -> Floats:
        shorter = self.min_size + (draws * (self.max_size - self.min_size)).astype(np.int64)
        return np.asarray(sizes * shorter[:, None] / sizes.min(axis=1, keepdims=True))


def random_resize(min_size: int, max_size: int, interpolation: str = "bilinear") -> Op:
    """Resize each image's shorter side to a random length, as torchvision's `RandomResize` does.

    The sizes are those of `resize`, where `random_shortest_size` may round a side down by one pixel.

    Args:
        min_size: The least length of the shorter side in pixels, from 1 to 16,384.
        max_size: One more than its greatest length, so it must be above `min_size`. It does not limit the longer side.
        interpolation: As in `resize`.

    Example:
        >>> images = gl.image_folder("gpuloader-demo/images").map(gl.decode())
        >>> pipeline = images.map(gl.random_resize(32, 128), gl.random_crop(64, pad_if_needed=True)).batch(8)
    """
    name = RandomResize.name
    least = checks.integer(f"{name}'s min_size", min_size, 1, checks.MAX_SIDE)
    end = checks.integer(f"{name}'s max_size", max_size, least + 1, checks.MAX_SIDE + 1)
    return RandomResize(filter_name(name, interpolation), least, end)
