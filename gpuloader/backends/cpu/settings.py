"""The static part of a plan, as `render` takes it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuloader.outline import FILTERS, LAYOUTS, Outline

_HWCN_GROUP = 16


class Settings(NamedTuple):
    radii: NDArray[np.int64]  # of each pass's filter
    layout: int
    group: int  # images that are stored together
    table: NDArray[np.uint8]


def settings(outline: Outline, layout: str) -> Settings:
    table = outline.normalization.table() if outline.normalization else np.tile(np.arange(256, dtype=np.uint8), 3)
    radii = np.array([FILTERS.index(name) for name in outline.pass_filters])
    return Settings(
        radii, LAYOUTS.index(layout), _HWCN_GROUP if layout == "HWCN" else 1, table.reshape(-1).view(np.uint8)
    )
