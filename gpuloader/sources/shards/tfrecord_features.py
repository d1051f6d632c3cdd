"""Finds features in a sound TFRecord file in compiled code. It takes only what protobuf itself would write."""

from collections.abc import Sequence
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.jit import helper, i64, jit_nogil
from gpuloader.sources.reader import MAX_FILE_BYTES
from gpuloader.sources.shards.crc32c import little_endian, passes_crc
from gpuloader.sources.shards.preads import IrregularError, read_into, size_of

Bytes = NDArray[np.uint8]
Numbers = NDArray[np.int64]

# A feature is three numbers. After INTEGER comes its one value, after STRING the span of its one string, and after
# OTHER its own span.
ABSENT, INTEGER, STRING, OTHER = range(4)
_FIRST, _SECOND, _THIRD = 0x0A, 0x12, 0x1A  # the tags of fields that have a length
_LENGTH_BYTES, _HEADER_BYTES, _CRC_BYTES = 8, 12, 4
_RECORDS_AT_ONCE, _BYTES_AT_ONCE, _FIRST_BUFFER_BYTES = 1 << 14, 1 << 28, 1 << 20  # so that Ctrl-C is heard


def find_features(file: BinaryIO, names: Sequence[str]) -> Numbers:
    """For each name, its feature in each record."""
    encoded = [name.encode(errors="surrogatepass") for name in names]
    wanted = np.frombuffer(b"".join(encoded), np.uint8), np.cumsum([0, *map(len, encoded)])
    size, position, parts, buffer = size_of(file), 0, [], np.empty(_FIRST_BUFFER_BYTES, np.uint8)
    while 0 <= position < size:
        found = np.zeros((_RECORDS_AT_ONCE, len(names), 3), np.int64)
        position, count, room = _walk(
            file.fileno(), position, min(size, position + _BYTES_AT_ONCE), buffer, *wanted, found
        )
        parts.append(found[:count].copy())
        if room:
            buffer = np.empty(2 * room, np.uint8)
    if position != size or not parts:
        raise IrregularError
    return np.concatenate(parts).swapaxes(0, 1)


@jit_nogil
def _walk(
    descriptor: int, position: int, stop: int, buffer: Bytes, names: Bytes, edges: Numbers, found: Numbers
) -> tuple[int, int, int]:
    """Returns the next position or -1, the number of records, and the room that the next needs if it finds none."""
    count, zero = i64(0), i64(0)
    while position < stop and count < len(found):
        if not (
            read_into(descriptor, position, i64(_HEADER_BYTES), buffer, zero) and passes_crc(buffer, i64(_LENGTH_BYTES))
        ):
            return -1, 0, 0
        length, start = little_endian(buffer, zero), position + _HEADER_BYTES
        if length > MAX_FILE_BYTES or little_endian(buffer, zero + 4):
            return -1, 0, 0
        if length + _CRC_BYTES > len(buffer):
            return position, count, length + _CRC_BYTES
        if not (read_into(descriptor, start, length + _CRC_BYTES, buffer, zero) and passes_crc(buffer, length)):
            return -1, 0, 0
        if not _find(buffer, length, start, names, edges, found, count):
            return -1, 0, 0
        position, count = start + length + _CRC_BYTES, count + 1
    return position, count, 0


@helper
def _find(data: Bytes, length: int, offset: int, names: Bytes, edges: Numbers, found: Numbers, record: int) -> bool:
    """Whether the example is regular. `offset` is its place in the file."""
    first = i64(_FIRST)
    at, end = _field(data, i64(0), length, first)
    if end != length:
        return False
    while at < length:
        entry, at = _field(data, at, length, first)
        name, name_end = _field(data, entry, at, first)
        feature, end = _field(data, name_end, at, i64(_SECOND))
        if at < 0 or end != at:
            return False
        for place in range(name, name_end):
            if data[place] > 127:  # it might be no UTF-8
                return False
        for column in range(len(edges) - 1):
            same = edges[column + 1] - edges[column] == name_end - name
            for place in range(name_end - name):
                same = same and data[name + place] == names[edges[column] + place]
            if same:
                kind, value = _value(data, feature, end)
                found[record, column, 0] = kind
                found[record, column, 1] = value if kind == INTEGER else offset + value
                found[record, column, 2] = 0 if kind == INTEGER else end - value
    return True


@helper
def _value(data: Bytes, start: int, end: int) -> tuple[int, int]:
    """The feature's kind, and its integer or else the start of its span."""
    is_string = start < end and data[start] == _FIRST
    values, values_end = _field(data, start, end, i64(_FIRST if is_string else _THIRD))
    value, value_end = _field(data, values, values_end, i64(_FIRST))
    if value_end != end:
        return OTHER, start
    if is_string:
        return STRING, value
    number, after = _varint(data, value, end)
    return (i64(INTEGER), number) if after == end else (i64(OTHER), start)


@helper
def _field(data: Bytes, at: int, end: int, tag: int) -> tuple[int, int]:
    """The start and end of its content, or -1 for both, which it also passes on."""
    if not 0 <= at < end or data[at] != tag:
        return -1, -1
    length, start = _varint(data, at + 1, min(end, at + 6))
    if start < 0 or length > end - start:
        return -1, -1
    return start, start + length


@helper
def _varint(data: Bytes, start: int, end: int) -> tuple[int, int]:
    """The number, and its end or -1."""
    number = 0
    for at in range(start, min(end, start + 10)):
        number |= (i64(data[at]) & 127) << 7 * (at - start)
        if data[at] < 128:
            return number, at + 1
    return 0, -1
