"""Images of any type and number of channels as RGB bytes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.plan.passes import Store

_GROUND = 200  # what shows through transparent pixels


def as_rgb(image: NDArray[Any], store: Store) -> NDArray[np.uint8]:
    """`image` is (height, width, channels): gray, RGB or RGBA."""
    colours = _levels(image[..., :3], store)
    if image.shape[2] == 4:
        alpha = image[..., 3:] / 255 if image.dtype == np.uint8 else stretched(image[..., 3:], flat=1)
        colours = colours * alpha + _GROUND * (1 - alpha)
    return np.array(np.broadcast_to(np.rint(colours), (*image.shape[:2], 3)), np.uint8)


def stretched(values: NDArray[Any], flat: float = 0.5) -> NDArray[np.float64]:
    """From 0 for the least finite value, and for NaN, to 1 for the greatest. Values that are all equal give `flat`."""
    values = values.astype(np.float64)
    finite = values[np.isfinite(values)]
    if not finite.size or finite.min() == finite.max():
        return np.where(np.isnan(values), 0, flat)
    return np.asarray(np.nan_to_num(((values - finite.min()) / np.ptp(finite)).clip(0, 1)))


def _levels(colours: NDArray[Any], store: Store) -> NDArray[Any]:
    if colours.dtype == np.uint8:
        return colours
    levels, values = store.levels[: colours.shape[2]], colours.astype(np.float32)
    # One channel may have had 16 bits or floats before `normalize`, which then gives values that no byte does.
    of_bytes = len(levels) == 3 or np.isin(values[values != 0], levels.astype(colours.dtype).astype(np.float32)).all()
    if not (store.normalization and of_bytes):
        return 255 * stretched(colours)
    return np.asarray(((values - levels[:, 0]) / (levels[:, -1] - levels[:, 0]) * 255).clip(0, 255))
