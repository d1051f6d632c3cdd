"""Several data sets as one."""

import functools
import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from gpuloader.core import tree
from gpuloader.core.checks import AUTOTUNE
from gpuloader.core.columns import Positions, on_host
from gpuloader.core.digest import digest
from gpuloader.core.tree import Spec, Tree
from gpuloader.errors import UnusableImageError
from gpuloader.sources.base import Source, spread
from gpuloader.sources.fields import Labels
from gpuloader.sources.notes import Notes
from gpuloader.sources.reader import Spans
from gpuloader.sources.table import FileTable

Result = TypeVar("Result")

_MEASURED_SOURCES = 16
_BYTES_AT_ONCE = 1 << 20


@dataclass(frozen=True, eq=False)
class Origins:
    """For each joined row, the number of its source and its row there. No source is a joined one itself."""

    sources: Sequence[Any]
    owners: Positions
    rows: Positions

    @classmethod
    def of(cls, inputs: Sequence[tuple[Source, Positions]]) -> "Origins":
        numbers: dict[Source, int] = {}
        owners, rows = [], []
        for source, chosen in inputs:
            if isinstance(source, Joined | JoinedFiles):
                inner = source.origins
                renumbered = np.array([numbers.setdefault(each, len(numbers)) for each in inner.sources], np.int64)
                owners.append(renumbered[inner.owners[chosen]])
                rows.append(inner.rows[chosen])
            else:
                owners.append(np.full(len(chosen), numbers.setdefault(source, len(numbers)), np.int64))
                rows.append(chosen)
        return cls(list(numbers), np.concatenate(owners), np.concatenate(rows))

    @property
    def length(self) -> int:
        return len(self.rows)

    def locate(self, rows: Any) -> tuple[Any, Any]:
        """The numbers of their sources, and their rows there."""
        return self.owners[rows], self.rows[rows]

    def at(self, row: int) -> tuple[Any, int]:
        owner, own = self.locate(row)
        return self.sources[owner], int(own)

    def grouped(self, rows: Positions) -> Iterator[tuple[Any, Positions, Positions]]:
        """Each source that has some of these rows, their places among them, and its own rows."""
        owners, own = self.locate(rows)
        order = np.argsort(owners, kind="stable")
        for places in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1) if len(rows) else ():
            yield self.sources[owners[places[0]]], places, own[places]

    def gathered(self, rows: Positions, spec: Spec, values: Callable[[Any, Positions], Any]) -> NDArray[Any]:
        """One array of what `values` gives for each source and its own rows."""
        result = np.empty((len(rows), *spec.shape), spec.dtype)  # type: ignore[type-var]
        for source, places, own in self.grouped(rows):
            result[places] = values(source, own)
        return result

    def digest(self) -> str:
        return digest("concat", *(source.fingerprint for source in self.sources), self.owners, self.rows)


class Joined(Source):
    """Of sources that hold no files."""

    def __init__(self, description: str, origins: Origins, spec: Tree | None) -> None:
        self.description, self.origins, self.spec, self.length = description, origins, spec, origins.length
        self.parallel = min((each.parallel for each in origins.sources if each.parallel != AUTOTUNE), default=AUTOTUNE)

    def element(self, row: int) -> Tree:
        if self.spec is not None:
            return tree.map_leaves(lambda column: column[0], self.columns(np.array([row])))
        source, own = self.origins.at(row)
        return source.element(own)

    def lazy_elements(self, rows: list[int]) -> Iterator[Tree]:
        if self.spec is None:
            yield from super().lazy_elements(rows)
            return
        row_bytes = sum(math.prod(spec.shape) * spec.dtype.itemsize for spec in tree.leaves(self.spec))
        count = _BYTES_AT_ONCE // max(row_bytes, 1) + 1
        for first in range(0, len(rows), count):
            yield from tree.zipped(iter, self.columns(np.array(rows[first : first + count])))

    def columns(self, rows: Positions) -> Tree:
        if self.spec is None:
            return super().columns(rows)
        columns = tree.map_leaves(lambda spec: np.empty((len(rows), *spec.shape), spec.dtype), self.spec)
        for source, places, own in self.origins.grouped(rows):
            tree.map_leaves(functools.partial(_fill, places), columns, source.columns(own))
        return columns

    def name(self, row: int) -> str:
        source, own = self.origins.at(row)
        return str(source.name(own))

    @functools.cached_property
    def fingerprint(self) -> str:
        return self.origins.digest()


def _fill(places: Positions, column: NDArray[Any], values: Any) -> None:
    column[places] = on_host(values)


