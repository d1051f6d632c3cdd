"""Fields such as "objects.bbox", whose dots lead into a column of objects or of lists of them."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuloader.sources.column import Column, quoted


def splits(name: str) -> Iterator[tuple[str, str]]:
    """Each way to read it as a column and a key within, from the longest column."""
    return ((name[:at], name[at + 1 :]) for at in reversed(range(len(name) - 1)) if name[at] == ".")


def value_at(value: Any, key: str, found: set[bool]) -> Any:
    """A list gives the value of each item, and what is absent is None. `found` learns whether the key was there."""
    first, _, rest = key.partition(".")
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
        if not first.isdecimal():
            return [value_at(item, key, found) for item in value]
        value = {first: value[int(first)] if int(first) < len(value) else None}
    if isinstance(value, dict) and key not in value and first in value:
        return value_at(value[first], rest, found)
    if value is not None:
        found.add(isinstance(value, dict) and key in value)
    return value.get(key) if isinstance(value, dict) else None


def inner_column(column: Column, key: str) -> Column:
    cells = [_parsed(column, row) for row in range(len(column.values))] if column.is_text else column.values
    found: set[bool] = set()
    values, name = [value_at(cell, key, found) for cell in cells], f"{column.name}.{key}"
    if found == {False}:
        keys = quoted(dict.fromkeys(each for cell in cells[:100] for each in _keys(cell, column.name) if "." in each))
        raise ValueError(f"no row has {name!r}; {f'pass one of {keys}' if keys else 'that column holds no objects'}")
    return Column.of(name, values, column.where)


def _parsed(column: Column, row: int) -> Any:
    try:
        return json.loads(column.values[row] or "null")
    except (ValueError, RecursionError):
        fault = f"has {column.values[row]!r:.60} in {column.name!r}, which is no JSON, so a dot cannot lead into it"
        raise column.error(row, f"{fault}; write JSON there, or name the whole column") from None


def _keys(value: Any, name: str) -> list[str]:
    if isinstance(value, dict):
        return [each for key, inner in value.items() for each in _keys(inner, f"{name}.{key}")]
    return _keys(value[0], name) if isinstance(value, list | np.ndarray) and len(value) else [name]
