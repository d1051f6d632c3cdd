import functools
from typing import Any

import numpy as np
from PIL import Image

from gpuloader.core import tree
from gpuloader.core.columns import as_array
from gpuloader.core.digest import digest
from gpuloader.core.tree import Tree
from gpuloader.sources.arrays import array_digest
from gpuloader.sources.base import Source, spread

_PLAIN = int, float, str, bytes, Image.Image
_CHANGEABLE = np.ndarray, list, Image.Image
_HASHED_ROWS = 64


class Indexed(Source):
    """Anything with len() and indexing."""

    def __init__(self, sequence: Any, parallel: int) -> None:
        self._sequence, self.length, self.parallel = sequence, len(sequence), parallel
        self.description = f"from_sequence({type(sequence).__name__} of {self.length})"

    def element(self, row: int) -> Tree:
        return private_copy(self._sequence[row])

    @functools.cached_property
    def fingerprint(self) -> str:
        # Indexing any other type may be slow, or random.
        plain = type(self._sequence) in (list, tuple, range) or hasattr(self._sequence, "__array__")
        rows = spread(self.length, _HASHED_ROWS if plain else 0).tolist()
        return digest(f"sequence {self.length}", *(element_digest(self._sequence[row]) for row in rows))


def element_digest(element: Tree) -> str:
    """Of its numbers, text, arrays and images."""
    values = (leaf for leaf in tree.leaves(element) if isinstance(leaf, _PLAIN) or hasattr(leaf, "__array__"))
    return digest(*(array_digest(as_array(value)[None]) for value in values))


def private_copy(element: Tree) -> Tree:
    """Its maker may reuse an array for the next element, and a function may change it in place."""
    return tree.map_leaves(_copied, element)


def _copied(leaf: Any) -> Any:
    if isinstance(leaf, _CHANGEABLE):
        return leaf.copy()
    return leaf.clone() if hasattr(leaf, "clone") else leaf
