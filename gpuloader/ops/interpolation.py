"""The `interpolation` argument."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.core import checks
from gpuloader.core.rng import Keys, uniforms
from gpuloader.ops.base import child_keys
from gpuloader.plan.filters import BICUBIC, BILINEAR, FILTERS, RANDOM, WARP_FILTERS

# Pillow's constants, and the mode that torchvision gives a PIL image as nearest.
_SYNONYMS = {
    0: "nearest",
    1: "lanczos",
    2: "bilinear",
    3: "bicubic",
    4: "box",
    5: "hamming",
    "nearest-exact": "nearest",
}


def filter_name(op: str, interpolation: Any, filters: Sequence[str] = FILTERS) -> str:
    given = getattr(interpolation, "value", interpolation)  # of an InterpolationMode or a Resampling
    given = _SYNONYMS.get(given, given) if type(given) in (int, str) else given
    return checks.choice(f"{op}'s interpolation", given, (*filters, RANDOM))


def warp_filter_name(op: str, interpolation: Any) -> str:
    return filter_name(op, interpolation, WARP_FILTERS)


def draw_filters(name: str, keys: Keys, steps: int | None = None) -> int | NDArray[np.int64]:
    """The filter's number. If it is drawn, one for each image, or for each of their `steps`."""
    if name != RANDOM:
        return FILTERS.index(name)
    draws = uniforms(child_keys(keys, "interpolation"), 1 if steps is None else steps)
    return np.where((draws[0] if steps is None else draws) < 0.5, BILINEAR, BICUBIC)
