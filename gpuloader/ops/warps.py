"""Affine maps as Pillow takes them: from an output position to its source."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpuloader.core import checks

Maps = NDArray[np.float64]  # (..., 6)
Colour = tuple[int, int, int]

_IDENTITY = 1.0, 0.0, 0.0, 0.0, 1.0, 0.0
SHEAR_X, MOVE_X, SHEAR_Y, MOVE_Y = 1, 2, 3, 5


def with_entry(entry: int, values: ArrayLike) -> Maps:
    maps = np.tile(_IDENTITY, (*np.shape(values), 1))
    maps[..., entry] = values
    return maps


def rotations(degrees: ArrayLike) -> Maps:
    """About the corner, with Pillow's rounding."""
    angles = -np.radians(np.asarray(degrees) % 360.0)
    cos, sin, zero = np.round(np.cos(angles), 15), np.round(np.sin(angles), 15), np.zeros_like(angles)
    return np.stack([cos, sin, zero, -sin, cos, zero], axis=-1)


def about_centre(maps: Maps, size: NDArray[np.int64]) -> Maps:
    """The same maps about the centre of images of these heights and widths."""
    (a, b, _, d, e, _), y, x = np.moveaxis(maps, -1, 0), size[0] / 2, size[1] / 2
    return np.stack([a, b, a * -x + b * -y + x, d, e, d * -x + e * -y + y], axis=-1)


def colour(name: str, value: Any) -> Colour:
    levels = [checks.number(name, level) for level in checks.items(0 if value is None else value)]
    if len(levels) not in (1, 3) or not all(0 <= level <= 255 for level in levels):
        raise ValueError(f"{name} is {value!r}; pass one level from 0 to 255, or three for red, green and blue")
    red, green, blue = map(int, (levels * 3)[:3])
    return red, green, blue
