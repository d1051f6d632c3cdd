"""Turns a definition into a program: the host's part of each batch, and what is left for a back end to do."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from gpuloader.batch.definition import Batching, Definition
from gpuloader.batch.schedule import Step
from gpuloader.core import tree
from gpuloader.core.checks import AUTOTUNE
from gpuloader.core.columns import Noise, collate, on_host
from gpuloader.core.elements import Call, on_field
from gpuloader.core.sequencer import Sequencer
from gpuloader.core.stopwatch import Stopwatch
from gpuloader.core.tree import Tree
from gpuloader.errors import UnusableImageError
from gpuloader.plan.plan import Plan
from gpuloader.sources.table import FileTable

_MOST_THREADS = 64


class Program:
    def __init__(self, definition: Definition, trace: bool = False) -> None:
        self.definition, self.trace, self.recipe = definition, trace, definition.recipe
        # Samples without batch() run as batches of one, and lose that dimension on delivery.
        self.batching = definition.batching or Batching()
        self._source = definition.source
        self._calls = (*definition.calls, *(on_field("image", call) for call in definition.image_calls))
        raw_files = isinstance(self._source, FileTable) and not self.recipe
        self._in_python = definition.input_spec is None or bool(self._calls) or raw_files
        # A table's labels are already what a batch holds.
        labels = self._source.labels if isinstance(self._source, FileTable) and not self._in_python else None
        self._labels_ready = labels is not None and labels.dtype == np.int64 and labels.ndim == 1

    @property
    def parallel_calls(self) -> int:
        """The most calls at once that a stage asks for by number."""
        wishes = [call.parallel for call in self._calls] + [call.parallel for call in self.batching.calls]
        return min(max([self._source.parallel, *wishes]), _MOST_THREADS)

    def depths(self, usual: range) -> range:
        """How many batches may be under way."""
        if self.definition.depth != AUTOTUNE:
            depth = min(self.definition.depth, _MOST_THREADS)
            return range(depth, depth + 1)
        wishes = [-(-self.parallel_calls // self.batching.size), *(call.parallel for call in self.batching.calls)]
        least = max(usual[0], min(max(wishes), _MOST_THREADS))
        return range(least, max(usual[-1], least) + 1)

    def gather(self, step: Step, sequencer: Sequencer, watch: Stopwatch) -> Tree:
        """The batch as columns. With a recipe, the image is still to be rendered."""
        if self._in_python:
            watch.begin("python")
            columns = collate(self._elements(step, sequencer), keep_images=bool(self.recipe))
            watch.begin("plan")
        else:
            columns = self._source.columns(step.picks)
        if not self._labels_ready and has_class_numbers(columns, self.definition, 1):
            columns = tree.change(columns, "label", lambda labels: on_host(labels).astype(np.int64).reshape(-1))
        if one_hot := self.definition.one_hot:
            columns = tree.change(columns, "label", lambda labels: one_hot.encode(on_host(labels)))
        if self.batching.layout != "NHWC" and not self.recipe:
            columns = self.with_images(columns, functools.partial(laid_out, self.batching.layout))
        return columns

    def completed(self, columns: Tree, step: Step, images: Tree = None, plans: Sequence[Plan] = ()) -> Tree:
        """With the rendered images, the labels to match, and the fields that padding and tracing add."""
        fields: dict[str, Any] = {} if step.valid is None else {"valid": step.valid}
        if self.trace:
            itemized = self.definition.order.itemized
            fields["index"] = np.array([item.row for item in step.picks], np.int64) if itemized else step.picks
        if self.recipe:
            if relabel := plans[0].relabel:
                columns = tree.change(columns, "label", lambda labels: relabel(on_host(labels)))
            columns = tree.put(columns, "image", images)
            if self.trace:
                crops, flips = zip(*(plan.trace() for plan in plans), strict=True)
                fields["crop"], fields["flipped"] = self.recipe.arranged([*crops]), self.recipe.arranged([*flips])
        return tree.extended(columns, fields)

    def with_images(self, batch: Tree, function: Callable[[Any], Any]) -> Tree:
        """A delivered batch with `function` applied to its images, or to each view of them."""
        images = tree.get(batch, "image")
        if self.recipe and self.recipe.has_views and tree.is_tuple(batch) and not tree.is_tuple(images):
            count = len(self.recipe.chains)  # the element was a bare image, so the batch starts with its views
            return (*map(function, batch[:count]), *batch[count:])
        return tree.put(batch, "image", tree.map_leaves(function, images))

    def delivered_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape if self.definition.batching else shape[1:]

    @contextlib.contextmanager
    def naming_samples(self, step: Step) -> Iterator[None]:
        try:
            yield
        except UnusableImageError as error:
            with self._source.item(step.picks[error.place]).blamed(int(error.place)):
                raise

    def _elements(self, step: Step, sequencer: Sequencer) -> list[Tree]:
        items, places = list(map(self._source.item, step.picks)), range(len(step.picks))

        def load(place: int) -> Tree:
            with items[place].blamed(place):
                return items[place].load()

        def apply(call: Call, place: int) -> Tree:
            with items[place].blamed(place):
                return call.function(elements[place], step.draws.at(place))

        # An item may hide functions that are to run in order.
        elements = sequencer.map(load, places, 1 if self.definition.order.itemized else self._source.parallel)
        for call in self._calls:
            elements = sequencer.map(functools.partial(apply, call), places, call.parallel)
        return elements


def has_class_numbers(fields: Tree, definition: Definition, batch_axes: int) -> bool:
    """Whether these columns or specs are images with integer labels, which are delivered as int64 scalars."""
    images = definition.has_pixel_ops or (isinstance(fields, Mapping) and "image" in fields)
    label = tree.get(fields, "label") if images and tree.has(fields, "label") else None
    return hasattr(label, "dtype") and label.dtype.kind in "iu" and label.shape[batch_axes:] in ((), (1,))  # type: ignore[union-attr]


def laid_out(layout: str, images: Any) -> Any:
    """For NHWC images that pass no image kernel."""
    if len(images.shape) != 4:
        raise ValueError(
            f"layout {layout!r} needs images of (height, width, channels), but they are {images.shape[1:]}"
        )
    if isinstance(images, Noise):
        return Noise(images.keys, images.size, layout)
    return on_host(images).transpose(*map("NHWC".index, layout))
