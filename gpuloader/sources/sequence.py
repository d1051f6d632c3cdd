import copy
import functools
from typing import Any

import numpy as np

from gpuloader import tree
from gpuloader.columns import as_array
from gpuloader.digest import digest
from gpuloader.sources.arrays import array_digest
from gpuloader.sources.base import Source, spread
from gpuloader.tree import Tree

_PLAIN = np.ndarray, np.generic, int, float, str, bytes
_HASHED_ROWS = 256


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
        rows = spread(self.length, _HASHED_ROWS if type(self._sequence) in (list, tuple, range, np.ndarray) else 0)
        values = (leaf for row in rows for leaf in tree.leaves(self._sequence[row]) if isinstance(leaf, _PLAIN))
        return digest(f"sequence {self.length}", *(array_digest(as_array(value)[None]) for value in values))


def private_copy(element: Tree) -> Tree:
    """Its maker may reuse an array for the next element, and a function may change it in place."""

    def copied(leaf: Any) -> Any:
        return (
            leaf.clone() if hasattr(leaf, "clone") else copy.copy(leaf) if isinstance(leaf, np.ndarray | list) else leaf
        )

    return tree.map_leaves(copied, element)
