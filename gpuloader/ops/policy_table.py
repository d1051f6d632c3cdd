"""The operations of torchvision's policies. Their magnitudes come in bins, so all choices fit a table."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuloader.ops import maps
from gpuloader.ops.effect import Sides
from gpuloader.plan.effects import Effects, Kind, effects

Indexes = NDArray[np.int64]

OPERATIONS = (
    *("Identity", "ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate"),
    *("Brightness", "Color", "Contrast", "Sharpness", "Posterize", "Solarize", "AutoContrast", "Equalize", "Invert"),
)
_MOVE_X, _MOVE_Y, _ROTATE = map(OPERATIONS.index, ("TranslateX", "TranslateY", "Rotate"))
_ENHANCEMENTS = Kind.BRIGHTNESS, Kind.SATURATION, Kind.CONTRAST, Kind.SHARPNESS
KINDS = frozenset([Kind.AFFINE, *_ENHANCEMENTS, Kind.POSTERIZE, Kind.SOLARIZE, Kind.AUTOCONTRAST, Kind.EQUALIZE])


class Magnitudes(NamedTuple):
    """The number of bins, and what the last one stands for."""

    bins: int
    shear: float = 0.3
    degrees: float = 30.0
    enhancement: float = 0.9
    bits: tuple[int, int] = (8, 4)  # in the first bin and the last
    v1: bool = False  # its thresholds for Solarize round otherwise than v2's


def chosen(magnitudes: Magnitudes, ops: Indexes, bins: Indexes, signs: Indexes, size: Sides, moves: Any) -> Effects:
    """Moves and rotations depend on each image's size. `moves` are the largest, down and across."""
    records = _table(magnitudes)[ops, bins, signs]
    entries = records["values"]
    for op, entry, most in (_MOVE_X, maps.MOVE_X, moves[1]), (_MOVE_Y, maps.MOVE_Y, moves[0]):
        entries[..., entry] *= np.where(ops == op, np.trunc(_spaced(0.0, most, magnitudes.bins, bins)), 1)
    np.copyto(entries, maps.about_centre(entries, size), where=(ops == _ROTATE)[..., None])
    return records


@functools.lru_cache(32)
def _table(magnitudes: Magnitudes) -> Effects:
    """By operation, bin and sign."""
    bins, shear, degrees, enhancement, (most_bits, least_bits), v1 = magnitudes
    every = np.arange(bins)

    def signed(most: float) -> NDArray[np.float64]:
        return _spaced(0.0, most, bins, every)[:, None] * [1, -1]

    def unsigned(kind: Kind, values: NDArray[np.float64] | float = 0.0) -> Effects:
        return effects(np.full((bins, 2), kind), np.reshape(values, (-1, 1)))

    shears = [[math.tan(math.radians(math.degrees(math.atan(each)))) for each in pair] for pair in signed(shear)]
    warps = [
        *(maps.with_entry(entry, shears) for entry in (maps.SHEAR_X, maps.SHEAR_Y)),
        *(maps.with_entry(entry, [[-1, 1]] * bins) for entry in (maps.MOVE_X, maps.MOVE_Y)),
        maps.rotations(signed(degrees)),
    ]
    bits = np.rint(most_bits - every.astype(np.float32) / np.float32((bins - 1) / (most_bits - least_bits)))
    return np.stack(
        [
            unsigned(Kind.NONE),
            *(effects(np.full((bins, 2), Kind.AFFINE), *np.moveaxis(each, -1, 0)) for each in warps),
            *(effects(np.full((bins, 2), kind), 1.0 + signed(enhancement)) for kind in _ENHANCEMENTS),
            unsigned(Kind.POSTERIZE, bits),
            unsigned(Kind.SOLARIZE, _spaced(255.0, 0.0, bins, every) if v1 else 255.0 * _spaced(1.0, 0.0, bins, every)),
            unsigned(Kind.AUTOCONTRAST),
            unsigned(Kind.EQUALIZE),
            unsigned(Kind.SOLARIZE),
        ]
    )


def _spaced(first: float, last: Any, count: int, index: Indexes) -> NDArray[np.float64]:
    """Entries of torch.linspace in float32, which counts from the nearer end."""
    start, end = np.float32(first), np.asarray(last, np.float32)
    step = ((end - start) / np.float32(count - 1)).astype(np.float64)
    values = np.where(index < count // 2, float(start) + step * index, end - step * (count - 1 - index))
    return values.astype(np.float32).astype(np.float64)
