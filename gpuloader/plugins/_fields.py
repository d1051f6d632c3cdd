"""Which of a batch's fields a plugin yields, and in what form."""

from collections.abc import Collection, Sequence
from typing import Any

DEFAULT: Any = object()


def choose_fields(fields: Sequence[str] | None, available: Collection[str]) -> tuple[str, ...] | None:
    """The names for a tuple, or None for the whole dict."""
    if fields is DEFAULT:
        return ("image", "label") if "label" in available else None
    if fields is None:
        return None
    if isinstance(fields, str) or not fields or any(name not in available for name in fields):
        raise ValueError(f"fields is {fields!r}; pass None or a tuple of names from {tuple(available)}")
    return tuple(fields)


def arrange(batch: dict[str, Any], names: tuple[str, ...] | None) -> Any:
    return batch if names is None else tuple(batch[name] for name in names)
