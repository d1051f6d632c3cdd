"""Parquet tables whose image column holds bytes, paths, or Hugging Face's struct of both.

A row group is unpacked to the offset and length of each row's image, followed by the images. A path takes the
place of an image that the table does not hold.
"""

import contextlib
import functools
import itertools
import json
import os
import re
import struct
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from gpuloader.errors import UnusableImageError
from gpuloader.sources import remote
from gpuloader.sources.dotted import splits, value_at
from gpuloader.sources.labels.classes import class_names
from gpuloader.sources.reader import MAX_FILE_BYTES
from gpuloader.sources.shards.format import TOO_LARGE, Contents, Format, MissingFieldError, Record, Regular
from gpuloader.sources.shards.parquet_images import Joined, bytes_or_paths, checked_path, held_images, read_images
from gpuloader.sources.shards.preads import RawView
from gpuloader.sources.shards.unpacked import Unpacked
from gpuloader.sources.store_errors import StoreError
from gpuloader.sources.stored import RangeFile, Stored

_BYTES_TYPE = re.compile(r"(dictionary<values=)?(large_|fixed_size_)?binary")
_TEXT_TYPE = re.compile(r"(dictionary<values=)?(large_)?string")
_SPAN = struct.Struct("<qq")  # a path's length is negative
_ROWS_AT_ONCE, _BLOCK_BYTES = 64, 1 << 23
_DAMAGED_IMAGES = "the images of its row group are damaged"


