"""A folder of files that appear whole or not at all, and that are trusted only while they are whole.

Another folder holds a checksum of each file's length and two ends. That notices what a power loss leaves, without a
wait for the disk at each write or a read of the whole file at each use.
"""

import contextlib
import io
import os
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from gpuloader.core import file_locks
from gpuloader.core.machine_error import MachineError, unless_shortage

Write = Callable[[BinaryIO], object]

_END_BYTES = 4096


class FileStore(NamedTuple):
    files: Path
    checksums: Path
    partials: Path

    def find(self, name: str) -> BinaryIO | None:
        with unless_shortage(), contextlib.ExitStack() as on_failure:
            file = on_failure.enter_context(open(self.files / name, "rb", buffering=0))
            file_locks.mark_in_use(file.fileno())
            if (self.checksums / name).read_bytes() == _checksum(file.fileno()):
                on_failure.pop_all()
                return file
        return None

    def is_writable(self) -> bool:
        return all(map(make_writable, self))

    def make(self, size: int, write: Write, keep: Callable[[Path, int], None]) -> BinaryIO | None:
        """`keep` gets the written file's path and descriptor. None if no file can be begun here."""
        with contextlib.ExitStack() as stack:
            for _ in range(file_locks.ATTEMPTS):
                with unless_shortage():
                    make_writable(self.partials)
                    path, descriptor = stack.enter_context(file_locks.partial_file(self.partials, size))
                    break
            else:
                return None
            fill(descriptor, self.files, write)
            with contextlib.suppress(OSError):  # the file serves this once, also if its folder is gone
                keep(path, descriptor)
            os.lseek(descriptor, 0, os.SEEK_SET)
            return open(os.dup(descriptor), "rb", buffering=0)

    def put(self, name: str, partial: Path, descriptor: int) -> None:
        checksum = self.checksums / name
        checksum.unlink(missing_ok=True)  # it may be another user's
        try:
            checksum.write_bytes(_checksum(descriptor))
            os.replace(partial, self.files / name)
        except OSError:
            checksum.unlink(missing_ok=True)
            raise


def make_writable(folder: Path) -> bool:
    """Make the folder if it is missing, and tell whether this user can work in it."""
    for _ in range(file_locks.ATTEMPTS):
        if os.access(folder, os.R_OK | os.W_OK | os.X_OK):
            return True
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
    return False


class Target(io.FileIO):
    """A write that fails is the machine's fault, and must not be blamed on the shard that is being copied."""

    def __init__(self, descriptor: int, folder: Path, closefd: bool) -> None:
        super().__init__(descriptor, "r+", closefd)
        self._folder = folder

    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            cause = f"{error.strerror} while writing to the cache in {self._folder}"
            raise MachineError(error.errno, f"{cause}; check that disk, or move the cache to another") from error


def fill(descriptor: int, folder: Path, write: Write) -> None:
    with io.BufferedRandom(Target(descriptor, folder, closefd=False)) as file:
        write(file)


def _checksum(descriptor: int) -> bytes:
    length = os.fstat(descriptor).st_size
    ends = b"".join(os.pread(descriptor, _END_BYTES, start) for start in (0, max(length - _END_BYTES, 0)))
    return b"%d %d\n" % (length, zlib.crc32(ends))
