"""Affine maps as Pillow takes them: from an output position to its source."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpuloader.plan.windows import Pairs

Maps = NDArray[np.float64]  # (..., 6)

_IDENTITY = 1.0, 0.0, 0.0, 0.0, 1.0, 0.0
SHEAR_X, MOVE_X, SHEAR_Y, MOVE_Y = 1, 2, 3, 5


def with_entry(entry: int, values: ArrayLike) -> Maps:
    maps = np.tile(_IDENTITY, (*np.shape(values), 1))
    maps[..., entry] = values
    return maps


def rotations(degrees: ArrayLike) -> Maps:
    """About the corner, with Pillow's rounding."""
    angles = -np.radians(np.asarray(degrees) % 360.0)
    # To 15 decimals. np.round's product in float64 would itself round, and so make ties that are none.
    cos, sin = np.rint(np.array([np.cos(angles), np.sin(angles)], np.longdouble) * 10**15).astype(np.float64) / 1e15
    zero = np.zeros_like(angles)
    return np.stack([cos, sin, zero, -sin, cos, zero], axis=-1)


def about_centre(maps: Maps, size: ArrayLike) -> Maps:
    """The same maps about the centre of images of these heights and widths."""
    heights, widths = np.asarray(size)
    return _about(maps, widths / 2, heights / 2)


def _about(maps: Maps, x: Any, y: Any) -> Maps:
    a, b, _, d, e, _ = np.moveaxis(maps, -1, 0)
    return np.stack([a, b, a * -x + b * -y + x, d, e, d * -x + e * -y + y], axis=-1)


def rotated(
    degrees: NDArray[np.float64], sizes: Pairs, expand: bool, centre: tuple[float, float] | None = None
) -> tuple[Maps, Pairs]:
    """The maps of Pillow's `rotate`, and the sizes of its results."""
    maps = _about(rotations(degrees), *centre) if centre else about_centre(rotations(degrees), sizes.T)
    if not expand:
        return maps, sizes
    rows, (heights, widths) = maps.reshape(-1, 2, 3).T, sizes.T  # rows: by entry, then x or y, then image
    corners = [rows[0] * x + rows[1] * y + rows[2] for x in (0, widths) for y in (0, heights)]
    new = (np.ceil(np.max(corners, axis=0)) - np.floor(np.min(corners, axis=0))).astype(np.int64)
    if not centre:  # Pillow transposes instead, which never adds a row or column
        new = np.where(degrees % 180 == 90, sizes.T, new)
    maps[:, [MOVE_X, MOVE_Y]] = (rows[0] * (-(new[0] - widths) / 2) + rows[1] * (-(new[1] - heights) / 2) + rows[2]).T
    return maps, np.ascontiguousarray(new[::-1].T)
