"""filter, flat_map and sample: the stages whose order follows from a function of each element."""

import functools
import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuloader.batch import host_ops
from gpuloader.batch.definition import Definition
from gpuloader.core import checks, tree
from gpuloader.core.elements import Call, LazyFields, apply, function_name, on_field, returned_by, user_call
from gpuloader.core.rng import Draw
from gpuloader.core.tree import Tree
from gpuloader.order.base import Lap, Order
from gpuloader.order.filter import Filter
from gpuloader.order.fixed_draws import FixedDraws
from gpuloader.order.flat_map import FlatMap
from gpuloader.order.prescan import Prescan
from gpuloader.order.sample import Sample
from gpuloader.order.shuffle import Shuffle
from gpuloader.pipeline.balance import Balanced
from gpuloader.pipeline.children import Child
from gpuloader.pipeline.maps import same_image, with_labels_encoded, with_mode_kept, with_ops_on_host
from gpuloader.sources.sequence import element_digest, private_copy

# Results that need no check, for each type of a prescan.
_PLAIN_RESULTS: dict[type, frozenset[type]] = {
    bool: frozenset([bool, np.bool_, np.int64]),
    float: frozenset([bool, np.bool_, np.int64, float, np.float32, np.float64]),
}


class _RandomImageError(ValueError):
    pass


@dataclass(frozen=True)
class _Judge:
    """A user's function on a source's element after all maps so far. In a dict, the image is made only if read."""

    call: Call
    check: Callable[[Any], Any]
    calls: tuple[Call, ...]
    image_calls: tuple[Call, ...]
    eager: bool  # a user's map gets a real dict, which it may change

    def __call__(self, loaded: Tree, draw: Draw) -> Any:
        element = apply(self.calls, dict(loaded) if self.eager and isinstance(loaded, LazyFields) else loaded, draw)
        if self.image_calls:
            element = _with_image(element, self.image_calls, draw)
        return self.check(self.call.function(element, draw))


class _RowJudge:
    """A `_Judge` with no maps before it and no draws, in one call, since each costs as much as a function on labels."""

    def __init__(self, function: Callable[..., Any], dtype: type, image_calls: tuple[Call, ...]) -> None:
        self._function, self._dtype, self._image_calls = function, dtype, image_calls
        self._plain = _PLAIN_RESULTS[dtype]

    def judge(self, element: Tree, row: int) -> Any:
        if self._image_calls:
            element = _with_image(element, self._image_calls, (0, 0, row))
        result = self._function(*element) if type(element) is tuple else self._function(element)
        if type(result) in self._plain or (type(result) is int and 0 <= result < 2**63):
            return result
        return _scalar(self._function, self._dtype, returned_by(self._function, result))


def _with_image(element: Tree, calls: tuple[Call, ...], draw: tuple[int, int, int]) -> Tree:
    made: list[Any] = []

    def image() -> Any:
        if not made:
            made.append(apply(calls, tree.get(element, "image"), Draw(*draw)))
        return made[0]

    if type(element) is LazyFields or isinstance(element, Mapping):  # asking the abstract class is slow
        return LazyFields(element, image=image)
    return tree.put(element, "image", image())


def with_filter(definition: Definition, function: Callable[..., Any]) -> Definition:
    definition, verdicts = _prescan(definition, "filter", function, bool)
    return replace(definition, order=Filter(definition.order, verdicts))


def with_sample(definition: Definition, weights: Any, count: int | None) -> Definition:
    definition, salt = definition.salted("sample")
    if callable(weights):
        definition, weights = _prescan(definition, "weights", weights, float)
    elif isinstance(weights, str):
        checks.choice("sample's weights", weights, ["balanced"])
        weights = Balanced(definition)
    else:
        weights = np.array(weights, np.float64)
        if _ends_in_fixed_shuffle(definition.order):
            logging.getLogger("gpuloader").warning(
                "gpuloader: sample's weights count in the order that the fixed shuffle before it gives, which is not "
                "that of labels; to count as labels does, drop that shuffle, since sample draws at random anyway"
            )
    return replace(definition, order=Sample(definition.order, weights, count, salt))


def _ends_in_fixed_shuffle(order: Order) -> bool:
    if isinstance(order, Shuffle) and not order.varies:
        return True
    return isinstance(order, Shuffle | Filter) and _ends_in_fixed_shuffle(order.inner)


