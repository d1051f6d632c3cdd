"""The records of the Warp pass, which makes an image of any size by looking up where each pixel comes from."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpuloader.core.jit import helper, i64
from gpuloader.plan.filters import NEAREST
from gpuloader.plan.windows import Pairs

Colour = tuple[int, int, int]
Warps = NDArray[Any]

PADDING_MODES = ("constant", "edge", "reflect", "symmetric")
WARP_KINDS = (*PADDING_MODES, "affine", "perspective")
CONSTANT, EDGE, REFLECT, SYMMETRIC, AFFINE, PERSPECTIVE = range(len(WARP_KINDS))

# `map` leads from an output position to its source, as Pillow's coefficients do. An affine warp uses the first six,
# and padding only the two that move.
WARP = np.dtype([("map", np.float64, 8), ("filter", np.int32), ("fill", np.uint8, 4)])
NO_WARP = np.array(((1, 0, 0, 0, 1, 0, 0, 0), NEAREST, 0), WARP)


class Padding(NamedTuple):
    """What a crop shows outside the image."""

    mode: str = "constant"
    fill: Colour = (0, 0, 0)


BLACK = Padding()


def warps(maps: NDArray[np.float64], filters: ArrayLike, fill: Colour) -> Warps:
    records = np.zeros(len(maps), WARP)
    records["map"][:, : maps.shape[1]], records["filter"], records["fill"][:, :3] = maps, filters, fill
    return records


def moves(corners: Pairs, fill: Colour) -> Warps:
    records = np.full(len(corners), NO_WARP)
    records["map"][:, [5, 2]], records["fill"][:, :3] = corners, fill
    return records


def needed_for_padding(corners: Pairs, sizes: Pairs, extents: Pairs) -> tuple[Pairs, Pairs]:
    """The first pixel and the end of those that padded crops show, in any mode."""
    ends = corners + sizes
    first = np.minimum(corners, extents - 1 - np.maximum(ends - extents, 0))
    return np.maximum(first, 0), np.minimum(np.maximum(ends, 1 - corners), extents)


@helper
def reflected(position: int, length: int, repeats: int = 0) -> int:
    """Mirrors a position back inside. With `repeats` 1 the edge's own pixel is mirrored too."""
    period = max(2 * (length - 1 + repeats), 1)
    position %= period
    return min(position, period - repeats - position)


@helper
def padded_position(position: int, length: int, kind: int) -> int:
    """-1 for the fill."""
    if kind == CONSTANT:
        return position if 0 <= position < length else -1
    return min(max(position, 0), length - 1) if kind == EDGE else reflected(position, length, i64(kind == SYMMETRIC))
