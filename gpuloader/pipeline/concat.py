"""The call that starts a pipeline from others."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from gpuloader.batch.definition import Definition
from gpuloader.core.checks import AUTOTUNE
from gpuloader.order.base import Positions, Variation
from gpuloader.order.listing import all_rows
from gpuloader.pipeline.arguments import start
from gpuloader.pipeline.pipeline import Pipeline
from gpuloader.sources.base import Source
from gpuloader.sources.joining import join


def concat(*pipelines: Pipeline) -> Pipeline:
    """Start a pipeline from several data sets, one after the other. It can be shuffled and split as a whole.

    Classes are joined by name. If one data set has all the names, the first such gives their numbers. Otherwise the
    names are sorted, as if the class folders lay side by side. Labels that have no names keep their numbers.

    Args:
        *pipelines: Sources with the same fields, or fixed parts of them, as from `split`, `subset` or `filter`. Put
            `shuffle`, `map` and `batch` after `concat`.

    Example:
        >>> [int(x) for x in gl.Loader(gl.concat(gl.range(2), gl.range(10, 13)))]
        [0, 1, 10, 11, 12]
    """
    if not pipelines:
        raise ValueError("concat() has no pipelines; pass some, as in gl.concat(first, second)")
    inputs = [_rows(pipeline, number) for number, pipeline in enumerate(pipelines, 1)]
    return Pipeline(joined(pipelines, lambda: join(f"concat({', '.join(map(repr, pipelines))})", inputs)))


def joined(pipelines: Sequence[Pipeline], join_sources: Callable[[], Source]) -> Definition:
    """The start of a pipeline on the joined sources, with the targets that all have."""
    targets = pipelines[0]._definition.targets
    _refuse_mixed_targets(pipelines)
    source = join_sources()
    if any(pipeline._definition.targets != targets for pipeline in pipelines):
        raise ValueError("concat's pipelines differ in their targets(); write gl.concat(a, b).targets(...)")
    folders = {pipeline._definition.source.folder for pipeline in pipelines}
    source.folder = folders.pop() if len(folders) == 1 else None
    return replace(start(source)._definition, targets=targets)


def _refuse_mixed_targets(pipelines: Sequence[Pipeline]) -> None:
    definitions = [pipeline._definition for pipeline in pipelines]
    own = next((each.source for each in definitions if each.source.targets), None)
    declared = next((each.source for each in definitions if each.targets and not each.source.targets), None)
    if own and declared:
        raise ValueError(
            f"concat cannot join {own.description}, which reads its own targets, with {declared.description}, whose "
            "targets are columns that targets() declares; open both with the same call, such as image_list or "
            "image_table with the targets in fields=, and write gl.concat(a, b).targets(...)"
        )


def _rows(pipeline: Pipeline, number: int) -> tuple[Source, Positions]:
    if not isinstance(pipeline, Pipeline):
        raise TypeError(f"concat got {pipeline!r:.80}; pass pipelines one by one, or a list as gl.concat(*pipelines)")
    definition, order = pipeline._definition, pipeline._definition.order
    faults = {
        "is a stream; pass all the shards to one call, or write gl.mix([a, b], weights)": order.shard_size,
        "is a generator, which has no random access; use gl.from_sequence": order.forward_only,
        "is made up or endless; pass finite data sets, and write gl.concat(a, b).repeat()": math.inf
        in (order.length, definition.source.length),
        "is batched; write gl.concat(a, b).batch(size)": definition.batching,
        "has a map or flat_map; write gl.concat(a, b).map(...), which treats all samples alike": (
            definition.calls or definition.has_pixel_ops or definition.one_hot or order.itemized
        ),
        "changes with the epoch or the seed; write gl.concat(a, b).shuffle(), and likewise for sample": (
            order.variation != Variation.FIXED
        ),
        "is sharded; write gl.concat(a, b).shard(num_shards, index)": definition.shards,
        "has a cache; write gl.concat(a, b).cache()": definition.cache,
        "has a prefetch; write gl.concat(a, b).prefetch(depth)": definition.depth != AUTOTUNE,
    }
    if fault := next((fault for fault, applies in faults.items() if applies), None):
        raise ValueError(f"concat's pipeline {number}, {pipeline}, {fault}")
    return definition.source, all_rows(order)