class JoinedFiles(FileTable):
    """Its `names` are those of all its tables, so that one call of the reader gets a batch from them all."""

    def __init__(
        self,
        description: str,
        origins: Origins,
        labels: Labels | None,
        classes: tuple[str, ...] | None,
        fields: dict[str, Spec],
    ) -> None:
        tables, self.origins = origins.sources, origins
        root, blocks = _names(list(map(_holder, tables)))
        names = np.frombuffer(bytearray().join(blocks), np.uint8)
        starts = np.concatenate([[0], np.flatnonzero(names == 0) + 1])
        columns: dict[str, Any] = {name: _Field(origins, name, spec) for name, spec in fields.items()}
        super().__init__(description, root, names, starts, labels, classes, columns, _notes(tables))
        self.length = origins.length
        self._first_names = np.cumsum([0, *(block.count(0) for block in blocks)])

    def read(self, row: int) -> bytes:
        table, own = self.origins.at(row)
        return table.read(own)  # type: ignore[no-any-return]

    def spans(self, rows: Positions) -> Spans | None:
        groups = [(places, _placed(table.spans, own, places)) for table, places, own in self.origins.grouped(rows)]
        # The reader takes either whole files or records.
        kinds = {None if spans is None else len(spans.offsets) > 0 for _, spans in groups}
        if None in kinds or len(kinds) > 1:
            return None
        records = len(rows) if True in kinds else 0
        files = self._first_names[self.origins.locate(rows)[0]]
        offsets, lengths = np.empty(records, np.int64), np.empty(records, np.int64)
        for places, spans in groups:
            files[places] = np.where(spans.files < 0, spans.files, files[places] + spans.files)
            if records:
                offsets[places], lengths[places] = spans.offsets, spans.lengths

        def review(_files: Positions, stamps: Positions) -> None:
            for places, spans in groups:
                if spans.review:
                    spans.review(spans.files, stamps[places])

        return Spans(files, offsets, lengths, self, review)

    def fetch(self, rows: Positions) -> list[bytes]:
        images = [b""] * len(rows)
        for table, places, own in self.origins.grouped(rows):
            for place, image in zip(places.tolist(), _placed(table.fetch, own, places), strict=True):
                images[place] = image
        return images

    def name(self, row: int) -> str:
        table, own = self.origins.at(row)
        return str(table.name(own))

    def is_bad(self, rows: Positions) -> NDArray[np.bool_]:
        return self.origins.gathered(rows, Spec((), np.dtype(bool)), lambda table, own: table.is_bad(own))

    def path(self, row: int) -> str:
        table, own = self.origins.at(row)
        return str(table.path(own))

    @functools.cached_property
    def fingerprint(self) -> str:
        return digest(self.origins.digest(), *self._label_parts())

    def file_sizes(self) -> list[int | None]:
        tables = self.origins.sources
        return [size for number in spread(len(tables), _MEASURED_SOURCES) for size in tables[number].file_sizes()]


class _Field:
    """A field whose values stay in their tables."""

    def __init__(self, origins: Origins, name: str, spec: Spec) -> None:
        self._origins, self._name, self._spec = origins, name, spec
        self.shape, self.dtype = (origins.length, *spec.shape), spec.dtype

    def __getitem__(self, rows: Any) -> Any:
        values = self._origins.gathered(np.atleast_1d(rows), self._spec, lambda of, own: of.fields[self._name][own])
        return values if np.ndim(rows) else values[0]


def _placed(read: Callable[[Positions], Result], rows: Positions, places: Positions) -> Result:
    """An error gets its sample's place in the whole batch."""
    try:
        return read(rows)
    except UnusableImageError as error:
        error.place = int(places[error.place])
        raise


def _holder(table: FileTable) -> FileTable:
    """The table whose names its spans count in."""
    spans = table.spans(np.empty(0, np.int64))
    return (spans and spans.holder) or table


def _names(tables: Sequence[FileTable]) -> tuple[NDArray[np.uint8], list[bytes]]:
    """The root that the tables share, and each one's names with the rest of its own root before them."""
    roots = [table.root.tobytes() for table in tables]
    shared = len(os.path.commonprefix(roots))  # noqa: RUF071 (commonpath would rewrite the paths)
    blocks = []
    for table, root in zip(tables, roots, strict=True):
        block = root[shared:] + table.names.tobytes().replace(b"\0", b"\0" + root[shared:])
        blocks.append(block[: block.rfind(0) + 1])
    return np.frombuffer(bytearray(roots[0][:shared]), np.uint8), blocks


def _notes(tables: Sequence[FileTable]) -> Notes:
    notes = Notes()
    for table in tables:
        notes.understood += [f"{table.description}: {line}" for line in table.notes.understood]
        notes.warnings += [f"{table.description}: {line}" for line in table.notes.warnings]
        for reason, names in table.notes.left_out.items():
            notes.left_out.setdefault(reason, []).extend(names)
    return notes
