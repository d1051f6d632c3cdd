"""Reads a batch of files or records into one buffer; local ones outside the GIL, with no Python for each."""

import errno
import os
import sys
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
from numba import types
from numpy.typing import NDArray

from gpuloader.codecs.jpeg_header import HEADER, TABLE_SLOTS, parse_header, parse_headers
from gpuloader.core.byte_buffer import EXTENT
from gpuloader.core.columns import Files
from gpuloader.core.jit import fetch_add, helper, i64, jit_nogil, round_up
from gpuloader.core.workers import Workers
from gpuloader.errors import UnusableImageError
from gpuloader.sources import remote
from gpuloader.sources.machine_errors import explained, raise_if_machine
from gpuloader.sources.stamps import SCRATCH_WORDS, stamp
from gpuloader.sources.store_errors import DamagedMemberError

MAX_FILE_BYTES = 1 << 30
CUT_SHORT = "the shard ends before this record does; it is cut short, or has changed since it was indexed"
# Decoders read files in aligned vectors, also past their end.
_ALIGNMENT = 32

_SECONDS_A_TASK = 0.008  # the least that is worth a thread of its own
_PENDING, _READ, _CUT = 0, -1, -2  # any other status is an errno
_PATH_BYTES = 4096
_FLAGS = os.O_RDONLY | os.O_CLOEXEC | os.O_NONBLOCK  # a pipe named like an image must not block

_open = types.ExternalFunction("open", types.intc(types.uintp, types.intc))
_seek = types.ExternalFunction("lseek", types.int64(types.intc, types.int64, types.intc))
_read_at = types.ExternalFunction("pread", types.intp(types.intc, types.uintp, types.intp, types.int64))
_close = types.ExternalFunction("close", types.intc(types.intc))
_errno = types.ExternalFunction(
    "__error" if sys.platform == "darwin" else "__errno_location", types.CPointer(types.intc)()
)


class Buffer(Protocol):
    """Bytes that can grow. `used` of them are taken."""

    data: NDArray[np.uint8]
    used: int

    def reserve(self, size: int) -> None:
        """Make `data` at least `size` long, keeping what is used."""


class Spans(NamedTuple):
    """For each image, its file's number among a table's names. Without offsets and lengths, it is the whole file.

    A negative number is the complement of the descriptor of a file that is open.
    """

    files: NDArray[np.int64]
    offsets: NDArray[np.int64]
    lengths: NDArray[np.int64]
    holder: Any = None  # the table that names the files, if it is another
    # Gets the files, and the stamp of each after its read, or zero. It raises if one has changed.
    review: Callable[[NDArray[np.int64], NDArray[np.int64]], None] | None = None


class Reader:
    def __init__(self) -> None:
        # Of the last batches. The least counts, since a wait for a core or for the GIL is no reason for more threads.
        self._seconds_a_file = deque[float](maxlen=4)

    def read(self, files: Files, buffer: Buffer, workers: Workers, oriented: bool) -> tuple[NDArray[Any], NDArray[Any]]:
        """Fill `buffer` from its start. Returns where each file lies, and its JPEG header."""
        table, count = files.table, len(files.rows)
        extents = np.zeros(count, EXTENT)
        if (spans := table.spans(files.rows)) is None:
            _copy(table.fetch(files.rows), buffer, extents)
            return extents, parse_headers(buffer.data, extents, oriented)
        holder, stamps = spans.holder or table, np.zeros(count, np.int64)
        places = holder.root, holder.names, holder.starts, spans.files, spans.offsets, spans.lengths
        headers, cursors = np.zeros(count, HEADER), np.zeros(2, np.int64)

        def read(_task: int) -> tuple[int, int, float]:
            began = time.perf_counter()
            used, failed = _read_pending(*places, stamps, buffer.data, extents, headers, oriented, cursors)
            return used, failed, time.perf_counter() - began

        while True:
            # Cached files take one thread; slow storage gets all there are.
            seconds = min(self._seconds_a_file, default=0) * count
            tasks = min(int(seconds / _SECONDS_A_TASK) or 1, workers.threads, count)
            used, failures, times = zip(*workers.map(read, range(tasks)), strict=True)
            self._seconds_a_file.append(sum(times) / count)
            buffer.used, failed = max(used), min(failures)
            if spans.review:
                spans.review(spans.files, stamps)
            if failed == count:
                return extents, headers
            if extents[failed]["status"] != _PENDING:
                raise UnusableImageError(failed, _cause(table.path(files.rows[failed]), extents[failed]["status"]))
            buffer.reserve(int(cursors[1]))
            cursors[:] = 0, buffer.used


def read_starts(table: Any, spans: Spans, length: int) -> tuple[NDArray[np.uint8], NDArray[Any]]:
    """Up to `length` bytes of each image, and where they lie. One that cannot be read has none."""
    holder, count = spans.holder or table, len(spans.files)
    offsets = spans.offsets if len(spans.offsets) else np.zeros(count, np.int64)
    lengths = np.minimum(spans.lengths, length) if len(spans.offsets) else np.full(count, length, np.int64)
    data, extents = np.empty(count * (length + 2 * _ALIGNMENT), np.uint8), np.zeros(count, EXTENT)
    places = holder.root, holder.names, holder.starts, spans.files, offsets, lengths, np.zeros(count, np.int64)
    _read_pending(*places, data, extents, np.zeros(count, HEADER), False, np.zeros(2, np.int64))
    return data, extents


