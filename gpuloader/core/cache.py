"""The disposable folder of indexes, unpacked shards and passed checks. All processes of a machine share it."""

import contextlib
import io
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from gpuloader.core import cache_folders, file_locks
from gpuloader.core.checks import gigabytes
from gpuloader.core.file_store import FileStore, Target, Write, fill, make_writable
from gpuloader.core.ledger import Ledger
from gpuloader.core.machine_error import DISK_FULL, DiskFullError, unless_shortage
from gpuloader.core.once import Once

Result = TypeVar("Result")

SIZE_VARIABLE, _DEFAULT_BYTES = "GPULOADER_CACHE_GB", 20 * 10**9
_REMEDY = f"set {cache_folders.VARIABLE} to a folder on a disk that has room for {SIZE_VARIABLE} gigabytes"
_SPARE_BYTES = 1 << 20  # sizes are estimates, and checksums and folders take room too

_once = Once()


def capacity() -> int:
    """The most bytes of unpacked shards."""
    return gigabytes(SIZE_VARIABLE, _DEFAULT_BYTES)


def folder(kind: str) -> Path:
    """Where the usual one cannot be written, one that lasts as long as this process."""
    if not make_writable(path := cache_folders.usual() / kind):
        make_writable(path := cache_folders.temporary() / kind)
    return path


def places(kind: str, name: str) -> list[Path]:
    """Where a stored file may lie. Another user's folder may be readable, though not writable."""
    return [root / kind / name for root in cache_folders.in_use()]


def store(kind: str, name: str, size: int, write: Write) -> None:
    """Keep a small file, which is never evicted. It can be made again, so a failure is no error."""

    def store_in(root: Path) -> None:
        make_writable(partials := root / "partial")
        with file_locks.partial_file(partials, 0) as (path, descriptor):
            fill(descriptor, root, write)
            make_writable(root / kind)
            os.replace(path, root / kind / name)

    with contextlib.suppress(OSError):
        with unless_shortage():
            return with_room(lambda: store_in(cache_folders.usual()), size)
        store_in(cache_folders.temporary())


def locked(name: str) -> contextlib.AbstractContextManager[None]:
    """Among threads and processes. The wait ends when `waiting.check` raises."""
    return file_locks.locked(lambda: folder("locks"), name)


def open_shard(key: str, size: int, write: Callable[[BinaryIO], None]) -> BinaryIO:
    """The file of about `size` bytes that `write` makes. It stays readable while open, even if it is evicted.

    After a full disk, `write` is called again with an empty file. One that is larger than the capacity is kept until
    the next is added.
    """
    if file := find_shard(key):
        return file
    with locked(f"shard-{key}"):
        return find_shard(key) or with_room(lambda: make_shard(key, size, write), size)


def find_shard(key: str) -> BinaryIO | None:
    for root in cache_folders.in_use():
        if file := _file_store(root).find(key):
            with contextlib.suppress(OSError):  # another user's
                os.utime(file.fileno())
            return file
    return None


def drop_shard(key: str) -> None:
    """Whoever has it open can still read it."""
    for root in cache_folders.in_use():
        with contextlib.suppress(OSError), _ledger(_file_store(root)) as ledger:
            ledger.remove(key)


def make_shard(key: str, size: int, write: Write) -> BinaryIO:
    """In place of any that is there. It takes no lock for the key, and does not try again on a full disk."""
    if file := _make_in(_file_store(usual := cache_folders.usual()), key, size, write):
        return file
    if not (file := _make_in(_file_store(temporary := cache_folders.temporary()), key, size, write)):
        raise cache_folders.none_is_writable()
    _once.warn(
        str(usual),
        f"the cache in {usual} cannot be written, so each process keeps its own shards in {temporary.parent} "
        f"until it ends; set {cache_folders.VARIABLE} to a folder that you can write",
    )
    return file


def scratch_file() -> BinaryIO:
    """A file without a name on the cache's disk. It does not count towards the capacity."""

    def create() -> BinaryIO:
        for _ in range(file_locks.ATTEMPTS):
            with unless_shortage(), tempfile.TemporaryFile(dir=(place := folder("partial"))) as file:
                return io.BufferedRandom(_Scratch(os.dup(file.fileno()), place.parent, closefd=True))
        raise cache_folders.none_is_writable()

    return with_room(create, 0)


