"""Finds the picture that a batch's boxes or keypoints count in, and warns where they seem to count otherwise."""

from typing import Any

import numpy as np

from gpuloader.batch.mask_fields import Warn, warn_of_assumption
from gpuloader.codecs.conversion import Doubt
from gpuloader.core.annotations import UNKNOWN, Coordinates
from gpuloader.core.ragged import Indexes, Ragged, owners_of
from gpuloader.plan.orientations import Orientations, turned
from gpuloader.plan.points import Floats, in_pixels

_LEAST_SIDE = 16  # in a smaller image, a box within the first pixel may be meant


def located(name: str, column: Ragged, files: Any, images: Orientations, warn: Warn) -> tuple[Floats, Indexes]:
    """The values in pixels, and for each image the orientation that lays them over it. `files` are the images."""
    if isinstance(column, Coordinates):
        values, sizes = in_pixels(column, images.upright_sizes)
    else:
        values, sizes = column.values.astype(np.float64), np.full(images.sizes.shape, UNKNOWN)
        if isinstance(files, np.ndarray) and files.dtype == object:
            sizes[:] = [getattr(file, "annotated_size", (UNKNOWN, UNKNOWN)) for file in files]
        if values.ndim == 2 and len(values):
            _warn_of_formats(name, values, owners_of(column.starts), images, warn)
    turns, assumed = images.fitting(sizes)
    warn_of_assumption(name, assumed & (np.diff(column.starts) > 0), warn)
    wrong = (sizes > 0).all(axis=1) & (turned(sizes, turns) != images.sizes).any(axis=1)
    for place in np.flatnonzero(wrong)[:1].tolist():
        text = (
            "is {} high and {} wide, but its annotations say {} and {}, so its boxes may not lie on their objects; "
            "`gpuloader check` lists such files"
        )
        warn(place, Doubt("annotated size", text.format(*images.sizes[place], *sizes[place])))
    return values, turns


def _warn_of_formats(name: str, boxes: Floats, owners: Indexes, images: Orientations, warn: Warn) -> None:
    advice = "boxes are left, top, right and bottom in pixels, so convert others in a function before the ops"
    if len(inverted := np.flatnonzero((boxes[:, 2:] < boxes[:, :2]).any(axis=1))):
        text = f"has a box in {name!r} that ends before it starts, as with a width and height in place of its end"
        warn(int(owners[inverted[0]]), Doubt("box format", f"{text}; {advice}"))
    elif 0 < boxes.max() <= 1 and images.sizes.min() >= _LEAST_SIDE:
        warn(int(owners[0]), Doubt("box format", f"has only numbers up to 1 in {name!r}, as shares are; {advice}"))
