"""batch(), which checks that the elements can be stacked, and the stages that may count batches."""

from collections.abc import Callable
from dataclasses import replace

from gpuloader.batch.definition import Batching, Definition
from gpuloader.batch.image_ops import ImageOps
from gpuloader.batch.schedule import Schedule
from gpuloader.codecs.host import stored_size
from gpuloader.core import checks, tree
from gpuloader.core.targets import OBJECT_KINDS
from gpuloader.order.base import Order
from gpuloader.pipeline.maps import no_ops, rgb_ops
from gpuloader.sources.table import FileTable


def with_batching(definition: Definition, batching: Batching) -> Definition:
    if before := definition.batching:
        size = before.size * batching.size
        raise ValueError(f"the pipeline is already batched; keep one batch(), such as .batch({size})")
    if batching.drop_remainder and batching.pad:
        raise ValueError("batch() got both drop_remainder and pad; keep the first to train, the second to evaluate")
    ops, spec = definition.ops, None if definition.has_pixel_ops else definition.input_spec
    if spec and isinstance(definition.source, FileTable):
        raise ValueError("batch() needs pixels of one size; add .map(gl.decode(), gl.resize((224, 224)))")
    _require_tracking(definition, batching)
    if pad_to := batching.pad_to:
        ops, spec = _padded(ops or no_ops(definition, "batch(pad_to=)"), pad_to), None
    elif batching.to_original:
        ops, spec = ops or no_ops(definition, "batch(to_original=True)"), None
    # Once geometry has followed an effect, the sizes are compared only when a batch is made.
    one_size = pad_to or batching.buckets or batching.size == 1
    if ops and ops.passes.decode.wanted and not ops.passes.resamples_effects and not one_size:
        for store, own in zip(ops.passes.stores, ops.views, strict=True):
            if not store.size:
                raise ValueError(
                    f"batch({batching.size}) needs images of one size, but they leave {own[-1][0]} with sizes of their "
                    f"own{_example_sizes(definition)}; add gl.center_crop(224), gl.random_resized_crop(224) or "
                    "gl.resize((224, 224)), or pad them with batch(..., pad_to=32)"
                )
    if spec and batching.layout != "NHWC":
        image = tree.get(spec, "image")
        if len(getattr(image, "shape", ())) != 3:
            raise ValueError(
                f"layout {batching.layout!r} needs images of (height, width, channels), but they are "
                f"{getattr(image, 'shape', image)}; drop the layout"
            )
        ops = rgb_ops(image)  # the kernels transpose them on the device
    # A prefetch() so far counted samples.
    depth = definition.depth if definition.depth == checks.AUTOTUNE else max(-(-definition.depth // batching.size), 2)
    return replace(definition, batching=batching, ops=ops, depth=depth)


def _require_tracking(definition: Definition, batching: Batching) -> None:
    if batching.max_objects and not definition.targets.of(*OBJECT_KINDS):
        raise ValueError(
            'batch() got max_objects, but there are no objects; declare them, as in .targets(boxes="boxes")'
        )
    if batching.to_original and (definition.image_calls or (definition.ops and definition.ops.tiling)):
        raise ValueError("to_original cannot lead back through mosaic() or a function that follows an op; drop that")


def _padded(ops: ImageOps, multiple: int) -> ImageOps:
    if ops.passes.has_views:
        raise ValueError("pad_to takes one image for each sample, not views(); give each view a fixed size instead")
    passes = ops.passes.pad_to()
    if size := ops.passes.store.size:
        passes = passes.with_store(size=(-(-size[0] // multiple) * multiple, -(-size[1] // multiple) * multiple))
    return replace(ops, passes=passes, pad_to=multiple)


def with_counting(definition: Definition, stage: Callable[[Order], Order]) -> Definition:
    """take, skip and repeat count samples, or after batch(), batches."""
    if not (batching := definition.batching):
        return replace(definition, order=stage(definition.order))
    definition = replace(definition, batching=replace(batching, stages=(*batching.stages, stage)))
    Schedule(definition)  # refuses a stream that is too long
    return definition


def _example_sizes(definition: Definition) -> str:
    source = definition.source
    paths = map(source.name, range(min(source.length, 8))) if isinstance(source, FileTable) else ()
    distinct = dict.fromkeys(f"{size[0]}x{size[1]}" for size in map(stored_size, paths) if size)
    return f" (the first files are {', '.join(distinct)}, height x width)" if distinct else ""
