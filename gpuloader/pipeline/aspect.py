"""batch_by_aspect(), which adds a resize and a crop, and has the schedule deal the samples out by their shapes."""

from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Any

from gpuloader.batch.definition import Batching, Definition
from gpuloader.core import checks, tree
from gpuloader.ops.cover import Cover
from gpuloader.ops.decode import DecodeOp
from gpuloader.ops.interpolation import filter_name
from gpuloader.order.buckets import Buckets, Shape
from gpuloader.pipeline.batching import with_batching
from gpuloader.pipeline.maps import with_op
from gpuloader.sources.aspects import Aspects, is_image
from gpuloader.sources.table import FileTable

_NAME, _MOST_SHAPES, _LONGEST_WINDOW = Cover.name, 1024, 1 << 20


def with_buckets(
    definition: Definition,
    batching: Batching,
    shapes: Any,
    crop: Any,
    interpolation: Any,
    sizes: Any,
    shares: Any,
    window: Any,
) -> Definition:
    given, streams = _shapes(shapes), bool(definition.order.shard_size)
    order = sorted(range(len(given)), key=lambda number: given[number][1] / given[number][0])
    _require_dealable(definition)
    aspects = Aspects(definition.source, _fields(definition, sizes), _is_oriented(definition), keep=not streams)
    buckets = Buckets(
        tuple(given[number] for number in order),
        aspects,
        None if shares is None else _shares(shares, order, streams),
        None if window is None else checks.integer(f"{_NAME}'s window", window, 1, _LONGEST_WINDOW),
    )
    crop, only = checks.choice(f"{_NAME}'s crop", crop, ("center", "random")), given[0] if len(given) == 1 else None
    covered = with_op(definition, Cover(crop, filter_name(_NAME, interpolation), only))
    return with_batching(covered, replace(batching, buckets=None if only else buckets))


def _shapes(shapes: Any) -> list[Shape]:
    pairs = checks.items(shapes)
    if not 1 <= len(pairs) <= _MOST_SHAPES or any(len(checks.items(pair)) != 2 for pair in pairs):
        raise ValueError(
            f"{_NAME}'s shapes are {shapes!r:.80}; pass from 1 to {_MOST_SHAPES:,} pairs of height and width, as in "
            "[(576, 448), (512, 512), (448, 576)]"
        )
    by_aspect: dict[Fraction, Shape] = {}
    for pair in pairs:
        shape = checks.size(f"one of {_NAME}'s shapes", pair)
        if other := by_aspect.get(Fraction(*shape)):
            raise ValueError(f"{_NAME}'s shapes {other} and {shape} have the same aspect; keep one")
        by_aspect[Fraction(*shape)] = shape
    return list(by_aspect.values())


def _require_dealable(definition: Definition) -> None:
    order, passes = definition.order, definition.ops.passes if definition.ops else None
    size = passes and passes.store.size
    faults = {
        "follows another batch stage; keep one of the two": definition.batching,
        "cannot reach back into a generator; use gl.from_sequence": order.forward_only,
        "cannot follow flat_map, whose elements are no rows of the source; list them in the source": order.itemized,
        "cannot follow shard(), whose parts would take different shapes in a step; drop it, and give the loader "
        "rank and world_size": definition.shards,
        "follows views(); put views() after it": passes and passes.has_views,
        "follows random_erasing(), and would resize what that erases; put it after": passes and passes.store.erasures,
        f"gets images that all have the size {size}; drop the op that gives it to them, or use batch()": size,
    }
    if fault := next((fault for fault, applies in faults.items() if applies), None):
        raise ValueError(f"{_NAME} {fault}")


def _is_oriented(definition: Definition) -> bool:
    """Ops that have moved to the host are taken to turn images upright, as `decode` does by default."""
    ops = definition.ops.views[0] if definition.ops else ()
    return all(op.exif_orientation for op, _ in ops if isinstance(op, DecodeOp))


def _fields(definition: Definition, sizes: Any) -> tuple[str, ...]:
    if sizes is None:
        _require_images(definition)
        return ()
    names, source = tuple(checks.items(sizes)), definition.source
    if len(names) != 2 or not all(isinstance(name, str) for name in names):
        raise ValueError(f'{_NAME}\'s sizes is {sizes!r:.80}; name two fields, as in sizes=("height", "width")')
    fields = source.fields if isinstance(source, FileTable) else source.length and source.lazy_element(0)
    known = list(fields) if isinstance(fields, Mapping) else []
    for name in names if source.length else ():
        if name not in known:
            raise ValueError(
                f"{_NAME}'s sizes names {name!r}, but the source's fields are {known}; add it to the source's "
                "fields=[...], or drop sizes= to have the files' headers read"
            )
    return names


def _require_images(definition: Definition) -> None:
    source = definition.source
    if not definition.calls or isinstance(source, FileTable) or not source.length:
        return
    first = source.lazy_element(0)
    if not (tree.has(first, "image") and is_image(tree.get(first, "image"))):
        raise ValueError(
            f"{_NAME} finds no image in {source.description}, since it looks before any function runs; give the "
            'source fields with the height and the width, and name them, as in sizes=("height", "width")'
        )


def _shares(shares: Any, order: list[int], streams: bool) -> tuple[float, ...]:
    if not streams:
        raise ValueError(f"{_NAME} got shares, but without streaming=True the samples decide them; drop shares=")
    numbers = [checks.number(f"one of {_NAME}'s shares", each) for each in checks.items(shares)]
    if len(numbers) != len(order) or min(numbers) < 0 or not any(numbers):
        raise ValueError(
            f"{_NAME}'s shares are {shares!r:.80}; pass a number of at least 0 for each of the {len(order)} shapes, "
            "and not all 0"
        )
    return tuple(numbers[number] / max(numbers) for number in order)
