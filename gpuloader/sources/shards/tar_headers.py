"""Lists the files of a sound tar in compiled code. It takes only headers that tarfile is sure to read alike."""

import tarfile
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.jit import helper, i64, jit_nogil, round_up
from gpuloader.sources.reader import MAX_FILE_BYTES
from gpuloader.sources.shards.preads import IrregularError, read_into, size_of

Bytes = NDArray[np.uint8]

_BLOCK = tarfile.BLOCKSIZE
_SIZE, _CHECKSUM, _TYPE, _PREFIX = 124, 148, 156, 345  # places in a header
_UNUSED_NUMBERS = (100, 108), (108, 116), (116, 124), (136, 148), (329, 337), (337, 345)
_FILE, _FOLDER, _PAX, _LONG_NAME = b"05xL"
_SPACE, _NEWLINE, _DOT, _SLASH, _EQUALS, _ZERO = b" \n./=0"
_PATH = tuple(b"path=")
_UNUSUAL_KEYS = tuple(b"shG")  # the initials of size, hdrcharset and GNU.sparse
_BASE_256 = 0x80
_MOST_EXTENDED_BYTES = 1 << 13
_ENTRIES_AT_ONCE, _NAME_BYTES_AT_ONCE = 1 << 16, 1 << 21  # so that Ctrl-C is heard


class Listing(NamedTuple):
    spans: NDArray[np.int64]  # each file's offset and length
    names: Bytes  # each path, and a zero
    dots: NDArray[np.int64]  # where in `names` each key ends, or -1 for a hidden file or one without an extension

    def paths(self) -> list[str]:
        return texts(self.names)


def texts(names: Bytes) -> list[str]:
    return names.tobytes().decode(errors="surrogateescape").split("\0")[:-1]


def listing(file: BinaryIO) -> Listing:
    size, position, written, ended = size_of(file), 0, 0, False
    all_rows, all_names = [], []
    while 0 <= position < size:
        rows, names = np.empty((_ENTRIES_AT_ONCE, 3), np.int64), np.empty(_NAME_BYTES_AT_ONCE, np.uint8)
        blocks = np.empty(_BLOCK, np.uint8), np.empty(_MOST_EXTENDED_BYTES, np.uint8)
        position, count, used, ended = _walk(file.fileno(), position, size, rows, names, *blocks)
        rows[:count, 2] += written * (rows[:count, 2] >= 0)
        all_rows.append(rows[:count])
        all_names.append(names[:used])
        written += used
    if position != size or not ended or not written:
        raise IrregularError
    rows, names = np.concatenate(all_rows), np.concatenate(all_names)
    if tarfile.ENCODING != "utf-8" and names.max() > 127:
        raise IrregularError
    return Listing(rows[:, :2], names, rows[:, 2])


@jit_nogil
def _walk(
    descriptor: int, position: int, size: int, rows: NDArray[np.int64], names: Bytes, header: Bytes, extended: Bytes
) -> tuple[int, int, int, bool]:
    """Returns the next position or -1, the rows and names' bytes that it filled, and whether an end marker was last."""
    count, used, ended = i64(0), i64(0), False
    for _ in range(len(rows)):
        if position >= size or used + _MOST_EXTENDED_BYTES >= len(names):
            break
        if not read_into(descriptor, position, i64(_BLOCK), header, i64(0)):
            return -1, 0, 0, False
        position += _BLOCK
        ended = _sum(header, i64(0), i64(_BLOCK)) == 0
        if ended:
            continue
        length, end = _checked_size(header), used
        if 0 <= length <= _MOST_EXTENDED_BYTES and (header[_TYPE] == _PAX or header[_TYPE] == _LONG_NAME):
            room = round_up(length, _BLOCK)
            if not read_into(descriptor, position, room, extended, i64(0)):
                return -1, 0, 0, False
            end = _extended_name(header[_TYPE] == _PAX, extended, length, room, names, used)
            if end < 0 or not read_into(descriptor, position + room, i64(_BLOCK), header, i64(0)):
                return -1, 0, 0, False
            position, length = position + room + _BLOCK, _checked_size(header)
        if length >= 0 and header[_TYPE] == _FOLDER:
            continue
        end = _whole_name(header, names, used, end)
        if header[_TYPE] != _FILE or not 0 <= length <= MAX_FILE_BYTES or end == used or names[end - 1] == _SLASH:
            return -1, 0, 0, False
        rows[count, 0], rows[count, 1], rows[count, 2] = position, length, _end_of_key(names, used, end)
        names[end] = 0
        position, count, used = position + round_up(length, _BLOCK), count + 1, end + 1
    return position, count, used, ended


