"""Samples as Python sees them, one at a time: how each is loaded, and the calls that are applied to it."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpuloader.core import tree
from gpuloader.core.rng import Draw
from gpuloader.core.tree import Tree
from gpuloader.errors import SampleError, UnusableImageError


@dataclass(frozen=True, slots=True)
class Item:
    """An element that may not have been loaded yet."""

    load: Callable[[], Tree]
    row: int
    name: str

    @contextlib.contextmanager
    def blamed(self, place: int | None = None) -> Iterator[None]:
        """Errors raised inside name this sample, which has this place in its batch."""
        try:
            yield
        except UnusableImageError as error:
            named = SampleError(self.name, error.cause, self.row)
            named._place = place if error.replaceable else None
            raise named from error.__cause__
        except SampleError as error:
            error._place = place
            raise
        except Exception as error:
            error.add_note(f"while gpuloader worked on {self.name}")
            raise

    def then(self, calls: Iterable["Call"], draw: Draw) -> "Item":
        return Item(lambda: apply(calls, self.load(), draw), self.row, self.name)


class Call(NamedTuple):
    function: Callable[[Tree, Draw], Tree]
    random: bool = False
    parallel: int = 1  # how many may run at once; with 1 they also run in order
    given: Any = None  # the user's function, if it calls one


def apply(calls: Iterable[Call], value: Tree, draw: Draw) -> Tree:
    for call in calls:
        value = call.function(value, draw)
    return value


def user_call(function: Callable[..., Any], salt: int, parallel: int = 1) -> Call:
    """As in tf.data, a tuple is unpacked into arguments and a returned list is a tuple."""
    try:
        random = "rng" in inspect.signature(function).parameters
    except ValueError:  # built-in functions may have no signature
        random = False
    return Call(functools.partial(_call_user, function, salt if random else None), random, parallel, function)


def _call_user(function: Callable[..., Any], salt: int | None, element: Tree, draw: Draw) -> Tree:
    arguments = element if type(element) is tuple else (element,)
    result = function(*arguments, **({} if salt is None else {"rng": np.random.default_rng(draw.key(salt))}))
    return returned_by(function, result)


def returned_by(function: Callable[..., Any], result: Any) -> Tree:
    if result is None:
        raise TypeError(f"{function_name(function)} returned None; it must return its result")
    return tuple(result) if isinstance(result, list) else result


def on_field(name: str, call: Call) -> Call:
    return call._replace(function=functools.partial(_call_on_field, name, call))


def _call_on_field(name: str, call: Call, element: Tree, draw: Draw) -> Tree:
    return tree.put(element, name, call.function(tree.get(element, name), draw))


def function_name(function: Any) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


class LazyFields(Mapping[str, Any]):
    """A dict whose image and masks are made only if they are asked for, so that looking at labels reads no file."""

    __slots__ = "_arguments", "_fields", "_lazy"

    def __init__(self, fields: Mapping[str, Any], /, **lazy: Callable[..., Any]) -> None:
        self._fields, self._lazy = fields, lazy
        self._arguments: tuple[int, ...] = ()

    @classmethod
    def of_rows(cls, getters: dict[str, Callable[[int], Any]], rows: Iterable[int]) -> Iterator["LazyFields"]:
        """One for each row. They share the getters, so that a field costs nothing unless it is asked for."""
        new = object.__new__  # __init__ would take twice as long as the rest
        for row in rows:
            own = new(cls)
            own._fields = own._lazy = getters
            own._arguments = (row,)
            yield own

    def __getitem__(self, key: str) -> Any:
        return self._lazy[key](*self._arguments) if key in self._lazy else self._fields[key]

    def __contains__(self, key: object) -> bool:
        return key in self._fields

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)
