"""Ops that apply one fixed effect, with some probability."""

from dataclasses import dataclass

import numpy as np

from gpuloader.core import checks
from gpuloader.core.rng import Keys, uniforms
from gpuloader.ops.base import Op
from gpuloader.ops.effect import EffectOp, Sides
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

    def draw(self, keys: Keys, size: Sides) -> Effects:
        return effects(np.where(uniforms(keys, 1) < self.p, self.kind, Kind.NONE), self.value)

    def __repr__(self) -> str:
        return f"{self.name}({self.arguments}p={self.p})"


def _op(name: str, kind: Kind, p: float, value: float = 0, arguments: str = "") -> Op:
    return SimpleEffect(name, kind, value, checks.probability(f"{name}'s p", p), arguments)


def random_grayscale(p: float = 0.1) -> Op:
    """Turn images gray at random, as torchvision's `RandomGrayscale` does. They keep three channels.

    Args:
        p: The probability that an image is changed, from 0 to 1.

    Example:
        >>> red_pixel = gl.from_tensors(np.uint8([[[255, 0, 0]]]))
        >>> next(iter(gl.Loader(red_pixel.map(gl.random_grayscale(p=1))))).tolist()
        [[[76, 76, 76]]]
    """
    return _op("random_grayscale", Kind.SATURATION, p)


def random_solarize(threshold: float, p: float = 0.5) -> Op:
    """Invert the bright values of images at random, as torchvision's `RandomSolarize` does.

    Args:
        threshold: The lowest level that is inverted, from 0 to 255. A fraction between 0 and 1 is refused.
        p: The probability that an image is changed, from 0 to 1.

    Example:
        >>> pixel = gl.from_tensors(np.uint8([[[0, 100, 200]]]))
        >>> next(iter(gl.Loader(pixel.map(gl.random_solarize(128, p=1))))).tolist()
        [[[0, 100, 55]]]
    """
    if not 0 <= checks.number("random_solarize's threshold", threshold) <= 256 or 0 < threshold < 1:
        raise ValueError(f"random_solarize's threshold is {threshold}; pass a level from 0 to 255, such as 128")
    return _op("random_solarize", Kind.SOLARIZE, p, threshold, f"threshold={threshold}, ")


def random_posterize(bits: int, p: float = 0.5) -> Op:
    """Clear the low bits of images at random, as torchvision's `RandomPosterize` does.

    Args:
        bits: How many of each value's highest bits to keep, from 0 to 8.
        p: The probability that an image is changed, from 0 to 1.

    Example:
        >>> pixel = gl.from_tensors(np.uint8([[[0, 100, 200]]]))
        >>> next(iter(gl.Loader(pixel.map(gl.random_posterize(2, p=1))))).tolist()
        [[[0, 64, 192]]]
    """
    bits = checks.integer("random_posterize's bits", bits, 0, 8)
    return _op("random_posterize", Kind.POSTERIZE, p, bits, f"bits={bits}, ")


def random_equalize(p: float = 0.5) -> Op:
    """Even out the histogram of each channel at random, as torchvision's `RandomEqualize` does.

    Args:
        p: The probability that an image is changed, from 0 to 1.

    Example:
        >>> crops = gl.image_folder("gpuloader-demo/images").map(gl.decode(), gl.random_resized_crop(64))
        >>> pipeline = crops.map(gl.random_equalize(p=0.2))
    """
    return _op("random_equalize", Kind.EQUALIZE, p)


def random_autocontrast(p: float = 0.5) -> Op:
    """Stretch each channel to the full range at random, as torchvision's `RandomAutocontrast` does.

    Args:
        p: The probability that an image is changed, from 0 to 1.

    Example:
        >>> two_pixels = gl.from_tensors(np.uint8([[[10, 20, 30], [61, 71, 81]]]))
        >>> next(iter(gl.Loader(two_pixels.map(gl.random_autocontrast(p=1))))).tolist()
        [[[0, 0, 0], [255, 255, 255]]]
    """
    return _op("random_autocontrast", Kind.AUTOCONTRAST, p)


def random_invert(p: float = 0.5) -> Op:
    """Turn images into their negatives at random, as torchvision's `RandomInvert` does.

    Args:
        p: The probability that an image is changed, from 0 to 1.

    Example:
        >>> pixel = gl.from_tensors(np.uint8([[[0, 100, 200]]]))
        >>> next(iter(gl.Loader(pixel.map(gl.random_invert(p=1))))).tolist()
        [[[255, 155, 55]]]
    """
    return _op("random_invert", Kind.SOLARIZE, p)


def random_sharpness(factor: float, p: float = 0.5) -> Op:
    """Sharpen or soften images at random, as torchvision's `RandomAdjustSharpness` does.

    Args:
        factor: From 0 to 255. 0 gives a blurred image, 1 the original, and 2 a sharper one.
        p: The probability that an image is changed, from 0 to 1.

    Example:
        >>> crops = gl.image_folder("gpuloader-demo/images").map(gl.decode(), gl.random_resized_crop(64))
        >>> pipeline = crops.map(gl.random_sharpness(2, p=0.3))
    """
    if not 0 <= checks.number("random_sharpness's factor", factor) <= 255:
        raise ValueError(f"random_sharpness's factor is {factor}; pass one from 0 to 255, such as 2")
    return _op("random_sharpness", Kind.SHARPNESS, p, factor, f"factor={factor}, ")


@dataclass(frozen=True, repr=False)
class Grayscale(EffectOp):
    name = "grayscale"
    random = False
    steps = (frozenset([Kind.SATURATION]),)

    def draw(self, keys: Keys, size: Sides) -> Effects:
        return effects(np.full(size[:1].shape, Kind.SATURATION), 0)


def grayscale() -> Op:
    """Turn every image gray, as torchvision's `Grayscale(3)` does. It keeps three channels, which are equal.

    Example:
        >>> red_pixel = gl.from_tensors(np.uint8([[[255, 0, 0]]]))
        >>> next(iter(gl.Loader(red_pixel.map(gl.grayscale())))).tolist()
        [[[76, 76, 76]]]
    """
    return Grayscale()
