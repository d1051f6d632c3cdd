"""map(): what a function sees, and where an op runs, depend on what came before."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpuloader.batch import host_ops
from gpuloader.batch.definition import BatchCall, Definition
from gpuloader.batch.image_ops import ImageOps
from gpuloader.batch.masks import geometry_in
from gpuloader.core import checks, tree
from gpuloader.core.channels import is_rgb_planes
from gpuloader.core.columns import ragged_kept
from gpuloader.core.elements import Call, on_field, user_call
from gpuloader.core.layouts import MODES
from gpuloader.core.rng import Draw, Draws
from gpuloader.core.targets import BOXES, KEYPOINTS, KINDS
from gpuloader.core.tree import Spec, Tree
from gpuloader.ops.base import Op
from gpuloader.ops.crops import CentralCrop
from gpuloader.ops.decode import DecodeOp
from gpuloader.ops.labels import MixUp, OneHot
from gpuloader.ops.mosaic import Mosaic
from gpuloader.ops.views import Views
from gpuloader.pipeline.targets import on_images
from gpuloader.pipeline.transforms import adapted, moves_masks
from gpuloader.pipeline.watch import Watched
from gpuloader.plan.passes import Decode, Effect, PassList
from gpuloader.sources.table import FileTable

Mapped = Op | OneHot | Callable[..., Any]


def with_all(definition: Definition, steps: Sequence[Mapped], parallel: int) -> Definition:
    for each in steps:
        if isinstance(each, Op | OneHot):
            definition = with_op(definition, each)
        elif callable(each) and not str(getattr(each, "__module__", "")).startswith("gpuloader.ops."):
            definition = with_function(definition, each, parallel)
        else:
            raise TypeError(
                f"map() got {getattr(each, '__name__', repr(each))}, which is no op; pass functions, or calls "
                "such as gl.decode(), one by one"
            )
    return definition


def parallel_calls(batch_size: int, batches: int | None, calls: int | None) -> int:
    """From map_and_batch's two ways to give the limit."""
    if calls is None:
        batches = checks.parallelism("num_parallel_batches", 1 if batches is None else batches)
        return batches if batches == checks.AUTOTUNE else batches * batch_size
    if batches is not None:
        raise ValueError("map_and_batch got both num_parallel_batches and num_parallel_calls; keep one")
    return calls


def with_function(definition: Definition, function: Callable[..., Any], parallel: int) -> Definition:
    definition, salt = definition.salted("map")
    call = user_call(adapter := adapted(function, definition), salt, parallel)
    call = call._replace(function=Watched(call.function, function), given=function)
    left_behind = definition.targets.of(*((BOXES, KEYPOINTS) if moves_masks(adapter) else KINDS))
    if adapter is not function and left_behind and (name := geometry_in(function)):
        raise ValueError(
            f"{name} would move the image and leave {left_behind[0]!r} behind; use ops, which "
            "gpuloader.plugins.torch.from_torchvision can make of it"
        )
    if batching := definition.batching:
        whole = BatchCall(functools.partial(_call_on_batch, call), parallel)
        return replace(definition, batching=replace(batching, calls=(*batching.calls, whole)))
    if definition.has_pixel_ops:
        definition = with_ops_on_host(definition if adapter is function else _moving(definition, function))
        if definition.targets:  # the next ops may have to run on whole elements too, so all join one list
            return replace(
                definition, calls=(*definition.calls, on_images(call, function, definition.targets)), mode="RGB"
            )
        return replace(definition, image_calls=(*definition.image_calls, call), mode="RGB")
    definition = with_labels_encoded(definition)
    return replace(definition, calls=(*definition.calls, call))


def with_op(definition: Definition, op: Op | OneHot) -> Definition:
    """Ops work sample by sample, so after batch() they still join the kernels, unless a function is between."""
    batching = definition.batching if definition.batching and definition.batching.calls else None
    step: ImageOps | OneHot
    if isinstance(op, OneHot):
        if definition.one_hot or (definition.ops and definition.ops.passes.store.mixed_classes):
            raise ValueError("the labels are already one-hot; remove the last one_hot()")
        if not batching and (spec := definition.input_spec):
            op.require_integers(tree.leaves(tree.get(spec, "label"))[0].dtype)
        step = op
    else:
        if isinstance(op, MixUp):
            _require_mixable(definition, op)
        if batching and (definition.targets or isinstance(op, Mosaic)):
            raise ValueError(
                f"{op} follows a function on batches, past which targets and mosaics cannot go; put it before"
            )
        if batching and isinstance(op, DecodeOp) and op.mode != "RGB":
            raise ValueError(f"{op} follows a function on batches; put it before batch()")
        if isinstance(op, Mosaic):
            _require_tileable(definition, op)
        if batching and (before := batching.calls[-1].ops):
            batching = replace(batching, calls=batching.calls[:-1])
        else:
            before = (None if batching else definition.ops) or no_ops(definition, op)
        definition, step = _extended(_moving(definition, op), before, op)
    if batching:
        call = host_ops.batch_call(step, batching.layout)
        return replace(definition, batching=replace(batching, calls=(*batching.calls, call)))
    return replace(definition, one_hot=step) if isinstance(step, OneHot) else replace(definition, ops=step)


def _moving(definition: Definition, step: Any) -> Definition:
    return replace(definition, moved_by=definition.moved_by or geometry_in(step))