class Parquet(Format):
    call, noun = "parquet", "column"
    file_names = re.compile(r"\.(parquet|parq|pq)$", re.IGNORECASE)

    def scan(self, shard: Stored) -> Contents:
        try:
            table = _open(shard)
            contents = self._outline(table)
            for part, (count, _) in enumerate(contents.parts):
                contents.records += self._records(table, part, count)
                contents.parts[part] = count, self._image_bytes(table, part) + _SPAN.size * count
        except _read_errors() as error:
            return _no_table(error)
        return contents

    def scan_file(self, shard: Stored, file: BinaryIO, unpacked: Unpacked) -> Contents | Regular:
        try:
            table = _table_in(RawView(file))
            if (contents := self._outline(table)).records:
                return contents
            if (columns := self._whole_columns(table, contents.parts)) is None:
                for part, (count, _) in enumerate(contents.parts):
                    contents.records += self._records(table, part, count)
        except _read_errors() as error:
            return _no_table(error)
        spans, faults = self._unpack_all(table, contents.parts, remote.parent(shard.location), unpacked)
        if columns is not None:
            regular = Regular(spans, [""] * len(spans), columns, contents.parts, contents.classes)
            if not faults:
                return regular
            contents = regular.contents()
        for row, (record, (offset, length)) in enumerate(zip(contents.records, spans.tolist(), strict=True)):
            fault = record.fault or faults.get(row)
            contents.records[row] = Record(fault=fault) if fault else record._replace(offset=offset, length=length)
        return contents

    def starts(self, shard: Stored) -> Iterator[Contents]:
        """They come without their images' spans."""
        try:
            table = _table_in(RangeFile(shard, remote.request_range))
            contents = self._outline(table)
            for part, (count, _) in enumerate(contents.parts):
                contents.records += self._records(table, part, count)
                yield contents
        except _read_errors() as error:
            _damage(error)

    def _outline(self, table: Any) -> Contents:
        """Its classes and its parts without their sizes, or else one record that says why the table is of no use."""
        schema = table.schema_arrow
        for name in self.image, self.label:
            if name is not None and name not in schema.names:
                return Contents([Record(fault=MissingFieldError(name, schema.names))])
        if not self._image_columns(table):
            kind = schema.field(self.image).type
            return Contents([Record(fault=f"its column {self.image!r} holds {kind}, not encoded images")])
        parts = [(table.metadata.row_group(part).num_rows, 0) for part in range(table.num_row_groups)]
        return Contents(parts=parts, classes=self._classes(schema))

    def _image_bytes(self, table: Any, part: int) -> int:
        """It looks at no other chunk, since pyarrow aborts the process at some damage to a chunk's description."""
        group, column = table.metadata.row_group(part), next(iter(self._image_columns(table)))
        places = [
            at for at in range(min(group.num_columns, len(table.schema))) if table.schema.column(at).path == column
        ]
        return sum(group.column(at).total_uncompressed_size for at in places)

    def unpack(self, shard: Stored, part: int, size: int, target: BinaryIO) -> None:
        table, spans = _open(shard), bytearray()
        table_bytes = table.metadata.row_group(part).num_rows * _SPAN.size
        target.seek(table_bytes)
        try:
            for image in self._images(table, [part]):
                data = image.encode() if isinstance(image, str) else image
                spans += _SPAN.pack(target.tell(), ~len(data) if isinstance(image, str) else len(data))
                target.write(data)
        except _read_errors() as error:
            _damage(error)  # the rows from here on keep an offset of zero
        target.flush()
        os.pwrite(target.fileno(), spans.ljust(table_bytes, b"\0"), 0)

    def span(self, unpacked: BinaryIO, place: int, offset: int, length: int) -> tuple[int, int] | str:
        offset, length = _SPAN.unpack(os.pread(unpacked.fileno(), _SPAN.size, place * _SPAN.size))
        if not offset:
            raise UnusableImageError(0, _DAMAGED_IMAGES)
        if length < 0:
            return checked_path(os.pread(unpacked.fileno(), ~length, offset).decode(), self.image)
        if length > MAX_FILE_BYTES:
            raise UnusableImageError(0, TOO_LARGE)
        return offset, length

    def try_out(self, shard: Stored) -> None:
        if remote.is_url(shard.location):
            return
        texts: list[Any] = []
        with contextlib.suppress(*_read_errors()):  # the index tells of damage
            table = _open(shard)
            if list(self._image_columns(table).values()) == [str]:
                texts += filter(None, itertools.islice(self._images(table, None), _ROWS_AT_ONCE))
        paths = [remote.absolute(text, folder := remote.parent(shard.location)) for text in texts]
        if paths and not any(remote.is_url(path) or os.path.exists(path) for path in paths):
            raise ValueError(
                f"the column {self.image!r} of {shard.location} holds text such as {texts[0]!r:.80}, not encoded "
                f"images, and no such files exist, counting from {folder}; pass the column of images or paths as image="
            )

    def _records(self, table: Any, part: int, count: int) -> list[Record]:
        ways, lacks = self._ways(table)
        if not ways:
            return [Record(values=(None,) * len(lacks), lacks=lacks)] * count
        try:
            found = _values(table, part, ways)
            columns = [found.get(name, [None] * count) for name in self.columns]
            rows = [row[1:] for row in zip(range(count), *columns, strict=True)]
        except _read_errors() as error:
            return [Record(fault=f"its row group is damaged: {_damage(error)}")] * count
        null = Record(fault=f"its {self.label!r} is null")
        return [null if self.label and row[0] is None else Record(values=row, lacks=lacks) for row in rows]

    def _whole_columns(self, table: Any, parts: list[tuple[int, int]]) -> list[list[Any]] | None:
        """None unless all records are good and lack nothing."""
        ways, lacks = self._ways(table)
        columns: dict[str, list[Any]] = {name: [] for name in ways}
        try:
            for part, (count, _) in enumerate(parts):
                for name, values in _values(table, part, ways).items():
                    if len(values) != count:
                        return None
                    columns[name] += values
        except _read_errors() as error:
            _damage(error)
            return None
        return None if lacks or (self.label and None in columns[self.label]) else [columns[n] for n in self.columns]

    def _ways(self, table: Any) -> tuple[dict[str, tuple[str, str]], tuple[MissingFieldError, ...]]:
        """To the label and fields that the table has, and those that it lacks."""
        schema = table.schema_arrow
        names = [name for each in schema for name in _names(each.name, each.type)]
        ways = {name: way for name in self.columns if (way := _way_to(name, schema.names, names))}
        return ways, tuple(MissingFieldError(name, names) for name in self.columns if name not in ways)

    def _unpack_all(
        self, table: Any, parts: list[tuple[int, int]], folder: str, unpacked: Unpacked
    ) -> tuple[NDArray[np.int64], dict[int, str]]:
        """The span of each row's image, and the faults of those that have none."""
        spans, end = np.zeros((sum(max(count, 0) for count, _ in parts), 2), np.int64), 0
        faults: dict[int, str] = {}
        unpacked.start()
        for part, (count, _) in enumerate(parts):
            row, end = end, end + max(count, 0)
            for data, lengths, causes in self._joined_images(table, part, folder):
                lengths = lengths[: end - row]
                spans[row : row + len(lengths)] = np.c_[unpacked.add(data) + np.cumsum(lengths) - lengths, lengths]
                faults |= {row + place: cause for place, cause in causes.items() if place < len(lengths)}
                row += len(lengths)
            faults |= dict.fromkeys(range(row, end), _DAMAGED_IMAGES)
        return spans, faults

    def _joined_images(self, table: Any, part: int, folder: str) -> Iterator[Joined]:
        """Up to any damage."""
        try:
            for images in self._batches(table, [part]):
                yield held_images(images) or read_images(images, self.image, folder)
        except _read_errors() as error:
            _damage(error)

    def _image_columns(self, table: Any) -> dict[str, type]:
        """The column of bytes, then that of paths, as far as they exist."""
        if self.image not in table.schema_arrow.names:
            return {}
        kind = table.schema_arrow.field(self.image).type
        inner = {f"{self.image}.{each.name}": each.type for each in kind} if str(kind).startswith("struct") else {}
        wanted = (bytes, _BYTES_TYPE, f"{self.image}.bytes"), (str, _TEXT_TYPE, f"{self.image}.path")
        return {
            name if inner else self.image: holds
            for holds, pattern, name in wanted
            if pattern.match(str(inner.get(name) if inner else kind))
        }

    def _images(self, table: Any, parts: list[int] | None) -> Iterator[bytes | str]:
        return itertools.chain.from_iterable(map(bytes_or_paths, self._batches(table, parts)))

    def _batches(self, table: Any, parts: list[int] | None) -> Iterator[Any]:
        for batch in table.iter_batches(_ROWS_AT_ONCE, parts, list(self._image_columns(table)), use_threads=False):
            yield batch.column(0)

    def _classes(self, schema: Any) -> list[str]:
        described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        label = described.get("info", {}).get("features", {}).get(self.label)
        return list(class_names(label) or ())


