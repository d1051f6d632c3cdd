"""Counts the bytes in a file store and evicts its least recently used files, at a constant cost for each on average.

The ledger's file holds the total, and the files in the order of their use when they were last counted. They are counted
again when that list is used up, after as many additions as there were files, and whenever the ledger is in doubt.
"""

import contextlib
import io
import json
import os
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from gpuloader.core import file_locks
from gpuloader.core.file_store import FileStore

# The total, the additions until the next count, the place in the list, and the folder's inode and time.
_HEADER = struct.Struct("<qqqQq")
_LIST_START = _HEADER.size + 4
_FEWEST_ADDITIONS = 64


class Ledger:
    """Only for the holder of its lock, who removes the `evicted` files afterwards, since large ones take long."""

    def __init__(self, store: FileStore, file: BinaryIO, evicted: list[Path]) -> None:
        self.store, self.total, self.counted = store, 0, False
        self._file, self._list, self._evicted, self._additions = file, file, evicted, 0
        header, checksum = file.read(_HEADER.size), file.read(4)
        if checksum == _checksum(header):
            self.total, self._additions, place, *version = _HEADER.unpack(header)
            file.seek(place)
            if version != self._version():  # files were deleted or added behind its back
                self._additions = 0
        with contextlib.suppress(OSError):  # in doubt until it is saved, in case this process is killed
            os.pwrite(file.fileno(), bytes(_LIST_START), 0)
        if self._additions <= 0:
            self._count()

    def save(self) -> None:
        with contextlib.suppress(OSError):  # a full disk only costs another count
            descriptor = self._file.fileno()
            if isinstance(self._list, io.BytesIO):
                os.ftruncate(descriptor, _LIST_START)
                if os.pwrite(descriptor, data := self._list.getvalue(), 0) < len(data):
                    return
            header = _HEADER.pack(self.total, self._additions, self._list.tell(), *self._version())
            os.pwrite(descriptor, header + _checksum(header), 0)

    def add(self, name: str, partial: Path, descriptor: int) -> None:
        self.remove(name)
        self.store.put(name, partial, descriptor)
        self.total += os.fstat(descriptor).st_size
        self._additions -= 1

    def remove(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self.total -= (path := self.store.files / name).lstat().st_size
            try:
                self._evicted.append(path.rename(file_locks.partial_path(self.store.partials, 0)))
            except OSError:
                path.unlink()
        (self.store.checksums / name).unlink(missing_ok=True)

    def shrink(self, limit: int, also_in_use: bool = False) -> None:
        """Evicting a file that is open frees no space, and makes another process write it again, so those go last."""
        if self.total <= max(limit, 0):
            return
        spared = []
        for name in self._oldest():
            if file_locks.is_in_use(self.store.files / name):
                spared.append(name)
            elif self._evict(name) <= limit:
                return
        for name in reversed(dict.fromkeys(reversed(spared))) if also_in_use else ():
            if self._evict(name) <= limit:
                return

    def _evict(self, name: str) -> int:
        """One that this user may not remove drops out of the total too, or each addition would come back to it."""
        with contextlib.suppress(OSError):
            self.remove(name)
        return self.total

    def _oldest(self) -> Iterator[str]:
        yield from self._listed()
        self._count()
        yield from self._listed()

    def _listed(self) -> Iterator[str]:
        while line := self._list.readline():
            try:
                used, name = json.loads(line)
                unused = (self.store.files / (name := os.path.basename(name))).lstat().st_mtime_ns == used
            except (OSError, ValueError, TypeError):  # the file is gone, or the line is damaged
                continue
            if unused:
                yield name

    def _count(self) -> None:
        files, self.total = [], 0
        for name in (names := _names(self.store.files)):
            with contextlib.suppress(OSError):
                status = (self.store.files / name).lstat()
                files.append((status.st_mtime_ns, name))
                self.total += status.st_size
        for name in _names(self.store.checksums) - names:
            with contextlib.suppress(OSError):
                (self.store.checksums / name).unlink()
        lines = "".join(f"{json.dumps(each)}\n" for each in sorted(files))
        self._list = io.BytesIO(bytes(_LIST_START) + lines.encode())
        self._list.seek(_LIST_START)
        self._additions, self.counted = max(len(files), _FEWEST_ADDITIONS), True

    def _version(self) -> list[int]:
        descriptor = os.open(self.store.files, os.O_RDONLY)  # NFS may answer a mere stat from memory
        try:
            status = os.fstat(descriptor)
        finally:
            os.close(descriptor)
        return [status.st_ino, status.st_mtime_ns]


def _checksum(header: bytes) -> bytes:
    return zlib.crc32(header).to_bytes(4, "little")


def _names(folder: Path) -> set[str]:
    with contextlib.suppress(FileNotFoundError):
        return set(os.listdir(folder))
    return set()
