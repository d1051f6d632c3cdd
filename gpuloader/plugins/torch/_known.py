"""Recognises other libraries' classes without importing them: one that is not imported has no instances."""

import sys
from typing import Any


class UnsupportedError(ValueError):
    """Says why a script's loader has to run as it is."""


def loaded(path: str) -> Any:
    """What this dotted path names, or None."""
    module, _, name = path.rpartition(".")
    return getattr(sys.modules.get(module), name, None)


def is_a(value: Any, path: str) -> bool:
    # Not isinstance, since Accelerate's loaders claim the class of the one inside them.
    return loaded(path) in type(value).__mro__


def is_plain(value: Any, path: str, methods: tuple[str, ...]) -> bool:
    """Whether it is of this class. A subclass that has replaced one of these methods is refused."""
    if not is_a(value, path):
        return False
    for name in methods:
        if name in vars(value) or getattr(type(value), name, None) is not getattr(loaded(path), name, None):
            raise UnsupportedError(f"{type(value).__name__} has its own {name}")
    return True
