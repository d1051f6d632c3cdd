"""filter, flat_map and sample: the stages whose order follows from a function of each element."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gpuloader import tree
from gpuloader.building import on_host
from gpuloader.building.children import Child
from gpuloader.building.maps import with_labels_encoded
from gpuloader.definition import Definition
from gpuloader.elements import Call, LazyImage, apply, function_name, user_call
from gpuloader.order.filter import Filter
from gpuloader.order.flat_map import FlatMap
from gpuloader.order.sample import Sample
from gpuloader.order.settled import Settled
from gpuloader.order.survey import Survey
from gpuloader.rng import Draw
from gpuloader.tree import Tree


def with_filter(definition: Definition, function: Callable[..., Any]) -> Definition:
    definition, salt = _settled(definition).salted("filter")
    call = _on_elements(definition, user_call(function, salt), functools.partial(_scalar, function, "biu"))
    return replace(definition, order=Filter(definition.order, Survey(definition.order, definition.source, call, bool)))


def with_sample(definition: Definition, weights: Any, count: int | None) -> Definition:
    definition, salt = definition.salted("sample")
    if callable(weights):
        definition, own_salt = _settled(definition).salted("weights")
        call = _on_elements(definition, user_call(weights, own_salt), functools.partial(_scalar, weights, "biuf"))
        weights = Survey(definition.order, definition.source, call, float)
    else:
        weights = np.array(weights, np.float64)
    return replace(definition, order=Sample(definition.order, weights, count, salt))


def with_flat_map(definition: Definition, function: Callable[..., Any]) -> Definition:
    def child(pipeline: Any) -> Child:
        inner = getattr(pipeline, "_definition", None)
        if not isinstance(inner, Definition):
            raise TypeError(
                f"flat_map's function returned {pipeline!r:.80}; return a pipeline, such as gl.from_tensor_slices(...)"
            )
        order = Child(inner)
        if order.length == math.inf:
            raise ValueError(f"flat_map's function returned the endless {pipeline}; end it with .take(n)")
        return order

    definition, salt = definition.salted("flat_map")
    call = _on_elements(definition, user_call(function, salt), child)
    # The children are made from the pixels, so here random ops count too.
    random = call.random or any(each.random for each in (*definition.calls, *_image_calls(definition)))
    order = FlatMap(definition.order, Survey(definition.order, definition.source, call._replace(random=random), object))
    return replace(definition, order=order, calls=(), image_calls=(), recipe=None, one_hot=None)


def _settled(definition: Definition) -> Definition:
    if not any(call.random for call in definition.calls):
        return definition
    return replace(definition, order=Settled(definition.order, definition.source, definition.calls), calls=())


def _image_calls(definition: Definition) -> tuple[Call, ...]:
    return (*definition.image_calls, *([on_host.image_call(definition.recipe)] if definition.recipe else []))


def _on_elements(definition: Definition, call: Call, check: Callable[[Any], Any]) -> Call:
    """`call` on a source's element after all maps so far. In a dict, the image is made only if it is read."""
    calls, image_calls = with_labels_encoded(definition).calls, _image_calls(definition)

    def judge(loaded: Tree, draw: Draw) -> Any:
        # A user's map gets a real dict, which it may change.
        mapped = apply(calls, dict(loaded) if definition.calls and isinstance(loaded, LazyImage) else loaded, draw)
        element = mapped
        if image_calls:
            image = functools.cache(lambda: apply(image_calls, tree.get(mapped, "image"), draw))
            element = LazyImage(mapped, image) if isinstance(mapped, Mapping) else tree.put(mapped, "image", image())
        return check(call.function(element, draw))

    return call._replace(function=judge)


def _scalar(function: Callable[..., Any], kinds: str, result: Any) -> Any:
    array = np.asarray(result)
    if array.size != 1 or array.dtype.kind not in kinds:
        wanted = "one number" if "f" in kinds else "True or False"
        raise TypeError(f"{function_name(function)} returned {result!r:.80}; return {wanted}")
    return array.item()