class _Scratch(Target):
    def write(self, data: Any, /) -> int:
        """A write that fails has written nothing, so it can be tried again."""
        return with_room(lambda: Target.write(self, data), len(data))


def with_room(action: Callable[[], Result], size: int, target: Path | None = None, remedy: str = _REMEDY) -> Result:
    """Try an action that writes about `size` bytes. While the disk is full, evict some files, and then all.

    It writes to the cache, or else to the folder `target`.
    """
    shares = [2 * size + _SPARE_BYTES, None]
    while True:
        try:
            return action()
        except OSError as error:
            if error.errno not in DISK_FULL or isinstance(error, DiskFullError):
                raise
            roots = cache_folders.in_use()
            root = roots[0] if _file_store(roots[0]).is_writable() else roots[-1]
            if not shares:
                raise DiskFullError(
                    error.errno,
                    f"{os.strerror(error.errno)} while writing to the cache in {target or root}, which has nothing "
                    f"left to evict; free some disk space, or {remedy}",
                ) from error
        share = shares.pop(0)
        with contextlib.suppress(OSError):
            file_locks.sweep(root / "partial")
            if target is None or target.stat().st_dev == root.stat().st_dev:
                with _ledger(_file_store(root)) as ledger:
                    ledger.shrink(0 if share is None else ledger.total - share)


def _make_in(file_store: FileStore, key: str, size: int, write: Write) -> BinaryIO | None:
    limit = capacity()

    def make_room_and_write(file: BinaryIO) -> None:
        with contextlib.suppress(OSError), _ledger(file_store) as ledger:
            promised = file_locks.promised_sizes(file_store.partials)
            ledger.shrink(min(limit - sum(promised.values()), ledger.total + _free_bytes(file_store, promised)))
        write(file)

    def keep(partial: Path, descriptor: int) -> None:
        with _ledger(file_store) as ledger:
            ledger.shrink(limit - os.fstat(descriptor).st_size, also_in_use=True)
            ledger.add(key, partial, descriptor)

    if not file_store.is_writable():
        return None
    if os.path.lexists(file_store.files / key):
        try:
            with _ledger(file_store) as ledger:
                ledger.remove(key)
        except OSError as error:
            if isinstance(error, PermissionError):  # another user's, in a folder like /tmp
                return None
    return file_store.make(size, make_room_and_write, keep)


def _free_bytes(file_store: FileStore, promised: dict[str, int]) -> int:
    """Once the partial files are complete. Evicting now spares a long download that would fail at its end."""
    disk = os.statvfs(file_store.files)
    if not disk.f_blocks:  # it does not tell
        return 0
    if (free := disk.f_bavail * disk.f_frsize - sum(promised.values())) < 0:
        for name, size in promised.items():
            with contextlib.suppress(OSError):
                free += min(size, (file_store.partials / name).stat().st_size)
    return free


@contextlib.contextmanager
def _ledger(file_store: FileStore) -> Iterator[Ledger]:
    evicted: list[Path] = []
    try:
        with locked("ledger"), _ledger_file(file_store.files.parent) as file:
            yield (ledger := Ledger(file_store, file, evicted))
            ledger.save()
    finally:
        for path in evicted:
            with contextlib.suppress(OSError):
                path.unlink()
    if ledger.counted:
        file_locks.sweep(file_store.partials)
        file_locks.sweep(file_store.files.parent / "locks")


def _ledger_file(root: Path) -> BinaryIO:
    """A user who cannot write the shared one keeps another, since a ledger notices what others change."""
    for name in "ledger", f"ledger-{os.geteuid()}":
        with contextlib.suppress(OSError):
            return open(os.open(root / name, os.O_RDWR | os.O_CREAT, 0o666), "rb")
    return open(os.devnull, "rb")  # so the files are counted


def _file_store(root: Path) -> FileStore:
    return FileStore(root / "shards", root / "checksums", root / "partial")
