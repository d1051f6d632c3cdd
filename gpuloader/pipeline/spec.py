"""The shapes and types of what a run delivers."""

import functools
import math
import operator
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from gpuloader.backends.devices import call_on
from gpuloader.batch.definition import Definition
from gpuloader.batch.maker import BatchMaker, has_class_numbers
from gpuloader.batch.schedule import Schedule, Step
from gpuloader.core import tree
from gpuloader.core.channels import axes_to
from gpuloader.core.columns import as_array
from gpuloader.core.targets import OBJECT_KINDS
from gpuloader.core.tree import Spec, Tree
from gpuloader.errors import SampleError
from gpuloader.order.base import Lap
from gpuloader.pipeline import target_spec
from gpuloader.plan.passes import Size

_TRIED_SAMPLES, _MOST_BAD_SAMPLES = 8, 16  # the second for one place in a batch
_BOOL, _INT, _FLOAT = np.dtype(np.bool_), np.dtype(np.int64), np.dtype(np.float32)


def element_spec(
    definition: Definition, batch_sizes: frozenset[int], trace: bool = False, gpu: int | None = None
) -> Tree:
    """What Python functions return is found by trying them, on this device. So is a size that the ops leave open."""
    passes, batching = definition.ops and definition.ops.passes, definition.batch_settings
    sized = passes and all(store.size for store in passes.stores)
    left_open = not sized and (definition.image_calls or (passes and passes.resamples_effects))
    left_open = left_open and not (definition.ops and definition.ops.pad_to and not definition.image_calls)
    left_open = left_open and not (batching.buckets and not definition.image_calls)
    if definition.input_spec is None or batching.calls or left_open or target_spec.needs_a_trial(definition):
        gpu = gpu if batching.calls else None
        specs = [
            call_on(gpu, functools.partial(_tried, each, batch_sizes, trace, gpu, shape))
            for shape in _telling_shapes(definition)
            for each in _trials(definition, batch_sizes, shape)
        ]
        return target_spec.loosened(definition, tree.map_leaves(_common, *specs))
    return _derived(definition, batching.size if len(batch_sizes) == 1 else None, trace)


def batch_bytes(definition: Definition, trace: bool) -> int:
    """Of a full batch before any function on it, and as much again for such a function's result."""
    batching = definition.batch_settings
    plain = replace(definition, batching=definition.batching and replace(batching, calls=()))
    specs = tree.leaves(element_spec(plain, frozenset([batching.size]), trace))
    size = sum(int(np.prod([side or 1 for side in spec.shape])) * spec.dtype.itemsize for spec in specs)
    return 2 * size if batching.calls else size


def _derived(definition: Definition, batch: int | None, trace: bool) -> Tree:
    passes, layout = definition.ops and definition.ops.passes, definition.batch_settings.layout
    spec = definition.input_spec

    def batched(each: Spec) -> Spec:
        return Spec((batch, *each.shape), each.dtype) if definition.batching else each

    def laid_out(image: Spec) -> Spec:
        axes = axes_to(layout, () if passes else image.shape[1:])
        return Spec(tuple(image.shape[axis] for axis in axes), image.dtype) if definition.batching else image

    if has_class_numbers(spec, definition, 0):
        spec = tree.put(spec, "label", Spec((), _INT))
    if one_hot := definition.one_hot:
        spec = tree.change(spec, "label", lambda old: Spec(one_hot.shape(old.shape), _FLOAT))
    if passes and passes.store.mixed_classes:
        spec = tree.put(spec, "label", Spec((passes.store.mixed_classes,), _FLOAT))
    spec, added = target_spec.derived(definition, spec)
    spec = tree.map_leaves(batched, spec)
    if definition.batch_settings.pad:
        added["valid"] = Spec((), _BOOL)
    if trace:
        added["index"] = Spec((), _INT)
    if passes:
        images = [
            laid_out(batched(Spec((*(each.size or (None, None)), each.channels), each.dtype))) for each in passes.stores
        ]
        spec = target_spec.with_second_images(definition, tree.put(spec, "image", passes.arranged(images)))
        traced = {"crop": Spec((4,), _INT), "flipped": Spec((), _BOOL)} if trace else {}
        added |= {name: passes.arranged([each] * len(passes.stores)) for name, each in traced.items()}
        if trace and definition.ops and any(drawn := definition.ops.traced):
            views = [{name: Spec((values,), np.dtype(np.float64)) for name, values in own.items()} for own in drawn]
            added["drawn"] = passes.arranged([*views])
    elif definition.batch_settings.transposes(spec):
        spec = definition.with_images(spec, laid_out)
    return tree.extended(spec, tree.map_leaves(batched, added))


