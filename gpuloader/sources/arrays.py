"""Rows of arrays that are in memory, or mapped into it."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.core import tree
from gpuloader.core.columns import Positions, Rows, as_array
from gpuloader.core.digest import digest
from gpuloader.core.tree import Spec, Tree
from gpuloader.sources.base import Source, spread

_HASHED_BYTES, _HASHED_OBJECTS = 1 << 24, 1024


class Arrays(Source):
    def __init__(self, name: str, given: Tree, sliced: bool) -> None:
        self._arrays = tree.map_leaves(functools.partial(_array, name, sliced), given)
        shapes = tree.map_leaves(lambda array: list(array.shape[not sliced :]), self._arrays)
        lengths = {len(array) if array.ndim else None for array in tree.leaves(self._arrays)}
        if len(lengths) != 1 or None in lengths:
            raise ValueError(f"{name} got arrays of shapes {shapes}; pass arrays with the same first dimension")
        self.description, self.length = f"{name}(shapes {shapes})", lengths.pop()
        self.spec = tree.map_leaves(lambda array: Spec(array.shape[1:], array.dtype), self._arrays)

    def element(self, row: int) -> Tree:
        return tree.map_leaves(lambda array: array[row].copy() if array.ndim > 1 else array[row], self._arrays)

    def lazy_elements(self, rows: list[int]) -> Iterator[Tree]:
        def values(array: NDArray[Any]) -> Iterator[Any]:
            return (array[row].copy() for row in rows) if array.ndim > 1 else map(array.__getitem__, rows)

        return tree.zipped(values, self._arrays)

    def columns(self, rows: Positions) -> Tree:
        return tree.map_leaves(lambda array: Rows(array, rows), self._arrays)

    @functools.cached_property
    def fingerprint(self) -> str:
        return digest("arrays", *sorted(map(array_digest, tree.leaves(self._arrays))))


def _array(name: str, sliced: bool, value: Any) -> NDArray[Any]:
    try:
        array = as_array(value)
    except ValueError as error:
        raise ValueError(f"{name} got a list whose items differ in shape; use gl.from_sequence for it") from error
    return array if sliced else array[None]


def array_digest(array: NDArray[Any]) -> str:
    """A large array counts by evenly spaced rows."""
    if array.dtype == object:
        values = array[spread(len(array), _HASHED_OBJECTS)].ravel()
        return digest(str(array.shape), *(value for value in values if isinstance(value, str | bytes)))
    if array.nbytes > _HASHED_BYTES:
        rows = np.arange(0, len(array), -(-array.nbytes // _HASHED_BYTES))
        return digest(str(array.shape), array.dtype.name, array[rows])
    return digest(str(array.shape), array.dtype.name, array)
