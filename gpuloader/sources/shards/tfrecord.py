"""TFRecord files. A record is its length, that length's CRC, a tf.Example, and the example's CRC."""

import os
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.columns import objects
from gpuloader.sources.notes import Notes
from gpuloader.sources.reader import MAX_FILE_BYTES
from gpuloader.sources.remote import Stored
from gpuloader.sources.shards import example
from gpuloader.sources.shards.columns import texts_or_binaries
from gpuloader.sources.shards.crc32c import MASK_OFFSET
from gpuloader.sources.shards.format import TOO_LARGE, MissingFieldError, Record, Regular, StreamFormat
from gpuloader.sources.shards.preads import IrregularError, read_spans
from gpuloader.sources.shards.tfrecord_features import ABSENT, INTEGER, OTHER, STRING, find_features

_HEADER, _CRC_BYTES = struct.Struct("<QI"), 4
_CUT = "the file is cut short within this record, and any records after it are lost"
_NO_FILE_IS_LARGER = 1 << 43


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

    def scan_usual(self, file: BinaryIO) -> Regular:
        names = list(dict.fromkeys((self.image, *self.columns)))
        found = dict(zip(names, find_features(file, names), strict=True))
        if (found[self.image][:, 0] != STRING).any():
            raise IrregularError
        is_label = [self.label is not None and not place for place in range(len(self.columns))]
        columns = [_column(file, found[name], label) for name, label in zip(self.columns, is_label, strict=True)]
        return Regular(spans := found[self.image][:, 1:].copy(), [""] * len(spans), columns)

    def _record(self, data: bytes, offset: int) -> Record:
        features = example.features(data, len(data))
        for name in self.image, self.label:
            if name is not None and name not in features:
                return Record(fault=MissingFieldError(name, sorted(features)))
        if len(images := example.byte_strings(data, features[self.image])) != 1:
            return Record(fault=f"its {self.image!r} holds {len(images)} byte strings, not one encoded image")
        values = [example.value(data, features[name]) if name in features else None for name in self.columns]
        lacks = tuple(MissingFieldError(name, sorted(features)) for name in self.fields if name not in features)
        if self.label is not None:
            values[0] = _as_label(values[0])
        start, end = images[0]
        return Record(offset + start, end - start, tuple(values), lacks=lacks)


def _as_label(value: Any) -> Any:
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def _column(file: BinaryIO, features: NDArray[np.int64], is_label: bool) -> list[Any]:
    kinds, values = features[:, 0], np.full(len(features), None)
    if (kinds == ABSENT).any() if is_label else (kinds == ABSENT).all():
        raise IrregularError
    numbers = features[kinds == INTEGER, 1]
    values[kinds == INTEGER] = objects((numbers if is_label else numbers[:, None]).tolist())
    values[kinds == STRING] = objects(texts_or_binaries(read_spans(file, features[kinds == STRING, 1:])))
    try:
        others = [example.value(data, (0, len(data))) for data in read_spans(file, features[kinds == OTHER, 1:])]
    except ValueError:
        raise IrregularError from None
    values[kinds == OTHER] = objects(map(_as_label, others) if is_label else others)
    return list(values)


def tfds_classes(shard: Stored, label: str | None) -> list[str]:
    """The names that TFDS writes beside its shards."""
    path = Path(shard.location).parent / f"{label}.labels.txt"
    return path.read_text(encoding="utf-8").splitlines() if os.path.isfile(path) else []


def masked_crc(data: bytes) -> int:
    """CRC-32C, rotated and offset. Older releases of the library refuse a memoryview."""
    import google_crc32c

    crc: int = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + MASK_OFFSET) & 0xFFFFFFFF


def _length(header: bytes) -> int | None:
    if len(header) < _HEADER.size:
        return None
    length, crc = _HEADER.unpack(header)
    return length if masked_crc(header[:8]) == crc else None
