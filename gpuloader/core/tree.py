"""Elements are trees: dicts and tuples, with values at the leaves."""

import functools
import itertools
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

Tree = Any

# A tuple is taken for (image, label, ...), and a bare value for whichever is asked for.
_PLACES = {"image": 0, "label": 1}


class Spec(NamedTuple):
    """The shape and type of one field. A dimension that varies is None."""

    shape: tuple[int | None, ...]
    dtype: np.dtype[Any]


@functools.lru_cache(256)
def _node(kind: type) -> type | None:
    """Mapping, tuple, or None for a leaf. Cached, since asking an abstract class takes Python calls."""
    if issubclass(kind, Mapping):
        return Mapping
    return tuple if issubclass(kind, tuple) and not issubclass(kind, Spec) else None


def map_leaves(function: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    node = _node(tree.__class__)
    if node is None:
        return function(tree, *others)
    if node is tuple:
        return _like(tree, [map_leaves(function, *branches) for branches in zip(tree, *others, strict=True)])
    if others:
        return {key: map_leaves(function, tree[key], *(other[key] for other in others)) for key in tree}
    return {key: map_leaves(function, tree[key]) for key in tree}


def zipped(values: Callable[[Any], Iterator[Any]], tree: Tree) -> Iterator[Tree]:
    """Trees like this one, each with the next of every leaf's `values`. One without leaves comes without end."""
    node = _node(tree.__class__)
    if node is None:
        return values(tree)
    branches = [zipped(values, each) for each in (tree if node is tuple else tree.values())]
    rows = zip(*branches, strict=False) if branches else itertools.repeat(())
    if node is tuple:
        return itertools.starmap(type(tree), rows) if hasattr(tree, "_fields") else rows
    return map(dict, map(zip, itertools.repeat(list(tree)), rows))


def leaves(tree: Tree) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found


def skeleton(tree: Tree) -> Tree:
    """Equal for trees of the same structure, and readable in a message."""
    return map_leaves(lambda _: "_", tree)


def is_tuple(tree: Tree) -> bool:
    return isinstance(tree, tuple) and not isinstance(tree, Spec)


def has(tree: Tree, name: str) -> bool:
    return name in tree if isinstance(tree, Mapping) else not is_tuple(tree) or _PLACES[name] < len(tree)


def get(tree: Tree, name: str) -> Any:
    """The "image" or the "label"."""
    if type(tree) is dict and name in tree:
        return tree[name]
    if not has(tree, name):
        raise ValueError(
            f"the elements are {skeleton(tree)}, with no {name}; make them dicts with the key {name!r}, "
            "or (image, label) tuples"
        )
    return tree[name] if isinstance(tree, Mapping) else tree[_PLACES[name]] if is_tuple(tree) else tree


def put(tree: Tree, name: str, value: Any) -> Tree:
    if isinstance(tree, dict):
        return tree | {name: value}
    if isinstance(tree, Mapping):
        return ChainMap({name: value}, tree)  # type: ignore[arg-type]  # its other fields may be lazy
    if is_tuple(tree):
        return _like(tree, [value if place == _PLACES[name] else old for place, old in enumerate(tree)])
    return value


def change(tree: Tree, name: str, function: Callable[[Any], Any]) -> Tree:
    return put(tree, name, function(get(tree, name)))


def extended(tree: Tree, fields: dict[str, Any]) -> Tree:
    """A dict gets the fields by name. Anything else becomes a tuple that ends with them."""
    if not fields:
        return tree
    if not isinstance(tree, Mapping):
        return (*(tree if is_tuple(tree) else (tree,)), *fields.values())
    if taken := [name for name in fields if name in tree]:
        raise ValueError(f"the elements already have a field {taken[0]!r}, which batch() or trace would add; rename it")
    return {**tree, **fields}


def _like(model: tuple[Any, ...], values: list[Any]) -> tuple[Any, ...]:
    return type(model)(*values) if hasattr(model, "_fields") else tuple(values)