@helper
def _sum(data: Bytes, start: int, end: int) -> int:
    total = 0
    for at in range(start, end):
        total += i64(data[np.uint64(at)])  # an unsigned index lets the loop use vectors
    return total


@helper
def _octal(header: Bytes, at: int, end: int) -> int:
    """Or -1."""
    number = 0
    while at < end and header[at] == _SPACE:
        at += 1
    while at < end and _ZERO <= header[at] < _ZERO + 8:
        number, at = 8 * number + i64(header[at]) - _ZERO, at + 1
    while at < end and header[at] == _SPACE:
        at += 1
    return number if at == end or header[at] == 0 else -1


@helper
def _checked_size(header: Bytes) -> int:
    """Or -1 if any of the header is unsound."""
    checksum = _sum(header, i64(0), i64(_CHECKSUM)) + 8 * _SPACE + _sum(header, i64(_TYPE), i64(_BLOCK))
    for start, end in _UNUSED_NUMBERS:
        if header[start] != _BASE_256 and _octal(header, start, end) < 0:
            return -1
    return _octal(header, i64(_SIZE), i64(_SIZE + 12)) if _octal(header, i64(_CHECKSUM), i64(_TYPE)) == checksum else -1


@helper
def _copy_text(source: Bytes, start: int, end: int, names: Bytes, to: int) -> int:
    """Up to any zero. Returns the copy's end."""
    while start < end and source[start]:
        names[to] = source[start]
        start, to = start + 1, to + 1
    return to


@helper
def _extended_name(is_pax: bool, data: Bytes, length: int, room: int, names: Bytes, start: int) -> int:
    """Writes any path that the header has at `start`. Returns its end, or -1."""
    at, end = i64(0), start
    if not is_pax:
        end = _copy_text(data, at, room, names, start)
        return end if end > start else -1
    while at < length:  # each record is "<its length> <key>=<value>\n"
        key, size = at, 0
        while key < length and _ZERO <= data[key] < _ZERO + 10 and size < length:
            key, size = key + 1, 10 * size + i64(data[key]) - _ZERO
        last = at + size - 1
        if not key + 2 < last < length or data[key] != _SPACE or data[last] != _NEWLINE:
            return -1
        key = value = key + 1
        while value < last and data[value] != _EQUALS:
            value += 1
        if value in (key, last) or i64(data[key]) in _UNUSUAL_KEYS:
            return -1
        is_path = value - key == len(_PATH) - 1
        for place in range(len(_PATH)):
            is_path = is_path and data[key + place] == _PATH[place]
        if is_path:
            end = _copy_text(data, value + 1, last, names, start)
            if end == start or end - start != last - value - 1:
                return -1
        at = last + 1
    return end if _sum(data, length, room) == 0 else -1


@helper
def _whole_name(header: Bytes, names: Bytes, start: int, end: int) -> int:
    """Writes the header's name unless there is a longer one, and drops a leading "./". Returns its end."""
    if end == start:
        end = _copy_text(header, i64(_PREFIX), i64(_PREFIX + 155), names, start)
        if end > start:
            names[end] = _SLASH
            end += 1
        end = _copy_text(header, i64(0), i64(100), names, end)
    if end - start >= 2 and names[start] == _DOT and names[start + 1] == _SLASH:
        return _copy_text(names, start + 2, end, names, start)
    return end


@helper
def _end_of_key(names: Bytes, start: int, end: int) -> int:
    dot = -1
    while end > start and names[end - 1] != _SLASH:
        end -= 1
        if names[end] == _DOT:
            dot = end
    return dot if dot > end else -1