def _telling_shapes(definition: Definition) -> list[Size | None]:
    """A few shapes of batch_by_aspect that differ in their heights, widths and areas, if any do."""
    if not (buckets := definition.batch_settings.buckets):
        return [None]
    first, measures = buckets.shapes[0], (operator.itemgetter(0), operator.itemgetter(1), math.prod)
    others = (next((each for each in buckets.shapes if size(each) != size(first)), first) for size in measures)
    return list(dict.fromkeys([first, *others]))


def _trials(definition: Definition, batch_sizes: frozenset[int], shape: Size | None) -> list[Definition]:
    """A function on batches may rename and reshape the padded fields. Wider ones show which sides follow from them."""
    batching = definition.batch_settings
    if not (
        batching.calls and (batching.pad_to or (definition.targets.of(*OBJECT_KINDS) and not batching.max_objects))
    ):
        return [definition]
    plain = _tried(replace(definition, batching=replace(batching, calls=())), batch_sizes, False, None, shape)
    return [definition, target_spec.widened(definition, plain)]


def _tried(
    definition: Definition, batch_sizes: frozenset[int], trace: bool, gpu: int | None, shape: Size | None
) -> Tree:
    lap = Lap(shuffling=not definition.order.shard_size)  # so that a stream fetches one shard for it
    undealt = replace(definition, batching=replace(definition.batch_settings, buckets=None))  # which reads no sizes
    schedule, size = Schedule(undealt), definition.batch_settings.size
    if not (samples := definition.order.size(lap)):
        raise ValueError("the pipeline is empty, and only an element would tell the shapes that its functions give")
    if size == 1:
        trials = [np.array([position]) for position in range(min(samples, _TRIED_SAMPLES))]
    else:
        trials = [np.arange(each) for each in batch_sizes]
    maker, specs = BatchMaker(definition, gpu, trace), []
    try:
        for positions in trials:
            step = schedule.step_at(positions, lap)._replace(shape=shape)
            specs.append(tree.map_leaves(_spec, _good_batch(maker, schedule, step)))
    finally:
        maker.backend.release()
        lap.replays.clear()
    return tree.map_leaves(_common, *specs)


def _good_batch(maker: BatchMaker, schedule: Schedule, step: Step) -> Tree:
    """Other samples tell the shapes as well as a bad one would have, which is left for the run to report."""
    errors: list[SampleError] = []
    attempts = Counter[int]()
    while max(attempts.values(), default=0) < _MOST_BAD_SAMPLES:
        try:
            return maker.make_now(step)
        except SampleError as error:
            errors.append(error)
        if (place := errors[-1]._place) is None:
            break
        attempts[place] += 1
        step = schedule.with_substitute(step, place, len(errors))
    raise errors[0]


def _spec(value: Any) -> Spec:
    array = value if hasattr(value, "shape") else as_array(value)
    return Spec(tuple(array.shape), array.dtype)


def _common(*specs: Spec) -> Spec:
    sides = zip(*(spec.shape for spec in specs), strict=False)
    return Spec(tuple(each[0] if len(set(each)) == 1 else None for each in sides), specs[0].dtype)
