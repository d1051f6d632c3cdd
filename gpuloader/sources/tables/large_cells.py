"""Fields of files and arrays, such as masks, which stay where the user's table has them until a batch needs them."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gpuloader.core.columns import Positions, objects
from gpuloader.sources.fields import file_in, is_file_struct

_OBJECT = np.dtype(object)


@dataclass(frozen=True, eq=False)
class Cells:
    """Unless all have one shape, the type is object."""

    cell: Callable[[int], Any]
    places: Positions  # of each row among the cells
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __getitem__(self, rows: Any) -> Any:
        if not isinstance(rows, np.ndarray):
            return self.cell(int(self.places[rows]))
        cells = list(map(self.cell, self.places[rows].tolist()))
        if self.dtype == object:
            return objects(cells)
        return np.array(cells, self.dtype).reshape(len(cells), *self.shape[1:])


def arrow_cells(stored: Any, rows: Positions | None) -> Cells | None:
    """None unless the column holds files, or lists of lists of numbers."""
    import pyarrow

    stored = without_extension(stored)
    places, kind, depth = np.arange(len(stored)) if rows is None else rows, stored.type, 0
    is_struct = pyarrow.types.is_struct(kind) and {each.name for each in kind} == {"bytes", "path"}
    if is_struct or pyarrow.types.is_binary(kind) or pyarrow.types.is_large_binary(kind):
        return Cells(functools.partial(_arrow_file, stored), places, places.shape, _OBJECT)
    while is_list(kind):
        kind, depth = kind.value_type, depth + 1
    if depth < 2 or not (pyarrow.types.is_integer(kind) or pyarrow.types.is_floating(kind) or kind == "bool"):
        return None
    shapes = {_flattened(chunk)[0] for chunk in stored.chunks if len(chunk)}
    shape = shapes.pop() if len(shapes) == 1 else None
    dtype = _OBJECT if shape is None else np.dtype(kind.to_pandas_dtype())
    return Cells(functools.partial(_arrow_numbers, stored), places, (len(places), *(shape or ())), dtype)


def without_extension(stored: Any) -> Any:
    """In chunks. Hugging Face's Array2D is an extension of nested lists, and Arrow's tensor one of flat lists."""
    import pyarrow

    chunks, kind = getattr(stored, "chunks", [stored]), stored.type
    if not isinstance(kind, pyarrow.BaseExtensionType):
        return pyarrow.chunked_array(chunks, kind)
    if not isinstance(kind, pyarrow.FixedShapeTensorType):
        return pyarrow.chunked_array([chunk.storage for chunk in chunks], kind.storage_type)
    nested = []
    for tensors in (chunk.to_numpy_ndarray() for chunk in chunks if len(chunk)):
        nested.append(pyarrow.array(tensors.reshape(-1)))
        for side in reversed(tensors.shape[1:]):
            nested[-1] = pyarrow.FixedSizeListArray.from_arrays(nested[-1], side)
    return pyarrow.chunked_array(nested)


def is_list(kind: Any) -> bool:
    return str(kind).startswith(("list<", "large_list<", "fixed_size_list<"))


def _arrow_file(stored: Any, place: int) -> Any:
    value = stored[place].as_py()
    return file_in(value) if isinstance(value, dict) else value


def _arrow_numbers(stored: Any, place: int) -> Any:
    cell = next(chunk for chunk in stored.slice(place, 1).chunks if len(chunk))
    shape, numbers = _flattened(cell)
    return stored[place].as_py() if shape is None else numbers.to_numpy(zero_copy_only=False).reshape(shape)


def _flattened(array: Any) -> tuple[tuple[int, ...] | None, Any]:
    """The shape that all its items have, if they have one and no null, and their numbers. Nothing is copied."""
    import pyarrow.compute

    shape = []
    while is_list(array.type) and not array.null_count:
        if len(array):
            if len(lengths := pyarrow.compute.list_value_length(array).unique()) > 1:
                return None, None
            shape.append(lengths[0].as_py())
        array = array.flatten()
    return None if array.null_count else tuple(shape), array


def python_cells(values: Sequence[Any]) -> Cells | None:
    """None unless they are files, Pillow's images, or arrays of several dimensions."""
    places, given = np.arange(len(values)), [value for value in values if value is not None]
    if any(isinstance(value, bytes | bytearray | Image.Image) or is_file_struct(value) for value in given):
        return Cells(list(map(_picture, values)).__getitem__, places, places.shape, _OBJECT)
    if not all(hasattr(value, "__array__") or isinstance(value, list) for value in given):
        return None
    if not any(hasattr(value, "__array__") and getattr(_numbers(value), "ndim", 0) > 1 for value in given):
        return None
    arrays = [None if value is None else _numbers(value) for value in values]
    if len(filled := [array for array in arrays if array is not None]) < len(given):
        return None
    dtype = np.result_type(*{array.dtype for array in [each for each in filled if each.size] or filled})
    arrays = [None if array is None else array.astype(dtype, copy=False) for array in arrays]
    if len(filled) < len(values) or len({array.shape for array in filled}) > 1:
        return Cells(arrays.__getitem__, places, places.shape, _OBJECT)
    return Cells(arrays.__getitem__, places, (len(values), *filled[0].shape), dtype)


def _picture(value: Any) -> Any:
    if isinstance(value, Image.Image):
        value.load()  # which several threads must not do at once
    return file_in(value) if is_file_struct(value) else bytes(value) if isinstance(value, bytearray) else value


def _numbers(value: Any) -> NDArray[Any] | None:
    """pandas holds a nested list as an array of arrays."""
    try:
        if isinstance(value, list) or (isinstance(value, np.ndarray) and value.dtype == object):
            value = [_numbers(item) if isinstance(item, np.ndarray) else item for item in value]
        array = np.asarray(value)
    except ValueError:  # lists of different lengths
        return None
    return array if array.dtype.kind in "biuf" else None
