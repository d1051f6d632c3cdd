"""Finds a step that gives a sample another result each time, also one that does not say so by an `rng` parameter."""

import contextlib
import functools
import inspect
import itertools
from collections.abc import Callable
from types import CodeType
from typing import Any

import numpy as np

from gpuloader.batch.definition import Definition
from gpuloader.core.elements import Call, function_name, on_field
from gpuloader.core.rng import Draw
from gpuloader.core.tree import Tree
from gpuloader.order.base import Lap
from gpuloader.sources.sequence import element_digest, private_copy

_TRIES, _DEPTH, _MOST_PARTS = 32, 4, 16
_LIBRARIES = ("torchvision.transforms", "timm.data", "albumentations", "kornia", "numpy.random", "random")


def random_step(definition: Definition) -> str | None:
    """Its name and what to do about it."""
    ops, source, advice = definition.ops, definition.source, "move cache() before it"
    if ops and (op := ops.tiling.mosaic if ops.tiling else next((op for op, _ in ops.views[0] if op.random), None)):
        return f"{op}; {advice}"
    calls = [*definition.calls, *(on_field("image", call) for call in definition.image_calls)]
    if call := next((call for call in calls if call.random), None):
        return f"{f'the function {function_name(call.given)}' if call.given else 'an op'}; {advice}"
    # Only what looks random is tried, since a function may be slow, or count its calls.
    suspects = [_may_draw(call.given, _DEPTH) for call in calls]
    odd_source = source.spec is None and _may_draw(source, _DEPTH)
    if not ((odd_source or any(suspects)) and definition.order.size(lap := Lap())):
        return None
    item = source.item(definition.order.picks(np.zeros(1, np.int64), lap)[0])
    with contextlib.suppress(Exception):  # a bad sample is for the run to report
        if odd_source and _varies(item.load):
            return f"the items of {source.description}; move what draws into a map() after cache()"
        element = item.load()
        for number, call in enumerate(calls):
            if suspects[number] and _varies(functools.partial(_on_copy, call, element)):
                return f"the function {function_name(call.given)}; {advice}"
            element = _on_copy(call, element) if any(suspects[number + 1 :]) else element
    return None


def _on_copy(call: Call, element: Tree) -> Tree:
    return call.function(private_copy(element), Draw(0, 0, 0))


def _varies(make: Callable[[], Tree]) -> bool:
    first = element_digest(make())
    return any(element_digest(make()) != first for _ in range(_TRIES))


def _names(code: CodeType) -> list[str]:
    return [*code.co_names, *(name for inner in code.co_consts if inspect.iscode(inner) for name in _names(inner))]


def _may_draw(value: Any, depth: int) -> bool:
    """Whether its code, or that of the objects that it holds, names anything random."""
    if inspect.isfunction(value):
        names = _names(value.__code__)
        if any("rand" in name.lower() for name in names):
            return True
        parts = [*map(value.__globals__.get, names), *(value.__defaults__ or ())]
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):  # it may be empty
                parts.append(cell.cell_contents)
    elif isinstance(value, list | tuple | dict):
        parts = list(itertools.islice(value.values() if isinstance(value, dict) else value, _MOST_PARTS))
    elif isinstance(value, functools.partial):
        parts = [value.func, *value.args, *value.keywords.values()]
    elif inspect.ismethod(value):
        parts = [value.__func__, value.__self__]
    elif inspect.ismodule(value) or inspect.isclass(value):
        return False
    elif type(value).__module__.startswith(_LIBRARIES):
        return True
    else:
        methods = (getattr(type(value), name, None) for name in ("__call__", "__getitem__", "forward"))
        parts = [*getattr(value, "__dict__", {}).values(), *filter(inspect.isfunction, methods)]
    return depth > 0 and any(_may_draw(part, depth - 1) for part in parts)
