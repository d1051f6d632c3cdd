"""The tables of a mix with streams among them, joined without an entry for each row."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.columns import Positions
from gpuloader.core.digest import digest
from gpuloader.core.elements import Item
from gpuloader.core.tree import Spec
from gpuloader.sources.joined import JoinedFiles, Origins
from gpuloader.sources.table import FileTable


class WholeTables(Origins):
    """All rows of each source. `rows` has only the first of each, and the end of the last."""

    @classmethod
    def in_turn(cls, tables: Sequence[FileTable]) -> "WholeTables":
        return cls(tables, np.arange(len(tables)), np.cumsum([0, *(table.length for table in tables)]))

    @property
    def length(self) -> int:
        return int(self.rows[-1])

    def locate(self, rows: Any) -> tuple[Any, Any]:
        owners = self.rows.searchsorted(rows, "right") - 1
        return owners, rows - self.rows[owners]


class MixedStreams(JoinedFiles):
    """The tables have the same classes, since their labels stay as they are."""

    def __init__(
        self, description: str, tables: Sequence[FileTable], label: Spec | None, fields: dict[str, Spec]
    ) -> None:
        origins = WholeTables.in_turn(tables)
        labels: Any = label and _Labels(origins, label)
        super().__init__(description, origins, labels, tables[0].classes, fields)

    def streams(self, rows: Positions) -> list[tuple[Any, Positions]]:
        return [each for table, _, own in self.origins.grouped(rows) for each in table.streams(own)]

    def are_repeats(self, rows: Positions) -> NDArray[np.bool_]:
        return self.origins.gathered(rows, Spec((), np.dtype(bool)), lambda table, own: table.are_repeats(own))

    def item(self, pick: Any, lazy: bool = False) -> Item:
        table, own = self.origins.at(pick)
        item = table.item(own)
        return replace(super().item(pick - own + item.row, lazy), name=item.name)

    @functools.cached_property
    def fingerprint(self) -> str:
        return digest("mix", self.origins.digest())


class _Labels:
    def __init__(self, origins: Origins, spec: Spec) -> None:
        self._origins, self._spec = origins, spec
        self.shape, self.dtype, self.ndim = (origins.length, *spec.shape), spec.dtype, len(spec.shape) + 1

    def __getitem__(self, rows: Any) -> Any:
        values = self._origins.gathered(np.atleast_1d(rows), self._spec, lambda table, own: table.labels[own])
        return values if np.ndim(rows) else values[0]
