"""Masks take Pillow's nearest pixel, so any chain of transforms comes to one lookup for each pixel of the result.

Crops, padding, flips and resizes keep the axes apart, and fold into a table of rows and one of columns. A warp starts a
new pair of tables. A back end walks from the last pair to the first, and gives the fill wherever it lands outside.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.jit import jit
from gpuloader.core.ragged import Indexes
from gpuloader.plan.axes import FIRST_TRANSPOSED, MIRRORED
from gpuloader.plan.geometry import Cropping, Flipping, Transform, Warping
from gpuloader.plan.mask_planes import MaskPlanes
from gpuloader.plan.warps import BLACK, NO_WARP, PADDING_MODES, padded_position
from gpuloader.plan.windows import Pairs

Tables = NDArray[np.int32]  # (images, 2, longest side): for each row and column its source, or -1

NO_MAP, AFFINE_MAP, PERSPECTIVE_MAP = range(3)
# A warp of this `kind`, whose result has `warped` rows and columns, and then the tables, which have `size` entries.
SEGMENT = np.dtype(
    [
        ("map", np.float64, 8),
        ("tables", np.int64, 2),
        ("size", np.int32, 2),
        ("warped", np.int32, 2),
        ("kind", np.int64),
    ]
)


@dataclass(frozen=True)
class Lookup:
    """A column: a field of masks, whose planes a back end makes."""

    shape: tuple[int, ...]
    fill: NDArray[Any]  # of no dimensions, and of the field's type
    segments: NDArray[Any]  # (images that were read, warps + 1)
    tables: NDArray[np.int32]
    sources: NDArray[Any]  # by rising `plane`. A plane has one, or none if it is padding, or four in a mosaic
    first_sources: Indexes  # of each plane, and the end of the last
    values: NDArray[Any]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.fill.dtype


def lower_masks(
    masks: MaskPlanes, upright: Pairs, transforms: list[Transform], planes: Indexes, shape: tuple[int, ...], fill: Any
) -> Lookup:
    """Each of the masks goes into that one of `planes`. The last two of `shape` may be larger than the results."""
    sources = masks.sources.copy()
    sources["plane"], turned = planes, masks.orientations[sources["image"]] >= FIRST_TRANSPOSED
    for member in "corner", "size", "steps":
        sources[member][turned] = sources[member][turned, ::-1]
    sources = sources[np.argsort(planes, kind="stable")]
    canvas = np.tile(shape[-2:], (len(upright), 1))
    segments, tables = _segments(masks.orientations, upright, [*transforms, Cropping(canvas, 0 * canvas, BLACK)])
    first_sources = np.searchsorted(sources["plane"], np.arange(np.prod(shape[:-2]) + 1))
    return Lookup(shape, np.array(fill, masks.values.dtype), segments, tables, sources, first_sources, masks.values)


def _segments(orientations: Indexes, sizes: Pairs, transforms: list[Transform]) -> tuple[NDArray[Any], NDArray[Any]]:
    warps = sum(isinstance(each, Warping) for each in transforms)
    segments, finished = np.zeros((len(sizes), warps + 1), SEGMENT), list[Tables]()
    tables = _whole(sizes, MIRRORED[orientations] > 0)

    def finish() -> None:
        own, before = segments[:, len(finished)], sum(each.size for each in finished)
        own["size"], own["tables"] = sizes, before + tables.shape[2] * np.arange(sizes.size).reshape(-1, 2)
        finished.append(tables.ravel())

    for each in transforms:
        if isinstance(each, Warping):
            finish()
            own, maps = segments[:, len(finished)], each.records["map"]
            own["map"], own["warped"] = maps, each.sizes
            own["kind"] = (maps != NO_WARP["map"]).any(axis=1) * (PERSPECTIVE_MAP if each.perspective else AFFINE_MAP)
            tables = _whole(each.sizes, np.zeros(sizes.shape, bool))
        elif isinstance(each, Cropping):
            tables = _cropped(tables, sizes, each.corners, each.sizes, PADDING_MODES.index(each.padding.mode))
        elif isinstance(each, Flipping):
            _flip(tables, sizes, each.chosen, each.axis)
        else:
            tables = _resized(tables, sizes, each.sizes)
        sizes = each.sizes
    finish()
    return segments, np.concatenate(finished)


def _whole(sizes: Pairs, mirrored: NDArray[np.bool_]) -> Tables:
    positions = np.arange(sizes.max(), dtype=np.int32)
    return np.where(mirrored[..., None], sizes[..., None].astype(np.int32) - 1 - positions, positions)


@jit
def _cropped(tables: Tables, before: Pairs, corners: Pairs, sizes: Pairs, mode: int) -> Tables:
    results = np.zeros((len(sizes), 2, sizes.max()), np.int32)
    for place in range(len(sizes)):
        for axis in range(2):
            for index in range(sizes[place, axis]):
                source = padded_position(corners[place, axis] + index, before[place, axis], mode)
                results[place, axis, index] = tables[place, axis, source] if source >= 0 else -1
    return results


@jit
def _flip(tables: Tables, sizes: Pairs, chosen: NDArray[np.bool_], axis: int) -> None:
    for place in range(len(sizes)):
        table, last = tables[place, axis], sizes[place, axis] - 1
        for index in range((last + 1) // 2 if chosen[place] else 0):
            table[index], table[last - index] = table[last - index], table[index]


@jit
def _resized(tables: Tables, before: Pairs, sizes: Pairs) -> Tables:
    results = np.zeros((len(sizes), 2, sizes.max()), np.int32)
    for place in range(len(sizes)):
        for axis in range(2):
            scale = before[place, axis] / sizes[place, axis]
            position = scale * 0.5
            for index in range(sizes[place, axis]):  # Pillow walks in steps, and their rounding decides ties
                results[place, axis, index] = tables[place, axis, min(int(position), before[place, axis] - 1)]
                position += scale
    return results
