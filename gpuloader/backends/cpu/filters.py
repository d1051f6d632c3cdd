"""Pillow's resampling filters, in float64. The twin of filters.cuh."""

import math

import numpy as np

from gpuloader.core.jit import helper
from gpuloader.plan.filters import BILINEAR, BOX, LANCZOS

_MIDDLE, _SWING = float(np.float32(0.54)), float(np.float32(0.46))  # of Hamming's window; Pillow has them in float32


@helper
def _sin_pi(x: float) -> float:
    """sin(pi x) for x from 0 to 3, by its series, since CUDA's sin and the host's do not round alike."""
    turns = int(x + 0.5)
    angle, total = (x - turns) * math.pi, 1.0
    for n in range(22, 0, -2):
        total = 1 - total * (angle * angle) * (1.0 / (n * (n + 1)))
    return -angle * total if turns % 2 else angle * total


@helper
def _sinc(x: float) -> float:
    return 1.0 if x == 0 else _sin_pi(x) / (x * math.pi)


@helper
def _rare_filter(kind: int, distance: float) -> float:
    x = abs(distance)
    if kind == LANCZOS:
        return _sinc(x) * _sinc(x / 3) if x < 3 else 0.0
    if kind == BOX:
        return 1.0 if -0.5 < distance <= 0.5 else 0.0
    return 1.0 if x == 0 else _sinc(x) * (_MIDDLE + _SWING * _sin_pi(x + 0.5)) if x < 1 else 0.0


@helper
def filter_weight(kind: int, distance: float) -> float:
    x = abs(distance)
    if kind == BILINEAR:
        return max(1 - x, 0.0)
    if kind >= LANCZOS:  # apart, so that this function stays small enough to be inlined
        return _rare_filter(kind, distance)
    if x < 1:
        return (1.5 * x - 2.5) * x * x + 1
    return (((x - 5) * x + 8) * x - 4) * -0.5 if x < 2 else 0.0
