"""Parquet tables whose image column holds bytes, or Hugging Face's struct of bytes and path.

A row group is unpacked to the offset and length of each row's image, followed by the images.
"""

import functools
import json
import os
import re
import struct
from typing import Any, BinaryIO

from gpuloader.errors import UnusableImageError
from gpuloader.sources.reader import MAX_FILE_BYTES
from gpuloader.sources.remote import Ranges, Stored
from gpuloader.sources.shards.format import TOO_LARGE, Contents, Format, MissingFieldError, Record
from gpuloader.sources.store_errors import StoreError

_IMAGE_TYPE = re.compile(r"(struct<(.*, )?bytes: )?(large_|fixed_size_)?binary")
_SPAN = struct.Struct("<qq")
_ROWS_AT_ONCE, _BLOCK_BYTES = 64, 1 << 23


class Parquet(Format):
    call = "parquet"
    file_names = re.compile(r"\.(parquet|parq|pq)$", re.IGNORECASE)

    def scan(self, shard: Stored) -> Contents:
        try:
            return self._contents(_open(shard))
        except _read_errors() as error:
            return Contents([Record(fault=f"the file is cut short or no Parquet table: {_damage(error)}")])

    def _contents(self, table: Any) -> Contents:
        schema = table.schema_arrow
        for name in self.image, *self.columns:
            if name not in schema.names:
                return Contents([Record(fault=MissingFieldError(name, schema.names))])
        if not _IMAGE_TYPE.match(str(kind := schema.field(self.image).type)):
            return Contents([Record(fault=f"its column {self.image!r} holds {kind}, not encoded images")])
        contents, column = Contents(classes=self._classes(schema)), self._image_column(table)
        for part in range(table.num_row_groups):
            group = table.metadata.row_group(part)
            chunks = map(group.column, range(group.num_columns))
            size = sum(chunk.total_uncompressed_size for chunk in chunks if chunk.path_in_schema == column)
            contents.parts.append((group.num_rows, size + _SPAN.size * group.num_rows))
            contents.records += self._records(table, part, group.num_rows)
        return contents

    def unpack(self, shard: Stored, part: int, size: int, target: BinaryIO) -> None:
        table, spans = _open(shard), bytearray()
        table_bytes = table.metadata.row_group(part).num_rows * _SPAN.size
        target.seek(table_bytes)
        try:
            for batch in table.iter_batches(_ROWS_AT_ONCE, [part], [self._image_column(table)], use_threads=False):
                for image in batch.column(0).to_pylist():
                    data = image["bytes"] if isinstance(image, dict) else image
                    spans += _SPAN.pack(target.tell(), -1 if data is None else len(data))
                    target.write(data or b"")
        except _read_errors() as error:
            _damage(error)  # the rows from here on keep an offset of zero
        target.flush()
        os.pwrite(target.fileno(), spans.ljust(table_bytes, b"\0"), 0)

    def span(self, unpacked: BinaryIO, place: int, offset: int, length: int) -> tuple[int, int]:
        offset, length = _SPAN.unpack(os.pread(unpacked.fileno(), _SPAN.size, place * _SPAN.size))
        if not offset:
            raise UnusableImageError(0, "the images of its row group are damaged")
        if length < 0:
            raise UnusableImageError(0, f"its {self.image!r} holds no bytes; for images given by path, use image_files")
        if length > MAX_FILE_BYTES:
            raise UnusableImageError(0, TOO_LARGE)
        return offset, length

    def _records(self, table: Any, part: int, count: int) -> list[Record]:
        if not self.columns:
            return [Record()] * count
        try:
            group = table.read_row_group(part, list(dict.fromkeys(self.columns)), use_threads=False)
            rows = [
                row[1:] for row in zip(range(count), *(group[name].to_pylist() for name in self.columns), strict=True)
            ]
        except _read_errors() as error:
            return [Record(fault=f"its row group is damaged: {_damage(error)}")] * count
        return [
            Record(fault=f"its {self.columns[row.index(None)]!r} is null") if None in row else Record(values=row)
            for row in rows
        ]

    def _image_column(self, table: Any) -> str:
        return f"{self.image}.bytes" if table.schema_arrow.field(self.image).type.num_fields else self.image

    def _classes(self, schema: Any) -> list[str]:
        described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        label = described.get("info", {}).get("features", {}).get(self.label)
        return list(label.get("names") or ()) if isinstance(label, dict) else []


def _open(shard: Stored) -> Any:
    import pyarrow.parquet

    options = {"pre_buffer": False, "buffer_size": _BLOCK_BYTES, "page_checksum_verification": True}
    return pyarrow.parquet.ParquetFile(Ranges(shard), metadata=_footer(shard), **options)


@functools.lru_cache(64)
def _footer(shard: Stored) -> Any:
    """Kept, so that it is not fetched again for each row group."""
    import pyarrow.parquet

    return pyarrow.parquet.read_metadata(Ranges(shard))


def _read_errors() -> tuple[type[Exception], ...]:
    try:
        import pyarrow
    except ImportError as error:
        raise ImportError("parquet needs pyarrow; run pip install 'gpuloader[parquet]'") from error
    return OSError, ValueError, pyarrow.ArrowException


def _damage(error: Exception) -> str:
    """pyarrow reports damage as an OSError too, but without an errno. Any other is raised again."""
    if isinstance(error, StoreError | FileNotFoundError | MemoryError) or getattr(error, "errno", None):
        raise error
    return " ".join(str(error).split())
