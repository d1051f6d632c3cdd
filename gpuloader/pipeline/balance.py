"""The weights of sample("balanced")."""

import logging

import numpy as np
from numpy.typing import NDArray

from gpuloader.batch.definition import Definition
from gpuloader.order.base import Lap, Order, Stage
from gpuloader.order.flat_map import FlatMap
from gpuloader.pipeline.labels import class_numbers, labels_at, require_classes
from gpuloader.sources.table import FileTable

_ASKER = 'sample("balanced")'


class Balanced:
    """Each class among the elements of a lap gets the same total weight."""

    def __init__(self, definition: Definition) -> None:
        if _follows_flat_map(definition.order):
            raise ValueError(
                f"{_ASKER} cannot know the labels that flat_map gives; put it before flat_map, or pass a function "
                "that gives each element's weight"
            )
        require_classes(definition, _ASKER, "pass a weight for each sample, as in .sample(weights)")
        self._order, self._source, self._once = definition.order, definition.source, definition.once
        self.variation = self._order.variation

    def results(self, lap: Lap) -> NDArray[np.float64]:
        if not (size := self._order.size(lap)):
            return np.empty(0)
        picks = self._order.picks(np.arange(size), lap)
        rows = np.array([item.row for item in picks], np.int64) if self._order.itemized else picks
        good = ~self._source.is_bad(rows) if isinstance(self._source, FileTable) else np.ones(size, bool)
        labels, weights = labels_at(self._source, rows[good]), np.zeros(size)
        if labels.dtype == np.int64 and labels.min(initial=0) < 0 and self._once.first("negative labels"):
            logging.getLogger("gpuloader").warning(
                f"gpuloader: {_ASKER} draws the label {labels.min()} as often as any class; if it marks samples "
                "without a class, leave them out first, with pipeline.subset(pipeline.labels >= 0)"
            )
        classes = class_numbers(labels)
        weights[good] = 1 / np.bincount(classes)[classes]
        return weights


def _follows_flat_map(order: Order) -> bool:
    return isinstance(order, FlatMap) or (isinstance(order, Stage) and _follows_flat_map(order.inner))
