"""cache(): what it keeps depends on the stages before it, and some cannot stand there."""

import math
import os
from dataclasses import replace
from typing import Any

from gpuloader.batch.cache import Cache
from gpuloader.batch.definition import Definition
from gpuloader.batch.image_ops import ImageOps
from gpuloader.core import checks
from gpuloader.core.cache_memory import CacheMemory
from gpuloader.ops.normalize import Normalize
from gpuloader.ops.sanitize_boxes import SanitizeBoxes
from gpuloader.pipeline.randomness import random_step
from gpuloader.plan.passes import PassList


def with_cache(definition: Definition, max_bytes: Any) -> Definition:
    """It takes the place of an earlier cache(), whose samples it would only hold a second time."""
    if isinstance(max_bytes, str | os.PathLike):
        advice = "pass nothing, or a number of bytes such as 4e9"
        raise TypeError(f"cache() got {max_bytes!r:.80}, but it writes no file and reads no units; {advice}")
    if isinstance(max_bytes, float) and max_bytes.is_integer():  # as in 8e9
        max_bytes = int(max_bytes)
    max_bytes = None if max_bytes is None else checks.integer("cache's max_bytes", max_bytes, 0)
    _require_cacheable(definition)
    if step := random_step(definition):
        raise ValueError(f"cache() would freeze the random draws of {step}")
    return replace(definition, cache=Cache(CacheMemory(max_bytes), definition.sample_calls, _pixel_ops(definition.ops)))


def require_cache_in_use(definition: Definition, stage: str) -> Definition:
    """For the stages that may take the loading of elements into the order, where no cache sees it."""
    if definition.cache and definition.order.itemized:
        if stage == "flat_map":
            raise ValueError("flat_map() follows cache(), but loads the elements by itself; drop cache()")
        raise ValueError(
            f"{stage}() judges what a random step after cache() made, and so would load each sample anew; put it "
            "before that step"
        )
    return definition


def _require_cacheable(definition: Definition) -> None:
    order, batching, ops = definition.order, definition.batch_settings, definition.ops
    faults = {
        "cannot follow a stream, which fetches its shards in each epoch whatever is kept; drop streaming=True if the "
        "data set fits in memory, or else drop cache()": order.shard_size,
        "cannot follow a generator, which runs in each epoch whatever is kept; use gl.from_sequence(list(...))": (
            order.forward_only
        ),
        "cannot follow flat_map, or a filter or sample that judges random results, since their elements are no rows of "
        "the source; list the elements in the source, or move cache() and the filter before the random step": (
            order.itemized
        ),
        f"has nothing to keep of {definition.source.description}, whose samples are made up; drop it": (
            definition.source.length == math.inf and not definition.sample_calls
        ),
        "follows a function on batches, but keeps single samples; move cache() before that function": batching.calls,
        "follows batch_by_aspect, which may give a sample another shape in each epoch; move cache() before it": (
            batching.buckets
        ),
        "follows views(), but keeps one image for each sample; move cache() before it": ops and ops.passes.has_views,
        "comes between decode(draft=True) and the resize that decides its scale; move cache() before decode(), or "
        "after that resize if it is not random, or drop draft": ops and _awaits_resize(ops.passes),
        'keeps decoded images only in the modes "RGB" and "L"; move cache() before decode() to keep the files, or put '
        ".map(lambda image: image) before it to keep the arrays": ops and not ops.passes.as_rgb,
    }
    if fault := next((fault for fault, applies in faults.items() if applies), None):
        raise ValueError(f"cache() {fault}")


def _awaits_resize(passes: PassList) -> bool:
    return passes.decode.draft and passes.store.reads == 1 and not passes.resamples[1].filter


def _pixel_ops(ops: ImageOps | None) -> ImageOps | None:
    """The ops that make the uint8 RGB pixels to keep. `normalize` is part of writing a batch, and costs nothing."""
    own = [(op, salt) for op, salt in (ops.views[0] if ops else ()) if not isinstance(op, Normalize | SanitizeBoxes)]
    kept = ImageOps(PassList(decoded=None))
    for op, salt in own:
        kept = kept.then(op, salt, 0)
    return replace(kept, passes=kept.passes.with_store(mode="RGB")) if own else None