def _extended(definition: Definition, ops: ImageOps, op: Op) -> tuple[Definition, ImageOps]:
    if not isinstance(op, Views):
        return _with_each(definition, ops, [(op,)] * len(ops.views))
    split = replace(ops, passes=op.declare(ops.passes), views=ops.views * len(op.op_lists))
    definition, _ = definition.salted(op.name)
    salted, extended = _with_each(definition, split, op.op_lists)
    if isinstance(ops.passes.last, Effect) and len(extended.passes.resamples) > len(ops.passes.resamples):
        # If one view crops what an effect gave, the traces of all count from there. A crop of everything does that.
        return _with_each(definition, split, [(CentralCrop(1.0), *own) for own in op.op_lists])
    return salted, extended


def _with_each(definition: Definition, ops: ImageOps, op_lists: Sequence[Sequence[Op]]) -> tuple[Definition, ImageOps]:
    for view, own in enumerate(op_lists):
        for op in own:
            definition, salt = definition.salted(op.name)
            op.accept(definition.targets)
            ops = ops.then(op, salt, view)
    return definition, ops


def with_ops_on_host(definition: Definition) -> Definition:
    definition = with_mode_kept(definition)
    if definition.ops and definition.targets:
        call = host_ops.element_call(definition.ops, definition.targets, definition.source.folder)
        return replace(definition, calls=(*definition.calls, call), image_calls=(Call(same_image),), ops=None)
    ops = (host_ops.image_call(definition.ops),) if definition.ops else ()
    return replace(definition, image_calls=(*definition.image_calls, *ops), ops=None)


def with_mode_kept(definition: Definition) -> Definition:
    """For ops that are about to move to the host, so that later ones go on in their mode."""
    return replace(definition, mode=definition.ops.passes.store.mode) if definition.ops else definition


def same_image(image: Any, draw: Draw) -> Any:
    """Stands among the image calls for ops that have moved into the calls on whole elements."""
    return image


def _require_tileable(definition: Definition, op: Mosaic) -> None:
    spec = definition.input_spec
    if definition.batch_settings.buckets:
        raise ValueError(f"{op} would give every batch of batch_by_aspect one size; use batch() with it")
    if not definition.targets and not isinstance(spec, Spec | None) and tree.has(spec, "label"):
        raise ValueError(f"{op} shows four images, so one label would be wrong; use it with targets(), or use mixup()")
    if definition.batching and definition.batching.to_original:
        raise ValueError("to_original cannot lead back through mosaic(); drop one of the two")


def _require_mixable(definition: Definition, op: MixUp) -> None:
    if not definition.batching:
        raise ValueError(f"{op} mixes the images of a batch; write .batch(size).map(gl.mixup(...))")
    if definition.batching.pad:
        raise ValueError(f"{op} would mix padding into valid samples; batch with drop_remainder=True instead of pad")
    if definition.ops and definition.ops.passes.has_views:
        raise ValueError(f"{op} takes one image for each label, not views; drop one of the two")
    if definition.input_spec and not definition.batching.calls:
        tree.get(definition.input_spec, "label")


def with_labels_encoded(definition: Definition) -> Definition:
    """For a function that is about to see whole elements."""
    if not definition.one_hot:
        return definition
    encode = on_field("label", host_ops.label_call(definition.one_hot))
    return replace(definition, calls=(*definition.calls, encode), one_hot=None)


def rgb_ops(image: Any) -> ImageOps | None:
    """No ops yet, for the spec of images that the kernels take as they are."""
    if isinstance(image, Spec) and image.dtype == np.uint8 and image.shape[2:] == (3,) and 0 not in image.shape:
        return ImageOps(PassList(decoded=True).with_store(size=image.shape[:2]))
    return None


def _call_on_batch(call: Call, batch: Tree, draws: Draws) -> Tree:
    return tree.map_leaves(ragged_kept, call.function(batch, draws.at(0)))


def no_ops(definition: Definition, op: Op | str) -> ImageOps:
    """What the first op, or the first after a function, is added to."""
    if Views.name in definition.salted_names:
        raise ValueError(f"{op} follows a function that follows views(); put it before that function")
    if definition.input_spec is None or definition.image_calls or (definition.batching and definition.batching.calls):
        mode = "RGB" if definition.batch_settings.calls else definition.mode
        return ImageOps(PassList(decoded=None).with_pass(0, Decode(mode=mode)).with_store(mode=mode))
    if isinstance(definition.source, FileTable):
        return ImageOps(PassList())
    image = tree.get(definition.input_spec, "image")
    if isinstance(op, DecodeOp) and op.mode != "RGB" and isinstance(image, Spec) and len(image.shape) > 1:
        planes = len(image.shape) == 3 and image.shape[0] == MODES[op.mode][1] != image.shape[2]
        return ImageOps(PassList(decoded=None).with_store(size=image.shape[1:] if planes else image.shape[:2]))
    if isinstance(image, Spec) and (image.dtype == object or (image.dtype == np.uint8 and len(image.shape) == 1)):
        return ImageOps(PassList(decoded=None))
    if ops := rgb_ops(image):
        return ops
    if isinstance(image, Spec) and image.dtype == np.uint8 and is_rgb_planes(image.shape):
        return ImageOps(PassList(decoded=True).with_store(size=image.shape[1:]))
    found = f"{image.dtype} of shape {image.shape}" if isinstance(image, Spec) else tree.skeleton(image)
    raise ValueError(
        f"{op} takes no images of {found}, as {definition.source.description} gives; "
        "pass uint8 of (height, width, 3) or channels-first (3, height, width), or drop the op; for other pixels, "
        'put gl.decode(mode="L"), "RGBA", "I;16" or "F" first'
    )
