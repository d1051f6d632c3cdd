"""Working memory that is taken for a while and put back."""

from collections.abc import Callable
from typing import Generic, TypeVar

Item = TypeVar("Item")


class Spares(Generic[Item]):
    """The last put back is taken first, while it is still in the cache. What failed is simply not put back."""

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
        idle, self._idle = self._idle, []
        return idle
