"""The disposable folder of indexes, unpacked shards and passed checks. All processes of a machine share it."""

import contextlib
import fcntl
import functools
import math
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

SIZE_VARIABLE, _DEFAULT_GB = "GPULOADER_CACHE_GB", "20"


def capacity() -> int:
    """The most bytes of unpacked shards."""
    text = os.environ.get(SIZE_VARIABLE) or _DEFAULT_GB
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return int(float(text) * 1e9)
    raise ValueError(f"{SIZE_VARIABLE} is {text!r}; set it to a number of gigabytes, such as {_DEFAULT_GB}")


def folder(kind: str) -> Path:
    """Where the usual one cannot be written, one that lasts as long as this process."""
    usual = os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "gpuloader")
    path = Path(os.path.expanduser(os.environ.get("GPULOADER_CACHE") or usual), kind)
    with contextlib.suppress(OSError):
        path.mkdir(parents=True, exist_ok=True)
    if not os.access(path, os.W_OK):
        (path := Path(_temporary().name, kind)).mkdir(parents=True, exist_ok=True)
    return path


@functools.cache
def _temporary() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="gpuloader-")


@contextlib.contextmanager
def locked(name: str) -> Iterator[None]:
    """Among threads and processes. It only saves double work, so a file system without locks does without."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            fcntl.flock(stack.enter_context(open(folder("locks") / name, "ab")), fcntl.LOCK_EX)
        yield


def open_shard(key: str, size: int, write: Callable[[BinaryIO], None]) -> BinaryIO:
    """The file of about `size` bytes that `write` makes. It stays readable while open, even if it is evicted."""
    path = folder("shards") / key
    if file := _reopen(path):
        return file
    with locked(f"shard-{key[:2]}"):
        return _reopen(path) or _create(path, size, write)


def _reopen(path: Path) -> BinaryIO | None:
    try:
        with contextlib.suppress(PermissionError):  # another user's
            os.utime(path)
        return path.open("rb", buffering=0)
    except FileNotFoundError:
        return None


def _create(path: Path, size: int, write: Callable[[BinaryIO], None]) -> BinaryIO:
    with contextlib.ExitStack() as on_failure:
        with locked("eviction"):
            _evict(path.parent, capacity() - size)
            descriptor, partial = tempfile.mkstemp(".partial", dir=path.parent)
            on_failure.callback(Path(partial).unlink, missing_ok=True)
            file = on_failure.enter_context(open(descriptor, "r+b"))
            file.truncate(size)  # so that other writers count it
        write(file)
        file.truncate()
        file.flush()
        with contextlib.suppress(FileNotFoundError):  # evicted already
            os.replace(partial, path)
        on_failure.pop_all()
        return file


def _evict(shards: Path, room: int) -> None:
    """Keep the most recently used files that fit."""
    files = []
    for path in shards.iterdir():
        with contextlib.suppress(FileNotFoundError):
            status = path.stat()
            files.append((status.st_mtime_ns, status.st_size, path))
    for _, size, path in sorted(files, reverse=True):
        room -= size
        if room < 0:
            path.unlink(missing_ok=True)
