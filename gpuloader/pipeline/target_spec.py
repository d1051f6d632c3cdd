"""The shapes and types of the targets, and of the fields that come with them."""

import functools
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from gpuloader.batch.definition import Definition
from gpuloader.batch.mask_fields import mask_type
from gpuloader.batch.object_fields import value_type
from gpuloader.batch.target_fields import present
from gpuloader.core import tree
from gpuloader.core.targets import BOXES, IMAGE, KEYPOINTS, MASK, MASKS, OBJECT_KINDS
from gpuloader.core.tree import Spec, Tree

_INT = np.dtype(np.int64)


def needs_a_trial(definition: Definition) -> bool:
    """Only the values tell the type of an encoded mask, or the shape of a list."""
    spec = definition.input_spec
    if spec is None or not (definition.targets and (definition.ops or definition.batching)):
        return False
    names = present(definition.targets, spec).of(MASK, *OBJECT_KINDS)
    return any(not isinstance(spec[name], Spec) or spec[name].dtype == object for name in names)


def derived(definition: Definition, spec: Tree) -> tuple[Tree, dict[str, Tree]]:
    """One sample's spec with its masks and objects as they are delivered, and the new fields. Images come later."""
    if not (definition.ops or definition.batching):
        return spec, {}
    ops, batching, targets = definition.ops, definition.batch_settings, present(definition.targets, spec)
    sizes = [store.size or (None, None) for store in ops.passes.stores] if ops else [None]
    arranged = ops.passes.arranged if ops else lambda views: views[0]

    def own(name: str, size: tuple[int | None, ...] | None) -> Spec:
        kind, (shape, dtype) = targets.kinds[name], spec[name]
        if kind == MASK:
            return Spec(size or shape[:2], mask_type(dtype))
        rest = {BOXES: (4,), KEYPOINTS: (*shape[1:2], 3), MASKS: size or shape[1:]}.get(kind, shape[1:])
        return Spec((batching.max_objects, *rest), value_type(name, kind, dtype))

    for name in targets.of(MASK, *OBJECT_KINDS):
        spec = spec | {name: arranged([own(name, size) for size in sizes])}
    added = {"count": Spec((), _INT)} if definition.batching and targets.of(*OBJECT_KINDS) else {}
    if ops and ops.pad_to:
        added["size"] = Spec((2,), _INT)
    if batching.to_original:
        added |= {"to_original": Spec((3, 3), np.dtype(np.float32)), "original_size": Spec((2,), _INT)}
    return spec, {name: arranged([each] * len(sizes)) for name, each in added.items()}


def with_second_images(definition: Definition, spec: Tree) -> Tree:
    if not isinstance(spec, Mapping):
        return spec
    return {**spec, **dict.fromkeys(definition.targets.among(spec).of(IMAGE), spec.get("image"))}


def widened(definition: Definition, spec: Tree) -> Definition:
    """With more padding than the batches have that gave this spec."""
    batching, ops = definition.batch_settings, definition.ops
    names = definition.targets.among(spec).of(*OBJECT_KINDS) if isinstance(spec, Mapping) else []
    if names and not batching.max_objects and (most := tree.leaves(spec[names[0]])[0].shape[1]) is not None:
        batching = replace(batching, max_objects=most + 1)
    if ops and ops.pad_to and not ops.passes.store.size:
        sides = [tree.get(spec, "image").shape[batching.layout.index(side)] or 0 for side in "HW"]
        ops = replace(ops, pad_to=max(sides) + ops.pad_to)
    return replace(definition, batching=batching, ops=ops)


def loosened(definition: Definition, spec: Tree) -> Tree:
    """A few batches may happen to agree in their most objects, or in their largest image."""
    ops, batching = definition.ops, definition.batch_settings
    if batching.calls or not isinstance(spec, Mapping):
        return spec
    first, targets = int(bool(definition.batching)), definition.targets.among(spec)
    varying = {name: [first] for name in targets.of(*OBJECT_KINDS) if not batching.max_objects}
    sized = not ops or all(store.size for store in ops.passes.stores)
    if ops and not sized and (ops.pad_to or (targets and batching.size == 1)):
        for name in targets.of(MASK, MASKS):
            varying[name] = [*varying.get(name, []), -2, -1]
        sides = [batching.layout.index(side) - 4 for side in "HW"]
        varying |= dict.fromkeys(["image", *targets.of(IMAGE)], sides)

    def loosen(axes: list[int], each: Spec) -> Spec:
        free = {axis % len(each.shape) for axis in axes}
        return Spec(tuple(None if axis in free else side for axis, side in enumerate(each.shape)), each.dtype)

    return {
        **spec,
        **{name: tree.map_leaves(functools.partial(loosen, axes), spec[name]) for name, axes in varying.items()},
    }
