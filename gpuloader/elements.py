"""Samples as Python sees them, one at a time: how each is loaded, and the calls that are applied to it."""

import contextlib
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpuloader import tree
from gpuloader.errors import SampleError, UnusableImageError
from gpuloader.rng import Draw
from gpuloader.tree import Tree


@dataclass(frozen=True, slots=True)
class Item:
    """An element that may not have been loaded yet."""

    load: Callable[[], Tree]
    row: int
    name: str

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        """Errors raised inside name this sample."""
        try:
            yield
        except UnusableImageError as error:
            raise SampleError(self.name, error.cause, self.row) from error.__cause__
        except Exception as error:
            error.add_note(f"while gpuloader worked on {self.name}")
            raise

    def then(self, calls: Iterable["Call"], draw: Draw) -> "Item":
        return Item(lambda: apply(calls, self.load(), draw), self.row, self.name)


class Call(NamedTuple):
    function: Callable[[Tree, Draw], Tree]
    random: bool = False
    parallel: int = 1  # how many may run at once; with 1 they also run in order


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

    def call(element: Tree, draw: Draw) -> Tree:
        arguments = element if type(element) is tuple else (element,)
        result = function(*arguments, **({"rng": np.random.default_rng(draw.key(salt))} if random else {}))
        if result is None:
            raise TypeError(f"{function_name(function)} returned None; it must return its result")
        return tuple(result) if isinstance(result, list) else result

    return Call(call, random, parallel)


def on_field(name: str, call: Call) -> Call:
    def change(element: Tree, draw: Draw) -> Tree:
        return tree.change(element, name, lambda value: call.function(value, draw))

    return call._replace(function=change)


def function_name(function: Any) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


class LazyImage(Mapping[str, Any]):
    """A dict whose "image" is made only if it is asked for, so that looking at labels reads no file."""

    def __init__(self, fields: Mapping[str, Any], image: Callable[[], Any]) -> None:
        self._fields, self._image = fields, image

    def __getitem__(self, key: str) -> Any:
        return self._image() if key == "image" else self._fields[key]

    def __contains__(self, key: object) -> bool:
        return key in self._fields

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)
