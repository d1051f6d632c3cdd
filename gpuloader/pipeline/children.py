"""A pipeline that flat_map's function returned, as a stream of items."""

import functools

from gpuloader.batch.definition import Definition
from gpuloader.batch.maker import BatchMaker
from gpuloader.batch.schedule import Schedule, Step
from gpuloader.core import tree
from gpuloader.core.columns import objects
from gpuloader.core.elements import Item
from gpuloader.core.tree import Tree
from gpuloader.order.base import Lap, Length, Order, Picks, Positions, Variation
from gpuloader.order.fixed_draws import FixedDraws
from gpuloader.pipeline.maps import with_labels_encoded


class Child(Order):
    """Its own ops and batches, if it has any, are made on the host."""

    itemized = True

    def __init__(self, definition: Definition) -> None:
        if definition.cache:
            raise ValueError("flat_map's function returned a pipeline with cache(), which it cannot use; drop cache()")
        self._definition, self._schedule = definition, None
        self._order: Order
        if definition.batching or definition.has_pixel_ops:
            self._schedule = Schedule(definition)
            self._order = self._schedule.batches
        else:
            self._order = FixedDraws(definition.order, definition.source, with_labels_encoded(definition).calls)
        self.length, self.variation = self._order.length, self._order.variation
        self.forward_only = self._order.forward_only
        if self._schedule and (definition.salted_names or self.variation != Variation.FIXED):
            self.variation = Variation.REDRAWN

    def size(self, lap: Lap) -> Length:
        return self._order.size(lap)

    def picks(self, positions: Positions, lap: Lap) -> Picks:
        if not self._schedule:
            return self._order.picks(positions, lap)
        steps = [self._schedule.step(index, lap) for index in positions.tolist()]
        firsts = [self._definition.source.item(step.picks[0]) for step in steps]
        return objects(
            Item(functools.partial(self._make, step), first.row, first.name)
            for step, first in zip(steps, firsts, strict=True)
        )

    def describe(self, lap: Lap) -> str:
        return f"{self._definition.source.fingerprint} {self._order.describe(lap)}"

    def _make(self, step: Step) -> Tree:
        fields = BatchMaker(self._definition).make_now(step)
        return tree.map_leaves(lambda value: value[()] if getattr(value, "ndim", 1) == 0 else value, fields)
