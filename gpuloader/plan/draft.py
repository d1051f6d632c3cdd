"""Chooses the scale at which a JPEG is decoded for `decode(draft=True)`, and fits the first windows to it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.plan.windows import Windows

MOST_HALVINGS = 3


def choose_drafts(headers: NDArray[Any], firsts: Sequence[list[Windows]]) -> None:
    """Lower each header's `draft` until no view's resize enlarges. `firsts` are the views' first entries in a plan."""
    for source, *resized in firsts:
        scales = source["length"] // resized[0]["extent"] if resized else np.ones(source.shape, np.int64)
        scales[(source["low"] > 0) | (source["high"] < source["length"])] = 1  # padding would change its width
        halvings = np.log2(np.maximum(scales.min(axis=1), 1)).astype(np.int64)
        headers["draft"] = np.minimum(headers["draft"], halvings)


def drafted(windows: Windows, headers: NDArray[Any]) -> Windows:
    """They get every pixel of the smaller image that they touch."""
    halvings, scaled = headers["draft"][:, None], windows.copy()
    first = np.minimum(windows["start"], windows["start"] + windows["step"] * (windows["length"] - 1))
    first, last = first >> halvings, first + windows["length"] - 1 >> halvings
    scaled["extent"], scaled["length"] = -(-windows["extent"] >> halvings), last + 1 - first
    scaled["start"] = np.where(windows["step"] > 0, first, last)
    scaled["high"] = np.where(halvings, scaled["length"], windows["high"])
    return scaled
