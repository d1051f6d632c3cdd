"""The call that draws from several pipelines by weight."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.batch.definition import Definition
from gpuloader.core import checks
from gpuloader.order.mix import Mix
from gpuloader.order.repeat import Repeat
from gpuloader.pipeline.concat import joined
from gpuloader.pipeline.pipeline import Pipeline
from gpuloader.sources.base import Source
from gpuloader.sources.joining import join, join_streams

_LEAST_SHARE = 1e-12


def mix(pipelines: Iterable[Pipeline], weights: Iterable[float] | None = None) -> Pipeline:
    """Start an endless pipeline that draws from several others in given proportions.

    Each is read in its own order, and starts again when it ends. Classes are joined by name, as `concat` joins them,
    but in a mix with a stream all pipelines must have the same classes.

    Args:
        pipelines: Sources with the same fields. They may be streams, and may be shuffled, filtered or cut. Put `map`
            and `batch` after `mix`.
        weights: A number of at least 0 for each pipeline, which need not sum to 1. None gives all the same weight.

    Example:
        >>> mixed = gl.mix([gl.range(10), gl.range(10, 20)], [3, 1]).take(100)
        >>> sum(int(x) < 10 for x in gl.Loader(mixed))
        75
    """
    if isinstance(pipelines, Pipeline) or not (given := checks.items(pipelines)):
        raise ValueError("mix needs a list of pipelines, as in gl.mix([first, second], [0.7, 0.3])")
    definitions = [_checked(pipeline, number) for number, pipeline in enumerate(given, 1)]
    shares, sources = _shares(weights, len(given)), [each.source for each in definitions]
    description = f"mix([{', '.join(map(repr, given))}], [{', '.join(f'{share:.4g}' for share in shares)}])"

    def join_sources() -> Source:
        if any(each.order.shard_size for each in definitions):
            return join_streams(description, sources)
        return join(description, [(source, np.arange(source.length)) for source in sources])

    try:
        definition = joined(given, join_sources)
    except ValueError as error:
        raise ValueError(_reworded(str(error))) from None
    names = tuple(name for each in definitions for name in each.salted_names)
    definition, salt = replace(definition, salted_names=names).salted("mix")
    drawn, starts = np.flatnonzero(shares), np.cumsum([0, *(source.length for source in sources)])
    orders = [definitions[number].order for number in drawn]
    for number, order in zip(drawn, orders, strict=True):
        if order.length == 0:
            raise ValueError(
                f"mix's pipeline {number + 1}, {given[number]}, is empty; give it the weight 0, or drop it"
            )
    endless = [order if order.length == math.inf else Repeat(order, math.inf) for order in orders]
    return Pipeline(replace(definition, order=Mix(endless, starts[drawn], shares[drawn], salt)))


def _checked(pipeline: Any, number: int) -> Definition:
    if not isinstance(pipeline, Pipeline):
        raise TypeError(f"mix's pipeline {number} is {pipeline!r:.80}; write gl.mix([first, second], [0.7, 0.3])")
    definition, order = pipeline._definition, pipeline._definition.order
    faults = {
        "is a generator, which has no random access; use gl.from_sequence": order.forward_only,
        "is made up and has no end; pass data sets": definition.source.length == math.inf,
        "is batched; write gl.mix([a, b], weights).batch(size)": definition.batching,
        "has a map or flat_map; write gl.mix([a, b], weights).map(...), which treats all samples alike": (
            definition.calls or definition.has_pixel_ops or definition.one_hot or order.itemized
        ),
        "is sharded; write gl.mix([a, b], weights).shard(num_shards, index)": definition.shards,
        "has a cache; write gl.mix([a, b], weights).cache()": definition.cache,
        "has a prefetch; write gl.mix([a, b], weights).prefetch(depth)": definition.depth != checks.AUTOTUNE,
    }
    if fault := next((fault for fault, applies in faults.items() if applies), None):
        raise ValueError(f"mix's pipeline {number}, {pipeline}, {fault}")
    return definition


def _shares(weights: Any, count: int) -> NDArray[np.float64]:
    given = [1] * count if weights is None else checks.items(weights)
    if len(given) != count:
        raise ValueError(f"mix has {count} pipelines, but its weights are {weights!r:.80}; pass one for each")
    numbers = np.array([checks.number("one of mix's weights", each) for each in given], np.float64)
    if numbers.min() < 0 or not numbers.any():
        raise ValueError(f"mix's weights are {weights!r:.80}; pass numbers of at least 0, and not all 0")
    shares = (scaled := numbers / numbers.max()) / scaled.sum()
    if shares[numbers > 0].min() < _LEAST_SHARE:
        raise ValueError(f"mix's weights are {weights!r:.80}; pass 0 for one below {_LEAST_SHARE} of their sum")
    return shares  # type: ignore[no-any-return]


def _reworded(message: str) -> str:
    """The rules for joining are concat's."""
    start = "mix" + message.removeprefix("concat") if message.startswith("concat") else message
    return start.replace("gl.concat(a, b)", "gl.mix([a, b], weights)")
