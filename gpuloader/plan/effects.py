"""The records of the Effect and Store passes, which ops fill and back ends carry out.

An effect maps a uint8 image to another of its size. Erasures and the mix act on the normalized values.
"""

import functools
import statistics
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Effects = NDArray[Any]


class Kind(IntEnum):
    """Each comment gives the record's `values`."""

    NONE = 0
    # These need only a table of levels for each channel.
    BRIGHTNESS = 1  # factor
    POSTERIZE = 2  # bits to keep
    SOLARIZE = 3  # the first level to invert
    SOLARIZE_ADD = 4  # what is added to levels below 128
    SHIFT = 5  # what is added to red, green and blue
    # These also need the image's statistics for it.
    CONTRAST = 6  # factor. In a pass that has RECOLOUR, that kind's other five values may follow, and then apply too
    AUTOCONTRAST = 7
    EQUALIZE = 8
    # These read a whole pixel, or several.
    SATURATION = 9  # factor
    HUE = 10  # turn, in 256ths
    SHARPNESS = 11  # factor
    BLUR = 12  # the vertical and the horizontal radius
    AFFINE = 13  # the affine map from an output position to its source
    ERASE = 14  # top, left, bottom, right
    BOX_BLUR = 15  # the box's whole radius, the weight of a pixel in it, and that of the pixel at either end
    # In turn: the factors of brightness and saturation, the hue's turn or -1, and the source of red, green and blue.
    RECOLOUR = 16


FIRST_STATISTIC, LAST_TABLE = Kind.CONTRAST, Kind.EQUALIZE
MAX_RADIUS, BLUR_BITS = 15, 15
BOX_PASSES, BOX_BITS = 3, 24  # along each axis; together they reach at most MAX_RADIUS
NORMAL_BITS = 12
ROLL, FLIP = range(2)

EFFECT = np.dtype(
    [
        ("values", np.float64, 6),
        ("kind", np.int32),
        ("filter", np.int32),  # of a warp
        ("fill", np.uint16, 4),  # red, green, blue and a spare
        ("weights", np.uint16, (2, MAX_RADIUS + 1)),  # of a blur, from the centre out
    ]
)

_BOX = [(name, np.int32) for name in ("top", "left", "bottom", "right")]
# With `noisy`, each pixel draws from the key instead of taking the value.
ERASURE = np.dtype([("key", np.uint64), *_BOX, ("value", np.float32, 3), ("noisy", np.int32)])
# Inside the box an image is its partner. Outside it is a weighted sum of both, unless `other` is 0.
MIX = np.dtype([*_BOX, ("own", np.float32), ("other", np.float32), ("pairing", np.int32), ("spare", np.int32)])
NO_MIX = np.zeros(1, MIX)


def effects(kinds: ArrayLike, *values: ArrayLike) -> Effects:
    """One for each of `kinds`."""
    records = np.zeros(np.shape(kinds), EFFECT)
    records["kind"] = kinds
    for index, value in enumerate(values):
        records["values"][..., index] = value
    return records


def needs_table(kinds: frozenset[Kind]) -> bool:
    return any(Kind.NONE < kind <= LAST_TABLE for kind in kinds)


@functools.cache
def normal_values() -> NDArray[np.float32]:
    """Equally likely values of N(0, 1). A table gives the same bits on every device."""
    shares = (np.arange(2**NORMAL_BITS) + 0.5) / 2**NORMAL_BITS
    return np.array(list(map(statistics.NormalDist().inv_cdf, shares)), np.float32)


def partners(count: int, pairing: int) -> NDArray[np.int64]:
    places = np.arange(count)
    return places[::-1] if pairing == FLIP else np.roll(places, 1)
