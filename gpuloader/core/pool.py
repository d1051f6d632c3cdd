"""Working memory that is taken for a while and put back."""

import contextlib
from collections.abc import Callable
from typing import Generic, TypeVar

Item = TypeVar("Item")


class Pool(Generic[Item]):
    """The last put back is taken first, while it is still in the cache."""

    def __init__(self, make: Callable[[], Item]) -> None:
        self._make = make
        self._idle: list[Item] = []

    def take(self) -> Item:
        try:
            return self._idle.pop()
        except IndexError:
            return self._make()

    def put(self, item: Item) -> None:
        self._idle.append(item)

    def clear(self) -> list[Item]:
        """Other threads may take and put meanwhile."""
        cleared = []
        with contextlib.suppress(IndexError):
            while True:
                cleared.append(self._idle.pop())
        return cleared
