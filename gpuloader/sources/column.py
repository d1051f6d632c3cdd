"""One column of a user's table, whatever held it. Its values go through built-in calls, with no Python for each row."""

import numbers
import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.sources.texts import Texts

INTEGER = r"[-+]?\d{1,18}(?:\.0*)?"  # spreadsheets write 3.0
NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
COMMA_NUMBER = r"[-+]?(?:[1-9]\d{0,2}(?:[. \xa0\u202f]\d{3})+|\d+)(?:,\d+)?(?:[eE][-+]?\d+)?"  # as in 1.200,5
MISSING = r"(?i:|nan|na|n/a|#n/a|<na>|null|\\N)"


@dataclass(frozen=True)
class Column:
    name: str
    values: NDArray[Any] | Sequence[Any]  # numbers as an array; in a list, None is a missing value
    where: Callable[[int], str]  # a row as its user counts it, such as "line 4"
    classes: tuple[str, ...] | None = None  # that the column's type declares
    is_text: bool = False  # all values are text, and a missing one is empty

    @classmethod
    def of(
        cls, name: str, values: Any, where: Callable[[int], str], classes: tuple[str, ...] | None = None
    ) -> "Column":
        """From an array, or a list of any objects."""
        if isinstance(values, np.ndarray):
            if values.dtype.kind in "biuf":
                return cls(name, values, where, classes)
            values = (values.astype(str) if values.dtype.kind in "mM" else values).tolist()
        kinds = set(map(type, values))
        present = kinds - {type(None)}
        if present and all(issubclass(kind, numbers.Number | np.bool_) for kind in present):
            array = np.array(values, None if kinds == present else np.float64)
            return cls(name, array if array.dtype.kind in "biuf" else array.astype(np.float64), where, classes)
        if kinds <= {str, type(None)}:
            cells = values if kinds == {str} else list(map({None: ""}.get, values, values))
            return cls(name, cells, where, classes, is_text=True)
        if all(issubclass(kind, str | os.PathLike | numbers.Number | np.bool_) for kind in present):
            cells = ["" if value is None or value != value else str(value) for value in values]
            return cls(name, cells, where, classes, is_text=True)
        return cls(name, values, where, classes)

    def with_values(self, values: Any) -> "Column":
        return replace(self, values=values, is_text=False)

    def with_decimal_points(self) -> "Column":
        """If it holds numbers with decimal commas."""
        if not (self.is_text and all_match(f"{COMMA_NUMBER}|{MISSING}", self.values)):
            return self
        plain = _joined(self.values).translate(str.maketrans(",", ".", ". \xa0\u202f"))
        return replace(self, values=plain[1:-1].split("\0"))

    def error(self, row: int, fault: str) -> ValueError:
        return ValueError(f"{self.where(int(row))} {fault}")


def all_match(pattern: str, cells: Iterable[str]) -> bool:
    return not re.search(rf"\0(?!(?:{pattern})\0|\Z)", _joined(cells))


def count_matches(pattern: str, cells: Iterable[str]) -> int:
    return re.subn(rf"\0(?:{pattern})(?=\0)", "", _joined(cells))[1]


def floats(cells: Iterable[str]) -> NDArray[np.float64]:
    """Of cells that are numbers or missing."""
    filled = re.sub(rf"\0(?!\d){MISSING}(?=\0)", "\0nan", _joined(cells))
    return np.fromiter(map(float, filled[1:-1].split("\0")), np.float64)


def _joined(cells: Iterable[str]) -> str:
    return (cells.joined() if isinstance(cells, Texts) else "\0" + "\0".join(cells)) + "\0"


def quoted(names: Iterable[object], most: int = 12) -> str:
    """For a message."""
    shown = [f"{name!r:.80}" for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if len(shown) > most else "")
