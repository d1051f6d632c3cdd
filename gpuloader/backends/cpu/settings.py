"""The static part of a plan, as `render` takes it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuloader.batch.recipe import Recipe
from gpuloader.plan.outline import FILTERS, LAYOUTS

_HWCN_GROUP = 16


class Settings(NamedTuple):
    radii: NDArray[np.int64]  # of each pass's filter
    stores: NDArray[np.bool_]  # whether the pass ends a chain
    layout: int
    group: int  # images that are stored together
    table: NDArray[np.uint8]


def settings(recipe: Recipe, layout: str) -> Settings:
    normalization, layout = (recipe.outline.normalization, layout) if recipe.fused else (None, "NCHW")
    table = normalization.table() if normalization else np.tile(np.arange(256, dtype=np.uint8), 3)
    radii = np.array([FILTERS.index(name) for name in recipe.pass_filters])
    stores = np.isin(np.arange(1, len(radii) + 1) % len(radii), recipe.first_passes)
    group = _HWCN_GROUP if layout == "HWCN" else 1
    return Settings(radii, stores, LAYOUTS.index(layout), group, table.reshape(-1).view(np.uint8))
