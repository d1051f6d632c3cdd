"""A source from a table in memory, whose image column holds paths or encoded images."""

import functools
import itertools
import os
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.columns import Positions
from gpuloader.core.digest import digest
from gpuloader.errors import UnusableImageError
from gpuloader.sources.column import Column
from gpuloader.sources.files import absolute_paths, file_table, pack_paths
from gpuloader.sources.notes import Notes
from gpuloader.sources.reader import MAX_FILE_BYTES
from gpuloader.sources.table import FileTable, UrlTable
from gpuloader.sources.tables.build import Wanted, read_paths, read_targets
from gpuloader.sources.tables.list_file import checked_root
from gpuloader.sources.tables.memory import MemoryTable, is_arrow, where

_NOT_STORED = -1


class Embedded(NamedTuple):
    """Arrow's images stay where they are, which for Hugging Face is a mapped file."""

    images: Any
    places: Positions  # of each row among the images
    lengths: NDArray[np.int64]
    paths: list[str]  # empty where a row has none


@dataclass(eq=False, kw_only=True)
class BytesTable(UrlTable):
    """A row without bytes is read from its path."""

    images: Any = field(repr=False)
    places: Positions
    lengths: NDArray[np.int64]

    def read(self, row: int) -> bytes:
        if self.lengths[row] == _NOT_STORED:
            if not self.path(row):
                raise UnusableImageError(0, "the row has no image")
            return super().read(row)
        if self.lengths[row] > MAX_FILE_BYTES:
            raise UnusableImageError(0, f"its image is larger than the limit of {MAX_FILE_BYTES >> 30} GiB")
        image = self.images[int(self.places[row])]
        return image.as_py() if hasattr(image, "as_py") else bytes(image)

    def fetch(self, rows: Positions) -> list[bytes]:
        lengths = self.lengths[rows]
        if lengths.min() == _NOT_STORED or lengths.max() > MAX_FILE_BYTES:
            return super().fetch(rows)
        return list(map(self.read, rows.tolist()))

    def name(self, row: int) -> str:
        return self.path(row) or f"row {row} of {self.description}"

    @functools.cached_property
    def fingerprint(self) -> str:
        return digest("bytes", self.names, self.lengths, *self._label_parts())

    def file_sizes(self) -> list[int | None]:
        return []


def list_table(given: Any, root: str | None, wanted: Wanted) -> FileTable:
    folder, notes = os.getcwd() if root is None else checked_root("image_table", root), Notes()
    try:
        table = MemoryTable(given, notes)
        count = len(table.stored[0] if table.rows is None else table.rows)
        description = f"image_table({type(given).__name__} of {count:,} rows)"
        taken = table.matching(str(wanted.image))
        if len(taken) != 1 or not (embedded := _embedded(table, taken[0])):
            paths, taken = read_paths(table, wanted.image, folder, lambda _: False, notes)
            return file_table(
                description, paths, *read_targets(table, wanted, taken, paths.joined, notes), notes, folder
            )
        notes.understood.append(f"images: the column {table.names[taken[0]]!r}")
        # The path of stored bytes is only a name.
        listed = np.array(embedded.paths, object)
        if len(on_disk := np.flatnonzero((embedded.lengths == _NOT_STORED) & (listed != ""))):
            listed[on_disk] = absolute_paths(listed[on_disk].tolist(), folder).split("\0")[1:]
        joined = "\0" + "\0".join(listed)
        targets = read_targets(table, wanted, taken, lambda: joined, notes)
    except ValueError as error:
        raise ValueError(f"image_table: {error}") from None
    if len(on_disk) == count:
        return file_table(description, pack_paths(joined), *targets, notes, folder)
    images, places, lengths, _ = embedded
    held = BytesTable(description, *pack_paths(joined), *targets, notes, images=images, places=places, lengths=lengths)
    held.folder = folder
    return held


def _embedded(table: MemoryTable, number: int) -> Embedded | None:
    """None for a column of paths."""
    stored = table.stored[number]
    if is_arrow(stored):
        return _in_arrow(stored, table.names[number], table.rows)
    column = table.column(number)
    if column.is_text or (isinstance(column.values, np.ndarray) and column.values.ndim == 1):
        return None
    images, paths = list(column.values), [""] * len(column.values)
    if set(map(type, images)) == {dict}:  # Hugging Face's struct, as pandas reads it
        paths = list(Column.of("path", list(map(dict.get, images, itertools.repeat("path"))), where).values)
        images = list(map(dict.get, images, itertools.repeat("bytes")))
    if odd := set(map(type, images)) - {bytes, bytearray, memoryview, type(None)}:
        row = next(row for row, image in enumerate(images) if type(image) in odd)
        raise column.error(
            row,
            f"has a {type(images[row]).__name__} in {column.name!r}; give all rows a path, or all an encoded image's "
            "bytes. For decoded images, use from_tensor_slices or from_sequence",
        )
    lengths = np.fromiter((_NOT_STORED if image is None else len(image) for image in images), np.int64)
    return Embedded(images, np.arange(len(images)), lengths, paths)


def _in_arrow(stored: Any, name: str, rows: Positions | None) -> Embedded | None:
    import pyarrow
    import pyarrow.compute

    kind, paths = stored.type, pyarrow.nulls(len(stored), pyarrow.string())
    if pyarrow.types.is_struct(kind) and kind.get_field_index("bytes") >= 0:
        paths = pyarrow.compute.struct_field(stored, "path") if kind.get_field_index("path") >= 0 else paths
        stored = pyarrow.compute.struct_field(stored, "bytes")
    elif "binary" not in str(kind).partition("<")[0]:
        return None
    if pyarrow.types.is_null(stored.type) or "view" in str(stored.type):  # which binary_length does not take
        stored = stored.cast(pyarrow.large_binary())
    places = np.arange(len(stored)) if rows is None else rows
    lengths = pyarrow.compute.binary_length(stored).fill_null(_NOT_STORED).to_numpy(zero_copy_only=False)
    names = paths.cast(pyarrow.large_string()).take(places).fill_null("").to_numpy(zero_copy_only=False)
    return Embedded(stored, places, lengths[places].astype(np.int64), names.tolist())
