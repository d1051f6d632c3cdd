"""One field of a batch before a back end has made it. It is a NumPy array, or one of these promises."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.core import tree
from gpuloader.core.layouts import image_shape
from gpuloader.core.tree import Tree
from gpuloader.errors import UnusableImageError

Positions = NDArray[np.int64]


@dataclass(frozen=True)
class Files:
    """Encoded images, at these rows of a FileTable."""

    table: Any
    rows: Positions


@dataclass(frozen=True)
class Rows:
    """Rows of a source's array, which a back end may keep a copy of."""

    array: NDArray[Any]
    rows: Positions

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.rows), *self.array.shape[1:]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.array.dtype


@dataclass(frozen=True)
class Noise:
    """Synthetic images, one for each key."""

    keys: NDArray[np.uint64]
    size: tuple[int, int]
    layout: str = "NHWC"
    dtype = np.dtype(np.float32)

    @property
    def shape(self) -> tuple[int, ...]:
        return image_shape(self.layout, len(self.keys), *self.size)


@dataclass(frozen=True)
class Output:
    """What the passes write for one view of the images."""

    view: int


def on_host(column: Any) -> NDArray[Any]:
    return column.array[column.rows] if isinstance(column, Rows) else column


def is_numeric(dtype: np.dtype[Any]) -> bool:
    """Other values, such as text, stay on the host."""
    return dtype.kind in "biufc" or dtype.name == "bfloat16"


def objects(values: Iterable[Any]) -> NDArray[Any]:
    return np.fromiter(values, object)


def as_array(value: Any) -> NDArray[Any]:
    """Text is kept as Python objects, since NumPy's own string types drop trailing zeros."""
    if isinstance(value, list) and value and isinstance(value[0], str | bytes):
        return objects(value)
    array = np.array(value, object) if isinstance(value, str | bytes) else np.asarray(value)
    if array.dtype.kind in "SU":
        return np.array(value, object)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def ragged_kept(value: Any) -> Any:
    """A list that makes no array stays on the host as one object for each item, as text does."""
    if not isinstance(value, list):
        return value
    items = [item.get() if type(item).__module__.startswith("cupy") else item for item in value]
    try:
        return as_array(items)
    except ValueError:
        return objects(items)


def stack(*values: Any) -> NDArray[Any]:
    arrays = []
    for place, value in enumerate(values):
        try:
            arrays.append(as_array(value))
        except (TypeError, ValueError) as error:
            raise UnusableImageError(place, f"it makes no array ({error}); put fields in a tuple or dict") from error
    if others := [place for place, array in enumerate(arrays) if array.shape != arrays[0].shape]:
        raise UnusableImageError(
            others[0],
            f"it has shape {arrays[others[0]].shape}, but the first of its batch has {arrays[0].shape}; give all one "
            "shape before batch(), for images with gl.center_crop(224) or gl.resize((224, 224)); declare masks, "
            'boxes and other values of objects with targets(), as in .targets(boxes="boxes", area="per_object")',
            replaceable=2 * len(others) < len(arrays),
        )
    return np.stack(arrays)


def collate(elements: list[Tree], keep_images: bool, kept: Iterable[str] = ()) -> Tree:
    """One tree of arrays. The fields in `kept`, and with `keep_images` the images, stay as they are, as objects."""
    if kept := [name for name in kept if isinstance(elements[0], Mapping) and name in elements[0]]:
        for place, element in enumerate(elements):
            if missing := [name for name in kept if not (isinstance(element, Mapping) and name in element)]:
                raise UnusableImageError(place, f"it has no {missing[0]!r}, but the first of its batch has")
        others = collate([{**each, **dict.fromkeys(kept, 0)} for each in elements], keep_images)
        return others | {name: objects(element[name] for element in elements) for name in kept}
    first = tree.skeleton(elements[0])
    for place, element in enumerate(elements):
        if tree.skeleton(element) != first:
            raise UnusableImageError(place, f"it is {tree.skeleton(element)}, but the first of its batch is {first}")
    if not keep_images:
        return tree.map_leaves(stack, *elements)
    images = objects(tree.get(element, "image") for element in elements)
    return tree.put(tree.map_leaves(stack, *(tree.put(each, "image", 0) for each in elements)), "image", images)
