"""Pillow's resize weights in float64, for the modes that are not RGB.

These modes show a weight's last bit, so the host computes them for both back ends, with the sine that Pillow calls.
"""

import math

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.jit import helper, jit_nogil
from gpuloader.plan.axes import WEIGHT_BITS
from gpuloader.plan.filters import BICUBIC, BILINEAR, BOX, LANCZOS, SUPPORTS

Numbers = NDArray[np.int64]
Floats = NDArray[np.float64]

_MIDDLE, _SWING = float(np.float32(0.54)), float(np.float32(0.46))  # of Hamming's window; Pillow has them in float32


def tap_tables(resizes: Numbers, for_bytes: bool) -> tuple[Floats, Numbers, Numbers]:
    """Each row of `resizes` is a length, a new length and a filter. Returns the taps, and each row's start and stride.

    Each output has its first source pixel, its count of taps, and then their weights. Equal rows share a table.
    """
    distinct, owners = np.unique(resizes, axis=0, return_inverse=True)
    lengths, new_lengths, filters = distinct.T
    strides = 4 + (2 * SUPPORTS[filters] * np.maximum(lengths / new_lengths, 1)).astype(np.int64)
    sizes = strides * new_lengths
    taps, starts = np.zeros(sizes.sum()), np.cumsum(sizes) - sizes
    if len(taps):
        _fill(taps, np.ascontiguousarray(distinct), starts, strides, for_bytes)
    return taps, starts[owners.ravel()], strides[owners.ravel()]


@helper
def _sinc(x: float) -> float:
    return 1.0 if x == 0 else math.sin(x * math.pi) / (x * math.pi)


@helper
def _weight(kind: int, distance: float) -> float:
    x = abs(distance)
    if kind == BILINEAR:
        return max(1 - x, 0.0)
    if kind == BICUBIC:
        return (1.5 * x - 2.5) * x * x + 1 if x < 1 else (((x - 5) * x + 8) * x - 4) * -0.5 if x < 2 else 0.0
    if kind == LANCZOS:
        return _sinc(x) * _sinc(x / 3) if -3 <= distance < 3 else 0.0
    if kind == BOX:
        return 1.0 if -0.5 < distance <= 0.5 else 0.0
    return 1.0 if x == 0 else _sinc(x) * (_MIDDLE + _SWING * math.cos(x * math.pi)) if x < 1 else 0.0


@jit_nogil
def _fill(taps: Floats, resizes: Numbers, starts: Numbers, strides: Numbers, for_bytes: bool) -> None:
    for index in range(len(resizes)):
        length, new_length, kind = resizes[index, 0], resizes[index, 1], resizes[index, 2]
        scale = length / new_length
        support, shrink = SUPPORTS[kind] * max(scale, 1.0), 1 / max(scale, 1.0)
        for output in range(new_length):
            at, centre, total = starts[index] + output * strides[index] + 2, (output + 0.5) * scale, 0.0
            first, end = max(int(centre - support + 0.5), 0), min(int(centre + support + 0.5), length)
            taps[at - 2], taps[at - 1] = first, end - first
            for tap in range(end - first):
                taps[at + tap] = _weight(kind, (first + tap - centre + 0.5) * shrink)
                total += taps[at + tap]
            for tap in range(at, at + end - first if total else at):
                weight = taps[tap] / total
                if for_bytes:  # Pillow's fixed point. Sums of such weights times bytes are exact in float64 too.
                    weight = int((-0.5 if weight < 0 else 0.5) + weight * (1 << WEIGHT_BITS)) / (1 << WEIGHT_BITS)
                taps[tap] = weight