def _names(name: str, kind: Any) -> list[str]:
    """Its own, and the dotted ones of all that lies within."""
    while hasattr(kind, "value_field"):  # a list
        kind = kind.value_type
    inner = kind if str(kind).startswith("struct") else ()
    return [name, *(dotted for each in inner for dotted in _names(f"{name}.{each.name}", each.type))]


def _way_to(name: str, columns: list[str], names: list[str]) -> tuple[str, str] | None:
    """The column and the key within it. A number in the name is a place in a list."""
    if name not in names and re.sub(r"\.\d+(?=\.|$)", "", name) not in names:
        return None
    return next((way for way in ((name, ""), *splits(name)) if way[0] in columns), None)


def _values(table: Any, part: int, ways: dict[str, tuple[str, str]]) -> dict[str, list[Any]]:
    read = list(dict.fromkeys(column for column, _ in ways.values()))
    group = table.read_row_group(part, read, use_threads=False)
    cells = {column: group[column].to_pylist() for column in read}
    return {
        name: [value_at(cell, key, set()) for cell in cells[column]] if key else cells[column]
        for name, (column, key) in ways.items()
    }


def _open(shard: Stored) -> Any:
    return _table_in(RangeFile(shard, remote.read_range), _footer(shard))


def _table_in(file: Any, footer: Any = None) -> Any:
    import pyarrow.parquet

    options = {"pre_buffer": False, "buffer_size": _BLOCK_BYTES, "page_checksum_verification": True}
    return pyarrow.parquet.ParquetFile(file, metadata=footer, **options)


@functools.lru_cache(64)
def _footer(shard: Stored) -> Any:
    """Kept, so that it is not fetched again for each row group."""
    import pyarrow.parquet

    return pyarrow.parquet.read_metadata(RangeFile(shard, remote.read_range))


def _read_errors() -> tuple[type[Exception], ...]:
    try:
        import pyarrow
    except ImportError as error:
        raise ImportError("parquet needs pyarrow; run pip install 'gpuloader[parquet]'") from error
    return OSError, ValueError, pyarrow.ArrowException


def _no_table(error: Exception) -> Contents:
    return Contents([Record(fault=f"the file is cut short or no Parquet table: {_damage(error)}")])


def _damage(error: Exception) -> str:
    """pyarrow reports damage as an OSError too, but without an errno. Any other is raised again."""
    if isinstance(error, StoreError | FileNotFoundError | MemoryError) or getattr(error, "errno", None):
        raise error
    return " ".join(str(error).split())
