"""Gets a batch's masks from their files or arrays, and makes sure that each fits its image."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.batch.object_fields import rows_of
from gpuloader.codecs.conversion import Doubt
from gpuloader.codecs.masks import decode_mask
from gpuloader.core.annotations import RunLengths
from gpuloader.core.columns import Files, as_array, on_host
from gpuloader.core.ragged import Indexes, starts_of
from gpuloader.core.targets import MASK_FILL, MASKS, Targets
from gpuloader.core.workers import Workers
from gpuloader.errors import UnusableImageError
from gpuloader.plan.mask_planes import MaskPlanes, from_arrays, from_runs
from gpuloader.plan.orientations import Orientations, turned
from gpuloader.plan.windows import Pairs
from gpuloader.sources import remote
from gpuloader.sources.reader import read_file

Warn = Callable[[int, Doubt], None]
Keep = Callable[[str, int, Callable[[], Any]], Any]  # given a field and a place, what is cached or else newly made


def made_anew(name: str, place: int, make: Callable[[], Any]) -> Any:
    return make()


@contextlib.contextmanager
def blamed_on_field(name: str, column: Any, place: int | None = None) -> Iterator[None]:
    """An error inside names the field, and its file if it has one. `place` is for code that does not know it."""
    try:
        yield
    except UnusableImageError as error:
        at = error.place if place is None else place
        file = column.table.name(column.rows[at]) if isinstance(column, Files) else None
        if isinstance(column, np.ndarray) and isinstance(column[at], str):
            file = column[at]
        cause = f"its {name!r}{f' in {file}' if file else ''}: {error.cause}"
        raise UnusableImageError(at, cause, error.replaceable) from error.__cause__


def file_or_value(value: Any, folder: str | None, place: int) -> Any:
    """Text is a path, which counts from where those of the images do."""
    if not isinstance(value, str | os.PathLike):
        return value
    if folder is None and not (os.path.isabs(value) or remote.is_url(os.fspath(value))):
        raise ValueError(
            f"the lists or shards lie in several folders, so the path {value!r} is ambiguous; make it absolute"
        )
    try:
        return read_file(remote.absolute(os.fspath(value).replace("\\", "/"), folder or ""))
    except UnusableImageError as error:
        raise UnusableImageError(place, error.cause) from None


def mask_type(given: np.dtype[Any]) -> np.dtype[Any]:
    """A boolean has no value left for the fill."""
    return np.dtype(np.uint8) if given == np.bool_ else given.newbyteorder("=")


def read_masks(
    name: str, column: Any, folder: str | None, workers: Workers, keep: Keep = made_anew
) -> tuple[list[NDArray[Any]], Indexes]:
    """Each sample's (height, width) values, and the EXIF orientation of its own, or 0."""
    values = column.rows if isinstance(column, Files) else on_host(column)

    def read(place: int) -> tuple[NDArray[Any], int]:
        with blamed_on_field(name, column, place):
            value = (
                column.table.read(values[place])
                if isinstance(column, Files)
                else file_or_value(values[place], folder, place)
            )
            if isinstance(value, bytes | bytearray):
                value, own = decode_mask(bytes(value), place)
                return _plane(value), own
            return _plane(as_array(value)), 0

    encoded = isinstance(column, Files) or isinstance(values[0], str | bytes)
    one = (lambda place: keep(name, place, functools.partial(read, place))) if encoded else read
    masks, orientations = zip(*(workers.map if encoded else map)(one, range(len(values))), strict=True)
    return [mask.astype(mask_type(mask.dtype), copy=False) for mask in masks], np.array(orientations)


def _plane(array: NDArray[Any]) -> NDArray[Any]:
    if array.ndim == 3 and 1 in array.shape[::2]:
        array = array[..., 0] if array.shape[2] == 1 else array[0]
    if array.ndim != 2 or array.dtype.kind not in "biuf" or array.itemsize > 8:
        raise UnusableImageError(
            0,
            f"it is {array.dtype} of shape {array.shape}; pass numbers of shape (height, width) or an encoded file, or "
            'for a mask of each object, declare the field as "masks"',
        )
    return array


def fitting_turns(name: str, sizes: Pairs, own: Indexes | None, images: Orientations, warn: Warn) -> Indexes:
    """What lays each mask or second image over its image, whose size it must then have."""
    turns, assumed = images.fitting(sizes, own)
    if len(wrong := np.flatnonzero((turned(sizes, turns) != images.sizes).any(axis=1))):
        place = int(wrong[0])
        (height, width), (full_height, full_width) = sizes[place], turned(images.sizes, images.applied)[place]
        cause = f"it is {height} high and {width} wide, but the image is {full_height} high and {full_width} wide"
        raise UnusableImageError(place, cause)
    warn_of_assumption(name, assumed, warn)
    return turns


def warn_of_assumption(name: str, assumed: NDArray[np.bool_], warn: Warn) -> None:
    for place in np.flatnonzero(assumed)[:1].tolist():
        text = (
            f"has an EXIF orientation, and its {name!r} is taken to count in the pixels as they are stored; if it was "
            "drawn on the upright picture, write .targets(upright=True), and otherwise upright=False"
        )
        warn(place, Doubt("orientation", text))


def fill_of(name: str, targets: Targets, dtype: np.dtype[Any]) -> Any:
    fill = targets.mask_fills.get(name, MASK_FILL)
    if dtype.kind != "f" and not (float(fill).is_integer() and np.iinfo(dtype).min <= fill <= np.iinfo(dtype).max):
        raise ValueError(
            f"the mask {name!r} is {dtype}, which cannot hold the mask_fill {fill}; pass another to targets(), or "
            "convert the mask in a function before the ops"
        )
    return fill


def whole_planes(masks: list[NDArray[Any]], orientations: Indexes) -> MaskPlanes:
    dtype = np.result_type(*{mask.dtype for mask in masks})
    return MaskPlanes(*from_arrays([mask[None] for mask in masks], dtype), orientations)


class ObjectMasks:
    """A field with a mask for each object."""

    def __init__(self, name: str, column: Any, images: Orientations, warn: Warn) -> None:
        self._masks = column if isinstance(column, RunLengths) else rows_of(name, MASKS, column)
        if isinstance(self._masks, RunLengths):
            self.starts, sizes = self._masks.starts, self._masks.sizes
        else:
            self._masks = [stack if stack.ndim == 3 else np.zeros((0, 0, 0), np.uint8) for stack in self._masks]
            self.starts = starts_of(list(map(len, self._masks)))
            sizes = np.array([stack.shape[1:] for stack in self._masks])
        sizes = np.where(np.diff(self.starts)[:, None] > 0, sizes, images.upright_sizes)
        with blamed_on_field(name, None):
            self._orientations = fitting_turns(name, sizes, (np.diff(self.starts) == 0) * 1, images, warn)

    def planes(self, rows: Indexes) -> MaskPlanes:
        """Of the objects that are left."""
        if isinstance(self._masks, RunLengths):
            return MaskPlanes(*from_runs(self._masks, rows), self._orientations)
        dtype = np.result_type(*{stack.dtype for stack in [each for each in self._masks if len(each)] or self._masks})
        values, sources = from_arrays(self._masks, dtype)
        return MaskPlanes(values, sources[rows], self._orientations)
