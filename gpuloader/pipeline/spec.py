"""The shapes and types of what a run delivers."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpuloader.backends.devices import call_on, create_backend
from gpuloader.batch.compiler import Program, has_class_numbers
from gpuloader.batch.schedule import Schedule
from gpuloader.core import tree
from gpuloader.core.columns import as_array
from gpuloader.core.sequencer import Sequencer
from gpuloader.core.stopwatch import Stopwatch
from gpuloader.core.tree import Spec, Tree
from gpuloader.core.workers import Inline
from gpuloader.order.base import Lap

_TRIED_SAMPLES = 8
_BOOL, _INT, _FLOAT = np.dtype(np.bool_), np.dtype(np.int64), np.dtype(np.float32)


def element_spec(program: Program, batch_sizes: frozenset[int], gpu: int | None = None) -> Tree:
    """What Python functions return is found by trying them, on this device."""
    definition, recipe = program.definition, program.recipe
    sized = recipe and recipe.sized
    if definition.input_spec is None or program.batching.calls or (definition.image_calls and not sized):
        gpu = gpu if program.batching.calls else None
        return call_on(gpu, lambda: _tried(program, batch_sizes, gpu))
    return _derived(program, program.batching.size if len(batch_sizes) == 1 else None)


def batch_bytes(program: Program) -> int:
    """Of a full batch, before any function on it."""
    batching = program.definition.batching and replace(program.batching, calls=())
    plain = Program(replace(program.definition, batching=batching), program.trace)
    specs = tree.leaves(element_spec(plain, frozenset([program.batching.size])))
    return sum(int(np.prod([side or 1 for side in spec.shape])) * spec.dtype.itemsize for spec in specs)


def _derived(program: Program, batch: int | None) -> Tree:
    definition, recipe, layout = program.definition, program.recipe, program.batching.layout
    spec = definition.input_spec

    def batched(each: Spec) -> Spec:
        return Spec((batch, *each.shape), each.dtype) if definition.batching else each

    def laid_out(image: Spec) -> Spec:
        return Spec(tuple(image.shape["NHWC".index(at)] for at in layout), image.dtype) if layout != "NHWC" else image

    if has_class_numbers(spec, definition, 0):
        spec = tree.put(spec, "label", Spec((), _INT))
    if one_hot := definition.one_hot:
        spec = tree.change(spec, "label", lambda old: Spec(one_hot.shape(old.shape), _FLOAT))
    if recipe and recipe.outline.mixed_classes:
        spec = tree.put(spec, "label", Spec((recipe.outline.mixed_classes,), _FLOAT))
    spec, added = tree.map_leaves(batched, spec), {"valid": Spec((), _BOOL)} if program.batching.pad else {}
    if program.trace:
        added["index"] = Spec((), _INT)
    if recipe:
        outlines = [chain.outline for chain in recipe.chains]
        images = [laid_out(batched(Spec((*(each.size or (None, None)), 3), each.dtype))) for each in outlines]
        spec = tree.put(spec, "image", recipe.arranged(images))
        traced = {"crop": Spec((4,), _INT), "flipped": Spec((), _BOOL)} if program.trace else {}
        added |= {name: recipe.arranged([each] * len(outlines)) for name, each in traced.items()}
    elif layout != "NHWC":
        spec = tree.change(spec, "image", laid_out)
    return tree.extended(spec, tree.map_leaves(batched, added))


def _tried(program: Program, batch_sizes: frozenset[int], gpu: int | None) -> Tree:
    lap, schedule, size = Lap(), Schedule(program.definition), program.batching.size
    if not (samples := program.definition.order.size(lap)):
        raise ValueError("the pipeline is empty, and only an element would tell the shapes that its functions give")
    if size == 1:
        trials = [np.array([position]) for position in range(min(samples, _TRIED_SAMPLES))]
    else:
        trials = [np.arange(each) for each in batch_sizes]
    backend, specs = create_backend(program, gpu, lambda *_: None, None), []
    try:
        for positions in trials:
            with program.naming_samples(step := schedule.step_at(positions, lap)):
                specs.append(tree.map_leaves(_spec, backend.produce(step, Sequencer(Inline()), Stopwatch()).fields))
    finally:
        backend.release()
        lap.replays.clear()
    return tree.map_leaves(_common, *specs)


def _spec(value: Any) -> Spec:
    array = value if hasattr(value, "shape") else as_array(value)
    return Spec(tuple(array.shape), array.dtype)


def _common(*specs: Spec) -> Spec:
    sides = zip(*(spec.shape for spec in specs), strict=False)
    return Spec(tuple(each[0] if len(set(each)) == 1 else None for each in sides), specs[0].dtype)
