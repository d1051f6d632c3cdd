"""What every source has in common."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.checks import AUTOTUNE
from gpuloader.core.columns import Positions, collate
from gpuloader.core.elements import Item
from gpuloader.core.targets import Targets
from gpuloader.core.tree import Tree


class Source(ABC):
    description: str
    length: Any  # an int, or math.inf
    spec: Tree | None = None  # of one element; None if only reading tells
    classes: tuple[str, ...] | None = None
    targets = Targets()
    folder: str | None = ""  # what a relative path in a target counts from; None if its parts differ in that
    parallel = AUTOTUNE  # how many elements may be read at once

    @abstractmethod
    def element(self, row: int) -> Tree:
        """The caller may change it."""

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """Tells data sets apart. Saved states hold it, so it must never change."""

    def columns(self, rows: Positions) -> Tree:
        """A whole batch. A source with a `spec` gives it with no Python for each sample."""
        return collate([self.element(row) for row in rows.tolist()], keep_images=False)

    def lazy_element(self, row: int) -> Tree:
        return self.element(row)

    def lazy_elements(self, rows: list[int]) -> Iterator[Tree]:
        """What `lazy_element` gives for each, with as little Python as the source can manage."""
        return (self.lazy_element(row) for row in rows)

    def name(self, row: int) -> str:
        return f"sample {row} of {self.description}"

    def file_sizes(self) -> list[int | None]:
        """Of a few files, to tell apart data sets whose names are alike. None for a missing one."""
        return []

    def streams(self, rows: Positions) -> list[tuple[Any, Positions]]:
        """Each ShardStream that has some of these rows, and its own rows."""
        return []

    def are_repeats(self, rows: Positions) -> NDArray[np.bool_]:
        """Whether they only fill up a streamed shard that has fewer samples than its count."""
        return np.zeros(len(rows), bool)

    def item(self, pick: Any, lazy: bool = False) -> Item:
        if isinstance(pick, Item):
            return pick
        row = int(pick)
        return Item(functools.partial(self.lazy_element if lazy else self.element, row), row, self.name(row))


def spread(length: int, most: int) -> Positions:
    """Evenly spaced rows, from the first to the last."""
    count = min(length, most)
    return np.array([index * (length - 1) // max(count - 1, 1) for index in range(count)], np.int64)
