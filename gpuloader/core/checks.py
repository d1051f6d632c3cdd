"""Argument checks. Each error gives the value and what would be right."""

import contextlib
import math
import os
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

AUTOTUNE = -1
MAX_SIDE = 16_384


def integer(name: str, value: Any, low: int, high: int | None = None) -> int:
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    wanted = f"an integer of at least {low}" if high is None else f"an integer from {low} to {high}"
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} is {value!r}; pass {wanted}")
    if int(value) < low or (high is not None and int(value) > high):
        raise ValueError(f"{name} is {value}; pass {wanted}")
    return int(value)


def is_autotune(value: Any) -> bool:
    return isinstance(value, Integral) and value == AUTOTUNE


def parallelism(name: str, value: Any, most: int | None = None) -> int:
    return AUTOTUNE if is_autotune(value) else integer(name, value, 1, most)


def count_or_all(name: str, value: Any) -> float:
    """As in tf.data, -1 stands for all."""
    count = integer(name, value, -1, 2**63 - 1)
    return math.inf if count < 0 else count


def function(name: str, value: Any) -> None:
    if not callable(value):
        raise TypeError(f"{name} is {value!r:.80}; pass a function")


def seed(name: str, value: Any) -> int:
    return integer(name, value, -(2**63), 2**64 - 1)


def number(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} is {value!r}; pass a number")
    if not math.isfinite(value):
        raise ValueError(f"{name} is {value}; pass a finite number")
    return float(value)


def probability(name: str, value: Any) -> float:
    if not 0 <= number(name, value) <= 1:
        raise ValueError(f"{name} is {value}; pass a number from 0 to 1")
    return float(value)


def per_channel(name: str, value: Any) -> tuple[float, ...]:
    values = [number(name, item) for item in items(value)]
    if len(values) not in (1, 3):
        raise ValueError(f"{name} is {value!r}; pass one number, or three for red, green and blue")
    return tuple((values * 3)[:3])


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} is {value!r}; pass True or False")
    return bool(value)


def choice(name: str, value: Any, options: Collection[str]) -> str:
    """The option that `value` names, in any letter case."""
    for option in options:
        if isinstance(value, str) and value.lower() == option.lower():
            return option
    raise ValueError(f"{name} is {value!r}; pass one of {', '.join(map(repr, options))}")


def items(value: Any) -> list[Any]:
    """The items of a list, tuple or array; anything else is one item."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    return list(value) if isinstance(value, list | tuple) else [value]


def sides(name: str, value: Any) -> tuple[int, ...]:
    """One side, or (height, width)."""
    if len(items(value)) not in (1, 2):
        raise ValueError(f"{name} is {value!r}; pass one integer or (height, width)")
    return tuple(integer(name, side, 1, MAX_SIDE) for side in items(value))


def size(name: str, value: Any) -> tuple[int, int]:
    """(height, width); one side stands for a square."""
    given = sides(name, value)
    return given[0], given[-1]


def interval(name: str, value: Any) -> tuple[float, float]:
    bounds = [number(name, bound) for bound in items(value)]
    if len(bounds) != 2 or not 0 <= bounds[0] <= bounds[1] or bounds[1] == 0:
        raise ValueError(f"{name} is {value!r}; pass (low, high) with 0 <= low <= high and high above 0")
    return bounds[0], bounds[1]


def gigabytes(variable: str, default: int, may_be_zero: bool = False) -> int:
    """The bytes that an environment variable gives."""
    if not (text := os.environ.get(variable)):
        return default
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf or (may_be_zero and float(text) == 0):
            return int(float(text) * 1e9)
    examples = f"{default / 1e9:.2g}{', or to 0 for none' * may_be_zero}"
    raise ValueError(f"{variable} is {text!r}; set it to a number of gigabytes, such as {examples}")
