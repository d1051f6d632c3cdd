"""map(): what a function sees, and where an op runs, depend on what came before."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from gpuloader.batch.definition import BatchCall, Definition
from gpuloader.batch.recipe import Recipe
from gpuloader.core import tree
from gpuloader.core.elements import Call, on_field, user_call
from gpuloader.core.rng import Draws
from gpuloader.core.tree import Spec, Tree
from gpuloader.ops.base import Op
from gpuloader.ops.mixup import MixUp
from gpuloader.ops.one_hot import OneHot
from gpuloader.ops.views import Views
from gpuloader.pipeline import on_host
from gpuloader.plan.outline import Outline
from gpuloader.sources.table import FileTable


def with_function(definition: Definition, function: Callable[..., Any], parallel: int) -> Definition:
    definition, salt = definition.salted("map")
    call = user_call(function, salt, parallel)
    if batching := definition.batching:
        whole = BatchCall(functools.partial(_call_on_batch, call), parallel)
        return replace(definition, batching=replace(batching, calls=(*batching.calls, whole)))
    if definition.has_pixel_ops:
        definition = _with_ops_on_host(definition)
        return replace(definition, image_calls=(*definition.image_calls, call))
    definition = with_labels_encoded(definition)
    return replace(definition, calls=(*definition.calls, call))


def with_op(definition: Definition, op: Op | OneHot) -> Definition:
    """Ops work sample by sample, so after batch() they still join the kernels, unless a function is between."""
    batching = definition.batching if definition.batching and definition.batching.calls else None
    step: Recipe | OneHot
    if isinstance(op, OneHot):
        if definition.one_hot or (definition.recipe and definition.recipe.outline.mixed_classes):
            raise ValueError("the labels are already one-hot; remove the last one_hot()")
        if not batching and (spec := definition.input_spec):
            op.require_integers(tree.leaves(tree.get(spec, "label"))[0].dtype)
        step = op
    else:
        if isinstance(op, MixUp):
            _require_mixable(definition, op)
        if not batching and _needs_finished_pixels(definition.recipe, op):
            definition = _with_ops_on_host(definition)
        if batching and (before := batching.calls[-1].recipe):
            batching = replace(batching, calls=batching.calls[:-1])
        else:
            before = (None if batching else definition.recipe) or _start(definition, op)
        definition, step = _extended(definition, before, op)
    if batching:
        call = on_host.batch_call(step, batching.layout)
        return replace(definition, batching=replace(batching, calls=(*batching.calls, call)))
    return replace(definition, one_hot=step) if isinstance(step, OneHot) else replace(definition, recipe=step)


def _extended(definition: Definition, recipe: Recipe, op: Op) -> tuple[Definition, Recipe]:
    work = [(chain, (op,)) for chain in recipe.chains]
    if isinstance(op, Views):
        if recipe.has_views:
            raise ValueError("the image is already a tuple of views; keep one views()")
        op.outline(recipe.outline)
        definition, _ = definition.salted(op.name)
        work = [(recipe.chains[0], ops) for ops in op.op_lists]  # type: ignore[misc]
    chains = []
    for chain, ops in work:
        for each in ops:
            definition, salt = definition.salted(each.name)
            chain = chain.then(each, salt)
        chains.append(chain)
    return definition, Recipe(tuple(chains), recipe.has_views or isinstance(op, Views))


def _needs_finished_pixels(recipe: Recipe | None, op: Op) -> bool:
    """The kernels do all geometry before any effect, so a crop or resize that follows one starts anew."""
    ops = [each for ops in op.op_lists for each in ops] if isinstance(op, Views) else [op]
    if not recipe or recipe.has_views or recipe.outline.normalization or recipe.outline.mixed_classes:
        return False
    return bool(recipe.outline.effects) and any(each.reshapes for each in ops)


def _with_ops_on_host(definition: Definition) -> Definition:
    ops = (on_host.image_call(definition.recipe),) if definition.recipe else ()
    return replace(definition, image_calls=(*definition.image_calls, *ops), recipe=None)


def _require_mixable(definition: Definition, op: MixUp) -> None:
    if not definition.batching:
        raise ValueError(f"{op} mixes the images of a batch; write .batch(size).map(gl.mixup(...))")
    if definition.batching.pad:
        raise ValueError(f"{op} would mix padding into valid samples; batch with drop_remainder=True instead of pad")
    if definition.recipe and definition.recipe.has_views:
        raise ValueError(f"{op} takes one image for each label, not views; drop one of the two")
    if definition.input_spec and not definition.batching.calls:
        tree.get(definition.input_spec, "label")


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
    if Views.name in definition.salted_names:
        raise ValueError(f"{op} follows a function that follows views(); put it before that function")
    if definition.input_spec is None or definition.image_calls or (definition.batching and definition.batching.calls):
        return Recipe.starting(Outline(decoded=None))
    if isinstance(definition.source, FileTable):
        return Recipe.starting(Outline(decoded=False))
    image = tree.get(definition.input_spec, "image")
    if isinstance(image, Spec) and (image.dtype == object or (image.dtype == np.uint8 and len(image.shape) == 1)):
        return Recipe.starting(Outline(decoded=None))
    if outline := rgb_outline(image):
        return Recipe.starting(outline)
    found = f"{image.dtype} of shape {image.shape}" if isinstance(image, Spec) else tree.skeleton(image)
    raise ValueError(
        f"{op} takes no images of {found}, as {definition.source.description} gives; "
        "pass uint8 of (height, width, 3), or drop the op"
    )
