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


def rotations(degrees: ArrayLike, size: tuple[int, int]) -> Maps:
    """About the centre, with Pillow's rounding."""
    angles, y, x = -np.radians(np.asarray(degrees) % 360.0), size[0] / 2, size[1] / 2
    cos, sin = np.round(np.cos(angles), 15), np.round(np.sin(angles), 15)
    return np.stack([cos, sin, cos * -x + sin * -y + x, -sin, cos, -sin * -x + cos * -y + y], axis=-1)


def colour(name: str, value: Any) -> Colour:
    levels = [checks.number(name, level) for level in checks.items(0 if value is None else value)]
    if len(levels) not in (1, 3) or not all(0 <= level <= 255 for level in levels):
        raise ValueError(f"{name} is {value!r}; pass one level from 0 to 255, or three for red, green and blue")
    red, green, blue = map(int, (levels * 3)[:3])
    return red, green, blue
