"""cache() where Python makes the elements: copies of what the source and the functions before it gave."""

import contextlib
import copy
from collections.abc import Callable

import numpy as np

from gpuloader.batch.cached_images import CachedBatch, CachedImages, current_sample
from gpuloader.batch.definition import Definition
from gpuloader.core import tree
from gpuloader.core.columns import Positions
from gpuloader.core.elements import Call
from gpuloader.core.footprint import footprint
from gpuloader.core.rng import Draw
from gpuloader.core.stopwatch import Stopwatch
from gpuloader.core.tree import Tree
from gpuloader.core.workers import Inline
from gpuloader.sources.table import FileTable


def keeps_elements(definition: Definition) -> bool:
    """Not if they are rows of arrays, which are in memory already."""
    cache, source = definition.cache, definition.source
    return bool(cache and (cache.calls or source.spec is None or isinstance(source, FileTable)))


class CachedElements:
    """For one batch. Its new elements enter the cache only once the batch is made, so that no bad one does."""

    def __init__(self, definition: Definition, images: CachedImages, rows: Positions) -> None:
        assert definition.cache
        self._images, self._rows, self._wanted = images, rows.tolist(), keeps_elements(definition)
        self._table, self._calls = images.memory.results["elements"], definition.cache.calls
        self._found, self._new = [self._table.get(row) for row in self._rows], dict[int, Tree]()
        # With its pixels cached, nothing looks at an element's image again, unless targets need its size or EXIF.
        ops = images.ops
        self._drops_images = bool(ops and ops.passes.decode.exif_orientation and not definition.targets)

    def load(self, place: int, load: Callable[[], Tree]) -> Tree:
        found = self._found[place]
        return self._passing(place, 0, load()) if found is None else copy.deepcopy(found)

    def apply(self, place: int, number: int, call: Call, element: Tree, draw: Draw) -> Tree:
        """The call of this number, unless the cache has its result."""
        if number < self._calls:
            fresh = self._found[place] is None
            return self._passing(place, number + 1, call.function(element, draw)) if fresh else element
        if number > self._calls or not self._images.ops:
            return call.function(element, draw)
        token = current_sample.set(CachedBatch(self._images, np.array([self._rows[place]]), Inline(), Stopwatch()))
        try:
            return call.function(element, draw)  # which starts with the ops before cache()
        finally:
            current_sample.reset(token)

    def commit(self) -> None:
        memory = self._images.memory
        for row, element in self._new.items():
            if self._drops_images:
                if row not in self._images.table("image"):
                    continue
                element = tree.put(element, "image", b"")
            if row not in self._table and memory.count(footprint(element)):
                self._table[row] = element

    def _passing(self, place: int, calls: int, element: Tree) -> Tree:
        """Later functions may change it in place."""
        if self._wanted and calls == self._calls:
            with contextlib.suppress(OSError):  # a PIL image reads its file now, and a bad one is the run's to report
                self._new[self._rows[place]] = copy.deepcopy(element)
        return element
