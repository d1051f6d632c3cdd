"""TFRecord files. A record is its length, that length's CRC, a tf.Example, and the example's CRC."""

import os
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from gpuloader.sources.notes import Notes
from gpuloader.sources.reader import MAX_FILE_BYTES
from gpuloader.sources.remote import Stored
from gpuloader.sources.shards import example
from gpuloader.sources.shards.format import TOO_LARGE, MissingFieldError, Record, StreamFormat

_HEADER, _CRC_BYTES = struct.Struct("<QI"), 4
_CUT = "the file is cut short within this record, and any records after it are lost"
_NO_FILE_IS_LARGER = 1 << 43
_CRC_OFFSET = 0xA282EAD8


class TfRecord(StreamFormat):
    call, noun, lone_strings = "tfrecord", "feature", True
    file_names = re.compile(r"(\.(tfrecords?|tfrec|record)|-\d+-of-\d+)(\.gz)?$", re.IGNORECASE)

    def is_gzip(self, start: bytes) -> bool:
        # The length of a first record may spell gzip's signature.
        return super().is_gzip(start) and _length(start[: _HEADER.size]) is None

    def records(self, file: BinaryIO, notes: Notes) -> Iterator[Record]:
        position = 0
        while header := file.read(_HEADER.size):
            if (length := _length(header)) is None:
                damaged = f"the length at byte {position} fails its CRC, and any records after it are lost"
                fault = _CUT if len(header) < _HEADER.size else damaged
                yield Record(fault=fault if position else f"the file is no TFRecord; it starts with {header!r}")
                return
            start, position = position + _HEADER.size, position + _HEADER.size + length + _CRC_BYTES
            if length > MAX_FILE_BYTES:
                yield Record(fault=TOO_LARGE)
                file.seek(min(position, _NO_FILE_IS_LARGER))
            elif len(data := file.read(length)) < length or len(crc := file.read(_CRC_BYTES)) < _CRC_BYTES:
                yield Record(fault=_CUT)
            elif masked_crc(data) != int.from_bytes(crc, "little"):
                yield Record(fault="the record fails its CRC")
            else:
                try:
                    yield self._record(data, start)
                except ValueError as error:
                    yield Record(fault=f"the record is no tf.Example: {error}")

    def _record(self, data: bytes, offset: int) -> Record:
        features = example.features(data, len(data))
        for name in self.image, self.label:
            if name is not None and name not in features:
                return Record(fault=MissingFieldError(name, sorted(features)))
        if len(images := example.byte_strings(data, features[self.image])) != 1:
            return Record(fault=f"its {self.image!r} holds {len(images)} byte strings, not one encoded image")
        values = [example.value(data, features[name]) if name in features else None for name in self.columns]
        lacks = tuple(MissingFieldError(name, sorted(features)) for name in self.fields if name not in features)
        if self.label is not None and isinstance(values[0], list) and len(values[0]) == 1:
            values[0] = values[0][0]
        start, end = images[0]
        return Record(offset + start, end - start, tuple(values), lacks=lacks)


def tfds_classes(shard: Stored, label: str | None) -> list[str]:
    """The names that TFDS writes beside its shards."""
    path = Path(shard.location).parent / f"{label}.labels.txt"
    return path.read_text(encoding="utf-8").splitlines() if os.path.isfile(path) else []


def masked_crc(data: bytes) -> int:
    """CRC-32C, rotated and offset. Older releases of the library refuse a memoryview."""
    import google_crc32c

    crc: int = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + _CRC_OFFSET) & 0xFFFFFFFF


def _length(header: bytes) -> int | None:
    if len(header) < _HEADER.size:
        return None
    length, crc = _HEADER.unpack(header)
    return length if masked_crc(header[:8]) == crc else None
