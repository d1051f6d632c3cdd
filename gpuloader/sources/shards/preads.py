"""Reads of an open file that leave its position alone, since other threads and processes may share it."""

import io
import os
from typing import Any, BinaryIO

import numpy as np
from numba import types
from numpy.typing import NDArray

from gpuloader.core.jit import helper, i64, jit_nogil

_pread = types.ExternalFunction("pread", types.intp(types.intc, types.uintp, types.intp, types.int64))


class IrregularError(Exception):
    """The fast way gives up. It need not tell why, since the scanner in Python then finds any damage or failed read."""


def size_of(file: BinaryIO) -> int:
    return os.fstat(file.fileno()).st_size


class RawView(io.RawIOBase):
    """It has a position of its own, and closing it leaves the file open. It copies nothing under the GIL."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._size, self._position = file, size_of(file), 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self._size)[whence], 0)
        return self._position

    def read(self, size: int = -1) -> bytes:
        left = max(self._size - self._position, 0)
        data = os.pread(self._file.fileno(), left if size < 0 else min(size, left), self._position)
        self._position += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        count = os.preadv(self._file.fileno(), [buffer], self._position)
        self._position += count
        return count


def own_view(file: BinaryIO) -> BinaryIO:
    return io.BufferedReader(RawView(file))


def read_spans(file: BinaryIO, spans: NDArray[np.int64]) -> list[bytes]:
    """The bytes at each offset and length."""
    edges = np.concatenate([[0], np.cumsum(spans[:, 1])])
    buffer = np.empty(edges[-1], np.uint8)
    if not _read_spans(file.fileno(), spans[:, 0].copy(), edges, buffer):
        raise IrregularError
    return list(map(buffer.tobytes().__getitem__, map(slice, edges[:-1].tolist(), edges[1:].tolist())))


@helper
def read_into(descriptor: int, offset: int, length: int, buffer: NDArray[np.uint8], start: int) -> bool:
    return bool(_pread(descriptor, i64(buffer.ctypes.data) + start, length, offset) == length)


@jit_nogil
def _read_spans(
    descriptor: int, offsets: NDArray[np.int64], edges: NDArray[np.int64], buffer: NDArray[np.uint8]
) -> bool:
    for at in range(len(offsets)):
        if not read_into(descriptor, offsets[at], edges[at + 1] - edges[at], buffer, edges[at]):
            return False
    return True
