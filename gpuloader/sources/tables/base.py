"""What lists and tables have in common."""

import re
from abc import ABC, abstractmethod

from gpuloader.sources.column import Column, quoted

SAMPLED_ROWS = 100


class Table(ABC):
    names: list[str]
    has_names = True  # else they are "1", "2" and so on
    decimal: str | None = None  # what its kind of file usually has, if numbers are text

    @abstractmethod
    def column(self, number: int) -> Column: ...

    def sample(self, number: int) -> list[str]:
        """The first cells as text, to tell what a column holds."""
        return [value if isinstance(value, str) else "" for value in self.column(number).values[:SAMPLED_ROWS]]

    def matching(self, wanted: str) -> list[int]:
        exact = [number for number, name in enumerate(self.names) if name == wanted]
        return exact or [number for number, name in enumerate(self.names) if plain_name(name) == plain_name(wanted)]

    def find(self, wanted: str, advice: str = "") -> int:
        if len(found := self.matching(wanted)) != 1:
            columns = quoted(self.names, 40)
            raise ValueError(f"it has {len(found) or 'no'} columns named {wanted!r}; its columns are {columns}{advice}")
        return found[0]


def plain_name(name: str) -> str:
    return re.sub(r"[\s_#-]", "", name.casefold())