def _copy(images: list[bytes], buffer: Buffer, extents: NDArray[Any]) -> None:
    lengths = np.fromiter(map(len, images), np.int64)
    rooms = (-(-lengths // _ALIGNMENT) + 1) * _ALIGNMENT
    extents["start"], extents["length"] = np.cumsum(rooms) - rooms, lengths
    buffer.used = 0
    buffer.reserve(size := int(rooms.sum()))
    buffer.used, target = size, buffer.data.data
    for start, image in zip(extents["start"].tolist(), images, strict=True):
        target[start : start + len(image)] = image


def read_file(path: str) -> bytes:
    """One file for a Python function, with the same limits."""
    if remote.is_url(path):
        return _read_url(path)
    try:
        with open(path, "rb", opener=lambda name, _: os.open(name, _FLAGS)) as file:
            if (length := os.lseek(file.fileno(), 0, os.SEEK_END)) > MAX_FILE_BYTES:
                raise OSError(errno.EFBIG, "")
            return os.pread(file.fileno(), length, 0)
    except OSError as error:
        raise UnusableImageError(0, _cause(path, error.errno or errno.EIO)) from None


def _read_url(url: str) -> bytes:
    try:
        with explained(url):
            data = remote.read_url(url, MAX_FILE_BYTES)
    except FileNotFoundError:
        raise UnusableImageError(0, _cause(url, errno.ENOENT)) from None
    except DamagedMemberError as error:
        raise UnusableImageError(0, str(error).replace(url, "it", 1)) from None
    if data is None:
        raise UnusableImageError(0, _cause(url, errno.EFBIG))
    return data


def _cause(path: str, error: int) -> str:
    """Why the sample is bad. Raises if it is not."""
    raise_if_machine(int(error), path)
    if error == _CUT:
        return CUT_SHORT
    if os.path.exists(path) and not os.path.isfile(path):
        return "not a regular file"
    if error == errno.EFBIG:
        return f"the file is larger than the limit of {MAX_FILE_BYTES >> 30} GiB"
    return os.strerror(error)


@helper
def _room(length: int) -> int:
    return round_up(length, _ALIGNMENT) + _ALIGNMENT


@helper
def _read_open_file(descriptor: int, data: NDArray[np.uint8], extent: Any, cursors: NDArray[np.int64]) -> int:
    length = _seek(descriptor, 0, os.SEEK_END)
    if length < 0:
        return i64(_errno()[0])
    if length > MAX_FILE_BYTES:
        return errno.EFBIG
    return _read_span(descriptor, 0, length, data, extent, cursors)


@helper
def _read_span(
    descriptor: int, offset: int, length: int, data: NDArray[np.uint8], extent: Any, cursors: NDArray[np.int64]
) -> int:
    extent.start, extent.length = fetch_add(cursors, 1, _room(length)), 0
    if extent.start + _room(length) > len(data):
        return _PENDING
    while extent.length < length:
        target = i64(data.ctypes.data) + extent.start + extent.length
        count = _read_at(descriptor, target, length - extent.length, offset + extent.length)
        if count == 0:
            break
        if count > 0:
            extent.length += count
        elif _errno()[0] != errno.EINTR:
            return i64(_errno()[0])
    return _READ


@jit_nogil
def _read_pending(
    root: NDArray[np.uint8],
    names: NDArray[np.uint8],
    starts: NDArray[np.int64],
    files: NDArray[np.int64],
    offsets: NDArray[np.int64],
    lengths: NDArray[np.int64],
    stamps: NDArray[np.int64],
    data: NDArray[np.uint8],
    extents: NDArray[Any],
    headers: NDArray[Any],
    oriented: bool,
    cursors: NDArray[np.int64],
) -> tuple[int, int]:
    """Several threads run this at once, and share `cursors`: the next file to take, and the next free byte.

    A file that finds no room stays pending. Returns where this thread's files end, and the first that it did not read.
    """
    path, tables = np.empty(len(root) + _PATH_BYTES, np.uint8), np.empty(TABLE_SLOTS, np.int64)
    used, failed, scratch = 0, len(files), np.empty(SCRATCH_WORDS, np.int64)
    for index in range(len(root)):
        path[index] = root[index]
    descriptor, opened = -1, -1  # a shard stays open for its next record
    while True:
        place = fetch_add(cursors, 0, 1)
        if place >= len(files):
            break
        extent, named = extents[place], files[place] >= 0
        start, end = (starts[files[place]], starts[files[place] + 1]) if named else (0, 0)
        if extent.status == _PENDING and end - start > _PATH_BYTES:
            extent.status = errno.ENAMETOOLONG
        if extent.status == _PENDING:
            if named and (descriptor < 0 or files[place] != opened):
                if descriptor >= 0:
                    _close(descriptor)
                for index in range(end - start):
                    path[len(root) + index] = names[start + index]
                descriptor, opened = _open(path.ctypes.data, _FLAGS), files[place]
                while descriptor < 0 and _errno()[0] == errno.EINTR:
                    descriptor = _open(path.ctypes.data, _FLAGS)
            file = descriptor if named else ~files[place]
            if file < 0:
                extent.status = _errno()[0]
            elif len(offsets):
                status = _read_span(file, offsets[place], lengths[place], data, extent, cursors)
                extent.status = _CUT if status == _READ and extent.length < lengths[place] else status
                stamps[place] = stamp(file, scratch) if named else 0
            else:
                extent.status = _read_open_file(file, data, extent, cursors)
            if extent.status == _READ:  # now, while the file is in the processor's cache
                parse_header(data, extent, headers[place], tables, oriented)
        if extent.status == _READ:
            used = max(used, extent.start + _room(extent.length))
        else:
            failed = min(failed, place)
    if descriptor >= 0:
        _close(descriptor)
    return used, failed