def with_flat_map(definition: Definition, function: Callable[..., Any]) -> Definition:
    definition, salt = _with_targets_moved(definition).salted("flat_map")
    call, image_calls = user_call(function, salt), _image_calls(definition)
    random = any(each.random for each in (call, *definition.calls, *image_calls)) or _maps_are_impure(definition)
    judge = _Judge(call, _child, with_labels_encoded(definition).calls, image_calls, bool(definition.calls))
    order = FlatMap(definition.order, Prescan(definition.order, definition.source, Call(judge, random), object))
    targets = replace(definition.targets, required=frozenset())  # the new elements need not have those fields
    emptied = replace(definition, calls=(), image_calls=(), ops=None, one_hot=None, moved_by=None, mode="RGB")
    return replace(emptied, order=order, targets=targets)


def _prescan(
    definition: Definition, name: str, function: Callable[..., Any], dtype: type
) -> tuple[Definition, Prescan]:
    """The function must judge the draws that are delivered, so those that it sees are fixed first."""
    definition, salt = _with_targets_moved(definition).salted(name)
    call, check = user_call(function, salt), functools.partial(_scalar, function, dtype)

    def prescan(given: Definition, image_calls: tuple[Call, ...]) -> Prescan:
        judge = _Judge(call, check, with_labels_encoded(given).calls, image_calls, bool(given.calls))
        on_row = None if judge.calls else _RowJudge(function, dtype, image_calls).judge
        return Prescan(given.order, given.source, Call(judge, call.random), dtype, on_row)

    if any(each.random for each in definition.calls):
        definition = _with_fixed_draws(definition, definition.calls)
    image_calls = _image_calls(definition)
    if not any(each.random for each in image_calls):
        return definition, prescan(definition, image_calls)
    try:
        # If it looks only at labels, the ops can stay on the device.
        (blind := prescan(definition, (Call(_refuse_image),))).results(Lap())
    except _RandomImageError:
        definition = _with_fixed_draws(
            definition, (*definition.calls, *(on_field("image", each) for each in image_calls))
        )
        definition = replace(with_mode_kept(definition), image_calls=(Call(same_image),), ops=None)
        return definition, prescan(definition, ())
    return definition, blind


def _with_targets_moved(definition: Definition) -> Definition:
    """A function that judges an element after ops must see its boxes where they are then."""
    return with_ops_on_host(definition) if definition.targets else definition


def _with_fixed_draws(definition: Definition, calls: tuple[Call, ...]) -> Definition:
    return replace(definition, order=FixedDraws(definition.order, definition.source, calls), calls=())


def _refuse_image(image: Any, draw: Draw) -> Any:
    raise _RandomImageError("the function reads the image only now and then; put its stage before the random ops")


def _image_calls(definition: Definition) -> tuple[Call, ...]:
    return (*definition.image_calls, *([host_ops.image_call(definition.ops)] if definition.ops else []))


def _maps_are_impure(definition: Definition) -> bool:
    """A map that draws from NumPy's global state, say, must run anew for each position, as it would in tf.data."""
    if not (definition.calls and definition.order.size(lap := Lap())):
        return False
    item = definition.source.item(definition.order.picks(np.zeros(1, np.int64), lap)[0])
    with item.blamed():
        element = item.load()
        results = (apply(definition.calls, private_copy(element), Draw(0, 0, 0)) for _ in range(3))
        return len(set(map(element_digest, results))) > 1


def _child(pipeline: Any) -> Child:
    inner = getattr(pipeline, "_definition", None)
    if not isinstance(inner, Definition):
        raise TypeError(
            f"flat_map's function returned {pipeline!r:.80}; return a pipeline, such as gl.from_tensor_slices(...)"
        )
    if (order := Child(inner)).length == math.inf:
        raise ValueError(f"flat_map's function returned the endless {pipeline}; end it with .take(n)")
    return order


def _scalar(function: Callable[..., Any], dtype: type, result: Any) -> Any:
    array = np.asarray(result)
    kinds, wanted = ("biuf", "one number") if dtype is float else ("biu", "True or False")
    if array.size != 1 or array.dtype.kind not in kinds:
        raise TypeError(f"{function_name(function)} returned {result!r:.80}; return {wanted}")
    return array.item()
