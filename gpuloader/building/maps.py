"""map(): what a function sees, and where an op runs, depend on what came before."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from gpuloader import tree
from gpuloader.building import on_host
from gpuloader.definition import BatchCall, Definition
from gpuloader.elements import Call, on_field, user_call
from gpuloader.ops.base import Op
from gpuloader.ops.one_hot import OneHot
from gpuloader.outline import Outline
from gpuloader.recipe import Recipe
from gpuloader.rng import Draws
from gpuloader.sources.table import FileTable
from gpuloader.tree import Spec, Tree


def with_function(definition: Definition, function: Callable[..., Any], parallel: int) -> Definition:
    definition, salt = definition.salted("map")
    call = user_call(function, salt, parallel)
    if batching := definition.batching:
        whole = BatchCall(functools.partial(_call_on_batch, call), parallel)
        return replace(definition, batching=replace(batching, calls=(*batching.calls, whole)))
    if definition.has_pixel_ops:
        ops = (on_host.image_call(definition.recipe),) if definition.recipe else ()
        return replace(definition, image_calls=(*definition.image_calls, *ops, call), recipe=None)
    definition = with_labels_encoded(definition)
    return replace(definition, calls=(*definition.calls, call))


def with_op(definition: Definition, op: Op | OneHot) -> Definition:
    """Ops work sample by sample, so after batch() they still join the fused kernel, unless a function is between."""
    batching = definition.batching if definition.batching and definition.batching.calls else None
    step: Recipe | OneHot
    if isinstance(op, OneHot):
        if definition.one_hot:
            raise ValueError("the labels are already one-hot; remove the second one_hot()")
        if not batching and (spec := definition.input_spec):
            op.require_integers(tree.leaves(tree.get(spec, "label"))[0].dtype)
        step = op
    else:
        definition, salt = definition.salted(op.name)
        before = Recipe(Outline(decoded=None)) if batching else definition.recipe or _start(definition, op)
        step = before.then(op, salt)
    if batching:
        call = on_host.batch_call(step, batching.layout)
        return replace(definition, batching=replace(batching, calls=(*batching.calls, call)))
    return replace(definition, one_hot=step) if isinstance(step, OneHot) else replace(definition, recipe=step)


def with_labels_encoded(definition: Definition) -> Definition:
    """For a function that is about to see whole elements."""
    if not definition.one_hot:
        return definition
    encode = on_field("label", on_host.label_call(definition.one_hot))
    return replace(definition, calls=(*definition.calls, encode), one_hot=None)


def rgb_outline(image: Any) -> Outline | None:
    """For the spec of images that the kernels take as they are."""
    if isinstance(image, Spec) and image.dtype == np.uint8 and image.shape[2:] == (3,) and 0 not in image.shape:
        return Outline(decoded=True, size=(image.shape[0] or 0, image.shape[1] or 0))
    return None


def _call_on_batch(call: Call, batch: Tree, draws: Draws) -> Tree:
    return call.function(batch, draws.at(0))


def _start(definition: Definition, op: Op) -> Recipe:
    if definition.input_spec is None or definition.image_calls:
        return Recipe(Outline(decoded=None))
    if isinstance(definition.source, FileTable):
        return Recipe(Outline(decoded=False))
    image = tree.get(definition.input_spec, "image")
    if isinstance(image, Spec) and (image.dtype == object or (image.dtype == np.uint8 and len(image.shape) == 1)):
        return Recipe(Outline(decoded=None))
    if outline := rgb_outline(image):
        return Recipe(outline)
    found = f"{image.dtype} of shape {image.shape}" if isinstance(image, Spec) else tree.skeleton(image)
    raise ValueError(
        f"{op} takes no images of {found}, as {definition.source.description} gives; "
        "pass uint8 of (height, width, 3), or drop the op"
    )
