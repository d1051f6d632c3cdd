"""What lists and tables have in common."""

import re
from abc import ABC, abstractmethod

from gpuloader.sources.column import Column, quoted
from gpuloader.sources.dotted import splits
from gpuloader.sources.tables.large_cells import Cells

SAMPLED_ROWS = 100


class Table(ABC):
    names: list[str]
    has_names = True  # else they are "1", "2" and so on
    decimal: str | None = None  # what its kind of file usually has, if numbers are text

    @abstractmethod
    def column(self, number: int) -> Column: ...

    def cells(self, number: int, key: str) -> Cells | None:
        """A field that can stay where it is, without being read as a column."""
        return None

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

    def find_field(self, wanted: str) -> tuple[int, str]:
        """Its column, and the key within that, which is empty unless dots lead into the column."""
        ways = (way for way in ((wanted, ""), *splits(wanted)) if self.matching(way[0]))
        name, key = next(ways, (wanted, ""))
        return self.find(name), key


def plain_name(name: str) -> str:
    return re.sub(r"[\s_#-]", "", name.casefold())
