"""Reads a batch of files or records into one buffer; local ones outside the GIL, with no Python for each."""

import errno
import os
import sys
import time
from collections import deque
from typing import Any, NamedTuple, Protocol

import numpy as np
from numba import types
from numpy.typing import NDArray

from gpuloader.columns import Files
from gpuloader.errors import UnusableImageError
from gpuloader.jit import fetch_add, helper, i64, jit, jit_nogil, round_up
from gpuloader.sources import store
from gpuloader.workers import Workers

MAX_FILE_BYTES = 1 << 30
CUT_SHORT = "the shard ends before this record does; it is cut short, or has changed since it was indexed"
# Decoders read files in aligned vectors, also past their end.
_ALIGNMENT = 32
EXTENT = np.dtype([("start", np.int64), ("length", np.int64), ("error", np.int64)])

_SECONDS_A_TASK = 0.008  # the least that is worth a thread of its own
_PENDING, _CUT = -1, -2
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
    """For each image, its file's number among a table's names. Without offsets and lengths, it is the whole file."""

    files: NDArray[np.int64]
    offsets: NDArray[np.int64]
    lengths: NDArray[np.int64]


class Reader:
    def __init__(self) -> None:
        # Of the last batches. The least counts, since a wait for a core or for the GIL is no reason for more threads.
        self._seconds_a_file = deque[float](maxlen=4)

    def read(self, files: Files, buffer: Buffer, workers: Workers) -> NDArray[Any]:
        """Fill `buffer` from its start and return where each file lies."""
        table, rows, (extents, cursors) = files.table, files.rows, _pending(len(files.rows))
        if (spans := table.spans(rows)) is None:
            return _copy(table.fetch(rows), buffer, extents)
        numbers, offsets, lengths = spans

        def read(_task: int) -> float:
            began = time.perf_counter()
            _read_pending(
                table.root, table.names, table.starts, numbers, offsets, lengths, buffer.data, extents, cursors
            )
            return time.perf_counter() - began

        while True:
            # Cached files take one thread; slow storage gets all there are.
            seconds = min(self._seconds_a_file, default=0) * len(rows)
            tasks = min(int(seconds / _SECONDS_A_TASK) or 1, workers.threads, len(rows))
            self._seconds_a_file.append(sum(workers.map(read, range(tasks))) / len(rows))
            buffer.used, failed = _survey(extents)
            if failed < 0:
                return extents
            if extents[failed]["error"] != _PENDING:
                raise UnusableImageError(failed, _cause(table.path(rows[failed]), extents[failed]["error"]))
            buffer.reserve(int(cursors[1]))
            cursors[:] = 0, buffer.used


def _copy(images: list[bytes], buffer: Buffer, extents: NDArray[Any]) -> NDArray[Any]:
    lengths = np.fromiter(map(len, images), np.int64)
    rooms = (-(-lengths // _ALIGNMENT) + 1) * _ALIGNMENT
    extents["start"], extents["length"], extents["error"] = np.cumsum(rooms) - rooms, lengths, 0
    buffer.used = 0
    buffer.reserve(size := int(rooms.sum()))
    buffer.used, target = size, buffer.data.data
    for start, image in zip(extents["start"].tolist(), images, strict=True):
        target[start : start + len(image)] = image
    return extents


def read_file(path: str) -> bytes:
    """One file for a Python function, with the same limits."""
    if store.is_url(path):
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
        data = store.read_url(url, MAX_FILE_BYTES)
    except FileNotFoundError:
        raise UnusableImageError(0, _cause(url, errno.ENOENT)) from None
    if data is None:
        raise UnusableImageError(0, _cause(url, errno.EFBIG))
    return data


def _cause(path: str, error: int) -> str:
    if error == _CUT:
        return CUT_SHORT
    if os.path.exists(path) and not os.path.isfile(path):
        return "not a regular file"
    if error == errno.EFBIG:
        return f"the file is larger than the limit of {MAX_FILE_BYTES >> 30} GiB"
    return os.strerror(error)


@jit
def _pending(count: int) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """Extents to fill, and the cursors that threads share: the next file to take, and the next free byte."""
    extents = np.empty(count, EXTENT)
    for place in range(count):
        extents[place].error = _PENDING
    return extents, np.zeros(2, np.int64)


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
    return 0


@jit_nogil
def _read_pending(
    root: NDArray[np.uint8],
    names: NDArray[np.uint8],
    starts: NDArray[np.int64],
    files: NDArray[np.int64],
    offsets: NDArray[np.int64],
    lengths: NDArray[np.int64],
    data: NDArray[np.uint8],
    extents: NDArray[Any],
    cursors: NDArray[np.int64],
) -> None:
    """Several threads run this at once. A file that finds no room stays pending."""
    path = np.empty(len(root) + _PATH_BYTES, np.uint8)
    for index in range(len(root)):
        path[index] = root[index]
    descriptor, opened = -1, -1  # a shard stays open for its next record
    while True:
        place = fetch_add(cursors, 0, 1)
        if place >= len(files):
            break
        extent, start, end = extents[place], starts[files[place]], starts[files[place] + 1]
        if extent.error != _PENDING:
            continue
        if end - start > _PATH_BYTES:
            extent.error = errno.ENAMETOOLONG
            continue
        if descriptor < 0 or files[place] != opened:
            if descriptor >= 0:
                _close(descriptor)
            for index in range(end - start):
                path[len(root) + index] = names[start + index]
            descriptor, opened = _open(path.ctypes.data, _FLAGS), files[place]
            while descriptor < 0 and _errno()[0] == errno.EINTR:
                descriptor = _open(path.ctypes.data, _FLAGS)
        if descriptor < 0:
            extent.error = _errno()[0]
        elif len(offsets):
            error = _read_span(descriptor, offsets[place], lengths[place], data, extent, cursors)
            extent.error = _CUT if not error and extent.length < lengths[place] else error
        else:
            extent.error = _read_open_file(descriptor, data, extent, cursors)
    if descriptor >= 0:
        _close(descriptor)


@jit
def _survey(extents: NDArray[Any]) -> tuple[int, int]:
    """The bytes taken by the files that were read, and the first file that was not, or -1."""
    used, failed = 0, -1
    for place in range(len(extents) - 1, -1, -1):
        if extents[place].error:
            failed = place
        else:
            used = max(used, extents[place].start + _room(extents[place].length))
    return used, failed
