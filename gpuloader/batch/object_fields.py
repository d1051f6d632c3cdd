"""The fields that have a row for each object: from any column to values and offsets, and on to a padded array."""

import contextlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.columns import as_array, on_host
from gpuloader.core.ragged import Indexes, Ragged, owners_of, starts_of
from gpuloader.core.targets import BOXES, KEYPOINTS, LABELS, MASKS, PER_OBJECT
from gpuloader.errors import UnusableImageError

_SHAPES = {
    BOXES: "(objects, 4), for left, top, right and bottom",
    KEYPOINTS: "(objects, keypoints, 3), for x, y and visibility",
    MASKS: "(objects, height, width)",
}


def value_type(name: str, kind: str, given: np.dtype[Any]) -> np.dtype[Any]:
    if kind in (BOXES, KEYPOINTS):
        return np.dtype(np.float32)
    return np.dtype(np.int64) if name == LABELS and given.kind in "iu" else given


def _array(value: Any, kind: str) -> NDArray[Any]:
    """From the forms in which tables and torchvision hold such rows."""
    if isinstance(value, str) and value.lstrip()[:1] in ("[", ""):
        with contextlib.suppress(ValueError):
            value = json.loads(value.strip() or "[]")
    if value is None or (isinstance(value, float) and np.isnan(value)):  # an empty cell
        value = []
    array = as_array(list(value) if isinstance(value, np.ndarray) and value.dtype == object and value.ndim else value)
    if kind == PER_OBJECT and array.dtype != object:
        return np.atleast_1d(array)  # shards give a list of one number as that number
    if kind == KEYPOINTS and array.shape[2:] in ((2,), (3,)) and array.dtype.kind in "iuf":
        array = np.concatenate([array, np.ones_like(array[..., :1])], axis=2)[..., :3]
        return np.where(np.isnan(array).any(axis=2, keepdims=True), 0, array)
    layout = getattr(getattr(value, "format", None), "value", "") if kind == BOXES else ""
    if layout in ("XYWH", "CXCYWH"):
        corners = array[:, :2] - array[:, 2:] / 2 * (layout == "CXCYWH")
        return np.hstack([corners, corners + array[:, 2:]])
    return array


def rows_of(name: str, kind: str, column: Any) -> list[NDArray[Any]]:
    """Each sample's array. An empty one may have any shape."""
    arrays = []
    for place, value in enumerate(on_host(column)):
        try:
            array = _array(value, kind)
        except ValueError:
            raise UnusableImageError(place, f"the rows of its {name!r} differ in length") from None
        fits = {BOXES: array.shape[1:] == (4,), KEYPOINTS: array.shape[2:] == (3,), MASKS: array.ndim == 3}
        numeric = array.dtype.kind in "biuf" or kind not in _SHAPES
        if array.shape != (0,) and not (fits.get(kind, array.ndim > 0) and numeric):
            found = f"{value!r:.60}" if array.dtype == object else f"{array.dtype} of shape {array.shape}"
            raise UnusableImageError(
                place, f"its {name!r} is {found}; pass {_SHAPES.get(kind, 'a row for each object')}"
            )
        arrays.append(array)
    return arrays


def ragged(name: str, kind: str, column: Any) -> Ragged:
    if isinstance(column, Ragged):
        return column
    arrays = rows_of(name, kind, column)
    filled = [array for array in arrays if len(array)]
    # An empty list has neither a shape nor a type to go by.
    bare = np.zeros({BOXES: (0, 4), KEYPOINTS: (0, 0, 3), MASKS: (0, 0, 0)}.get(kind, 0), np.int64)
    model = (filled or [each for each in arrays if each.ndim > 1 or each.dtype != np.float64] or [bare])[0]
    for place, array in enumerate(arrays):
        if len(array) and array.shape[1:] != model.shape[1:]:
            cause = f"its {name!r} has shape {array.shape}, but another of its batch has {model.shape}"
            raise UnusableImageError(place, cause)
    values, starts = np.concatenate(filled or [model]), starts_of(list(map(len, arrays)))
    values = values.astype(value_type(name, kind, values.dtype), copy=False)
    if kind in (BOXES, KEYPOINTS) and len(wrong := np.argwhere(~np.isfinite(values))):
        raise UnusableImageError(owners_of(starts)[wrong[0, 0]], f"its {name!r} holds {values[tuple(wrong[0])]}")
    return Ragged(values, starts)


def common_starts(starts: Mapping[str, Indexes], samples: int) -> Indexes:
    """All fields must have the same objects."""
    first = next(iter(starts), "")
    for name, own in starts.items():
        if len(wrong := np.flatnonzero(own != starts[first])):
            place = int(wrong[0]) - 1
            counts = (int(each[place + 1] - each[place]) for each in (own, starts[first]))
            raise UnusableImageError(
                place, f"its {name!r} has {next(counts)} rows, but its {first!r} has {next(counts)}"
            )
    return starts[first] if starts else np.zeros(samples + 1, np.int64)


class Slots:
    """Where each object goes in the padded arrays of a batch."""

    def __init__(self, owners: Indexes, samples: int, max_objects: int | None) -> None:
        self.counts = np.bincount(owners, minlength=samples)
        self.shape = samples, int(self.counts.max()) if max_objects is None else max_objects
        if len(full := np.flatnonzero(self.counts > self.shape[1])):
            raise UnusableImageError(
                int(full[0]),
                f"it has {self.counts[full[0]]} objects, but max_objects is {max_objects}; raise max_objects, or "
                "leave such samples out with filter()",
            )
        self.places = owners * self.shape[1] + np.arange(len(owners)) - starts_of(self.counts)[owners]

    def padded(self, name: str, values: NDArray[Any]) -> NDArray[Any]:
        fill = "" if values.dtype == object else -1 if name == LABELS and values.dtype.kind in "if" else 0
        padded = np.full((self.shape[0] * self.shape[1], *values.shape[1:]), fill, values.dtype)
        padded[self.places] = values
        return padded.reshape(*self.shape, *values.shape[1:])
