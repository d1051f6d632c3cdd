"""Reads of an open file that leave its position alone, since other threads and processes may share it."""

import io
import os
from typing import Any, BinaryIO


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
