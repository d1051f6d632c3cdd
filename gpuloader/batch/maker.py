"""The one place that makes a batch."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gpuloader.backends.base import AllocatorHook, Batch, MemoryCap, Slot
from gpuloader.backends.devices import create_backend
from gpuloader.batch import doubts
from gpuloader.batch.cached_elements import CachedElements
from gpuloader.batch.cached_images import CachedBatch, CachedImages
from gpuloader.batch.definition import BatchCall, Definition
from gpuloader.batch.mosaics import with_partners
from gpuloader.batch.reading import ImageReader, past_damage
from gpuloader.batch.review import Review
from gpuloader.batch.schedule import Step
from gpuloader.batch.target_fields import present, without_ops
from gpuloader.batch.target_steps import Run, TargetSteps
from gpuloader.codecs.conversion import Doubt
from gpuloader.core import tree
from gpuloader.core.channels import axes_to
from gpuloader.core.columns import Noise, collate, on_host
from gpuloader.core.elements import Call, on_field
from gpuloader.core.sequencer import Sequencer
from gpuloader.core.stopwatch import Stopwatch
from gpuloader.core.targets import KINDS, MASK, OBJECT_KINDS
from gpuloader.core.tree import Tree
from gpuloader.core.workers import Inline, Workers
from gpuloader.errors import SampleError, UnusableImageError
from gpuloader.plan.job import Job, lower
from gpuloader.plan.plan import Plan
from gpuloader.sources.table import FileTable


class BatchMaker:
    """Several threads use it at once, each for a batch of its own. `gpu` is None for the CPU."""

    def __init__(
        self,
        definition: Definition,
        gpu: int | None = None,
        trace: bool = False,
        allocator: AllocatorHook | None = None,
        cap: MemoryCap | None = None,
    ) -> None:
        self._definition, self._trace, self._source, self._ops = definition, trace, definition.source, definition.ops
        self._batching, self._reader = definition.batch_settings, ImageReader()
        self._calls = (*definition.calls, *(on_field("image", call) for call in definition.image_calls))
        self._review = Review(definition)
        raw_files = isinstance(self._source, FileTable) and not self._ops
        self._in_python = definition.input_spec is None or bool(self._calls) or raw_files
        # A table's labels are already what a batch holds.
        labels = self._source.labels if isinstance(self._source, FileTable) and not self._in_python else None
        self._labels_ready = labels is not None and labels.dtype == np.int64 and labels.ndim == 1
        self.backend = create_backend(definition.setup(gpu, cap), gpu, allocator)
        self._tiling, self._target_steps = self._ops and self._ops.tiling, None
        if self._ops and definition.tracks_geometry:
            parts = definition.targets, self.backend, definition.delivery, definition.source.folder
            self._target_steps = TargetSteps(self._ops, *parts)
        self._cached, self._ops_follow_cache = None, False
        if cache := definition.cache:
            self._ops_follow_cache = cache.calls == definition.sample_calls  # or else a function comes first
            tracked = definition.tracks_geometry if self._ops_follow_cache else bool(definition.targets)
            self._cached = CachedImages(cache, tracked)

    def make(self, step: Step, sequencer: Sequencer, watch: Stopwatch) -> Batch:
        """The batch is complete when this returns. Raises SampleError and DeviceMemoryError."""
        calls, passes = self._batching.calls, self._ops.passes if self._ops else None
        tiles = with_partners(step, self._definition.order, self._tiling) if self._tiling else None
        read = tiles.step if tiles else step
        elements = cached = None
        if self._cached:
            elements = CachedElements(self._definition, self._cached, read.rows) if self._in_python else None
            cached = CachedBatch(self._cached, read.rows, sequencer.workers, watch) if self._ops_follow_cache else None
        try:
            # 1. Get the source's columns, and run the Python functions on samples.
            columns = self._columns(read, sequencer, watch, elements)
            with self.backend.slot() as slot:
                if self._target_steps:
                    warn, complete = functools.partial(self._warn, read), functools.partial(self._completed, step)
                    own = Run(step.draws, slot, sequencer.workers, watch, warn, complete, not calls, tiles, step.shape)
                    batch = self._target_steps.make(columns, own._replace(cached=cached) if cached else own)
                else:
                    run = functools.partial(self._run, columns, step, slot, sequencer.workers, watch, cached)
                    batch = past_damage(run, passes, slot)
                # 6. Run the Python functions on the batch.
                for index, call in enumerate(calls, 1):
                    watch.begin("python")
                    apply = functools.partial(self._apply, call, step, slot, index == len(calls))
                    (batch,) = sequencer.map(apply, [batch], call.parallel)
            if elements:
                elements.commit()
            return batch
        except UnusableImageError as error:
            if self._cached:
                self._cached.memory.forget(int(read.rows[error.place]))
            place = tiles.place_in_step(error.place) if tiles else int(error.place)
            with self._source.item(read.picks[error.place]).blamed(place):
                raise
        except SampleError as error:
            if tiles and error._place is not None:
                error._place = tiles.place_in_step(error._place)
            raise

    def make_now(self, step: Step) -> Tree:
        """The fields of one batch, made on the calling thread."""
        return self.make(step, Sequencer(Inline()), Stopwatch()).fields

    def _run(
        self,
        columns: Tree,
        step: Step,
        slot: Slot,
        workers: Workers,
        watch: Stopwatch,
        cached: CachedBatch | None,
        damaged: list[int],
    ) -> Batch:
        backend, plans, work = self.backend, [], None
        if ops := self._ops:
            # 2. Read the files into the slot, and parse their headers.
            column, warn = tree.get(columns, "image"), functools.partial(self._warn, step)
            images = (cached or self._reader).read(column, ops.passes, backend, slot, workers, watch, damaged, warn)
            # 3. Let each op edit the plan.
            plans = ops.plans(functools.partial(Plan, images.sizes), step.draws, step.shape)
            # 4. Lower the plan to a job, which decodes only the pixels that are needed.
            work = (cached.lower if cached else lower)(ops.passes, plans, images, slot.staging)
        job = Job(self._completed(step, columns, plans, {}), len(step.picks), work, final=not self._batching.calls)
        # 5. Run the job.
        watch.begin("decode")
        return backend.run(job, slot, workers, watch)

    def _warn(self, step: Step, place: int, doubt: Doubt) -> None:
        doubts.warn(self._definition.once, self._source.item(step.picks[place]).name, doubt)

    def _columns(self, step: Step, sequencer: Sequencer, watch: Stopwatch, cached: CachedElements | None) -> Tree:
        if self._in_python:
            watch.begin("python")
            elements = self._elements(step, sequencer, cached)
            columns = collate(elements, bool(self._ops), self._kept(elements[0]))
            watch.begin("plan")
        else:
            columns = self._source.columns(step.picks)
        if not self._labels_ready and has_class_numbers(columns, self._definition, 1):
            columns = tree.change(columns, "label", lambda labels: on_host(labels).astype(np.int64).reshape(-1))
        if one_hot := self._definition.one_hot:
            columns = tree.change(columns, "label", lambda labels: one_hot.encode(on_host(labels)))
        if self._review.wants_columns:
            self._review.columns(columns)
        if not self._ops and self._definition.targets and self._definition.batching:
            targets, most = present(self._definition.targets, columns), self._batching.max_objects
            columns = without_ops(columns, targets, most, self._source.folder, sequencer.workers)
        if not self._ops and self._batching.transposes(columns):
            columns = self._definition.with_images(columns, functools.partial(_laid_out, self._batching.layout))
        return columns

    def _kept(self, element: Tree) -> list[str]:
        """The fields that are not simply stacked."""
        if not (self._definition.targets and (self._ops or self._definition.batching)):
            return []
        return present(self._definition.targets, element).of(*(KINDS if self._ops else (MASK, *OBJECT_KINDS)))

    def _elements(self, step: Step, sequencer: Sequencer, cached: CachedElements | None) -> list[Tree]:
        items, places = list(map(self._source.item, step.picks)), range(len(step.picks))
        once = self._definition.once

        def load(place: int) -> Tree:
            with items[place].blamed(place):
                function = functools.partial(cached.load, place, items[place].load) if cached else items[place].load
                return doubts.on_sample(once, items[place].name, function)

        def apply(number: int, call: Call, place: int) -> Tree:
            function = functools.partial(cached.apply, place, number, call) if cached else call.function
            with items[place].blamed(place):
                return doubts.on_sample(once, items[place].name, function, elements[place], step.draws.at(place))

        # An item may hide functions that are to run in order.
        elements = sequencer.map(load, places, 1 if self._definition.order.itemized else self._source.parallel)
        for number, call in enumerate(self._definition.calls):
            elements = sequencer.map(functools.partial(apply, number, call), places, call.parallel)
        self._review.sample(elements[0])
        for number, call in list(enumerate(self._calls))[len(self._definition.calls) :]:
            elements = sequencer.map(functools.partial(apply, number, call), places, call.parallel)
        return elements

    def _completed(self, step: Step, columns: Tree, plans: Sequence[Plan], fields: dict[str, Any]) -> Tree:
        """With places for the images, the labels to match, these new `fields`, and those of padding and tracing."""
        if step.valid is not None:
            fields["valid"] = step.valid & ~self._source.are_repeats(step.rows)
        if self._trace:
            fields["index"] = step.rows
        if self._ops:
            passes = self._ops.passes
            if relabel := plans[0].relabel:
                columns = tree.change(columns, "label", lambda labels: relabel(on_host(labels)))
            columns = tree.put(columns, "image", passes.outputs)
            if self._trace:
                crops, flips = zip(*(plan.trace() for plan in plans), strict=True)
                fields["crop"], fields["flipped"] = passes.arranged([*crops]), passes.arranged([*flips])
                fields |= {"drawn": self._ops.drawn(plans)} if any(self._ops.traced) else {}
        return tree.extended(columns, fields)

    def _apply(self, call: BatchCall, step: Step, slot: Slot, final: bool, batch: Batch) -> Batch:
        results = self.backend.call(slot, call.function, batch.fields, step.draws)
        stored = self.backend.run(Job(results, batch.images, final=final), slot, Inline(), Stopwatch())
        return stored._replace(host_decoded=batch.host_decoded)


def has_class_numbers(fields: Tree, definition: Definition, batch_axes: int) -> bool:
    """Whether these columns or specs are images with integer labels, which are delivered as int64 scalars."""
    images = definition.has_pixel_ops or (isinstance(fields, Mapping) and "image" in fields)
    label = tree.get(fields, "label") if images and tree.has(fields, "label") else None
    return hasattr(label, "dtype") and label.dtype.kind in "iu" and label.shape[batch_axes:] in ((), (1,))  # type: ignore[union-attr]


def _laid_out(layout: str, images: Any) -> Any:
    """For images that no image kernel touches."""
    if len(images.shape) != 4:
        raise ValueError(
            f"layout {layout!r} needs images of (height, width, channels), but they are {images.shape[1:]}"
        )
    if isinstance(images, Noise):
        return Noise(images.keys, images.size, layout)
    return on_host(images).transpose(axes_to(layout, images.shape[1:]))
