"""About how much memory an element takes."""

import sys
from collections.abc import Mapping
from typing import Any

from PIL import Image

_ARRAY_BYTES = 128  # beside its values


def footprint(value: Any) -> int:
    if isinstance(value, Mapping):
        return sys.getsizeof(value) + sum(map(footprint, value.values()))
    if isinstance(value, list | tuple):
        return sys.getsizeof(value) + sum(map(footprint, value))
    if isinstance(value, Image.Image):
        return value.width * value.height * (1 if value.mode in ("1", "L", "P") else 4)
    if getattr(value, "dtype", None) == object and hasattr(value, "flat"):  # noqa: E721 (it is a dtype)
        return int(value.nbytes) + sum(map(footprint, value.flat))
    return _ARRAY_BYTES + int(value.nbytes) if hasattr(value, "nbytes") else sys.getsizeof(value)
