"""The geometry that ops drew for a batch, one transform after the other, for the fields that follow the image.

In each, `sizes` has every image's height and width afterwards. An image that a transform spares has the identity.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuloader.plan.warps import Padding, Warps
from gpuloader.plan.windows import Pairs


class Cropping(NamedTuple):
    """It may reach outside the image on any side."""

    sizes: Pairs
    corners: Pairs  # top and left
    padding: Padding


class Flipping(NamedTuple):
    sizes: Pairs
    chosen: NDArray[np.bool_]
    axis: int  # 0 mirrors top to bottom, and 1 left to right


class Resizing(NamedTuple):
    sizes: Pairs
    filters: NDArray[np.int64]  # one for each image


class Warping(NamedTuple):
    sizes: Pairs
    records: Warps
    perspective: bool = False
    expands: bool = False  # whether the result was made to hold all of the turned image


Transform = Cropping | Flipping | Resizing | Warping


def taken(transform: Transform, places: NDArray[np.int64]) -> Transform:
    """That of the images at these places."""
    parts: list[Any] = [each[places] if isinstance(each, np.ndarray) else each for each in transform]
    return type(transform)(*parts)
