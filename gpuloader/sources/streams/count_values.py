"""What passes for a count."""

import re
from collections.abc import Callable, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from gpuloader.core.columns import Positions

MOST = 2**40  # so that millions of shards add up without overflow
# As pandas and NumPy write whole numbers. 10.000 is left out, since in many countries it means ten thousand.
_WHOLE = re.compile(r"\+?\d{1,18}(\.00?|(\.\d+)?[eE]\+?\d\d?)?", re.ASCII)


def as_counts(values: Sequence[Any], whose: Callable[[int], str]) -> Positions:
    """`whose` names the value at a place, for the error."""
    kinds = set(map(type, values))
    if kinds == {str} and "".join(values).isdecimal() and all(0 < len(value) < 19 for value in values):
        values, kinds = list(map(int, values)), {int}
    if kinds == {int} and min(values) >= 0 and max(values) <= MOST:
        return np.array(values, np.int64)
    counts = list(map(_count, values))
    if None in counts:
        place = counts.index(None)
        raise ValueError(
            f"{whose(place)} is {values[place]!r:.60}; write a whole number of samples from 0 to 2**40, in plain digits"
        )
    return np.array(counts, np.int64)


def same_count(one: Any, other: Any) -> bool:
    return _count(one) == _count(other)


def _count(value: Any) -> int | None:
    if isinstance(value, str):
        value = float(value) if _WHOLE.fullmatch(value.strip()) else None
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= value <= MOST:  # type: ignore[operator]
        return None
    return int(value) if isinstance(value, Integral) or not value % 1 else None  # type: ignore[call-overload]
