"""Files that exist only while a process works on them: locks, and files that are being written.

Each is held by a flock, so one that nobody holds was left by a killed process.
"""

import contextlib
import fcntl
import os
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from gpuloader.core import waiting

ATTEMPTS = 8  # of what fails only if its folder is deleted at that moment
_FIRST_PAUSE, _LONGEST_PAUSE = 0.0005, 0.02
_ABANDONED_SECONDS = 24 * 3600

_held: set[int] = set()
_no_fork = threading.RLock()  # while a descriptor is open, but not in `_held`
_swept: set[Path] = set()


def _let_go() -> None:
    """A child shares its parent's flocks and offsets. The numbers stay taken, since code may yet close them."""
    _no_fork.release()
    if _held:
        nothing = os.open(os.devnull, os.O_RDWR)
        while _held:
            os.dup2(nothing, _held.pop(), inheritable=False)
        os.close(nothing)


os.register_at_fork(before=_no_fork.acquire, after_in_parent=_no_fork.release, after_in_child=_let_go)


@contextlib.contextmanager
def locked(folder: Callable[[], Path], name: str) -> Iterator[None]:
    """Among threads and processes. It only saves double work, so where no lock can be had, it does without."""
    pause, failures = _FIRST_PAUSE, 0
    with contextlib.ExitStack() as stack:
        while failures < ATTEMPTS:
            try:
                _sweep_once((path := folder() / name).parent)
                stack.enter_context(_holding(path, os.O_CREAT, fcntl.LOCK_EX))
                break
            except BlockingIOError:
                waiting.check()
                time.sleep(pause)
                pause, failures = min(2 * pause, _LONGEST_PAUSE), 0
            except OSError:
                failures += 1
        yield


@contextlib.contextmanager
def partial_file(folder: Path, size: int) -> Iterator[tuple[Path, int]]:
    """A new file and its descriptor. It is removed in the end, unless it was moved."""
    _sweep_once(folder)
    path = partial_path(folder, size)
    with _holding(path, os.O_CREAT | os.O_EXCL, fcntl.LOCK_SH) as descriptor:
        yield path, descriptor


def partial_path(folder: Path, size: int) -> Path:
    return folder / f"{size}.{secrets.token_hex(8)}"


def promised_sizes(folder: Path) -> dict[str, int]:
    """What the partial files will grow to."""
    return {name: int(size) for name in os.listdir(folder) if (size := name.partition(".")[0]).isdecimal()}


def mark_in_use(descriptor: int) -> None:
    """Until it is closed."""
    with contextlib.suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)


def is_in_use(path: Path) -> bool:
    try:
        with _opened(path, 0) as descriptor:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def sweep(folder: Path) -> None:
    """Remove what killed processes have left."""
    with contextlib.suppress(OSError):
        for path in folder.iterdir():
            with contextlib.suppress(OSError):
                _remove_if_abandoned(path)


def _sweep_once(folder: Path) -> None:
    if folder not in _swept:
        _swept.add(folder)
        sweep(folder)


def _remove_if_abandoned(path: Path) -> None:
    try:
        with _opened(path, 0) as descriptor:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if _is_at(path, descriptor):
                path.unlink()
    except BlockingIOError:
        pass
    except OSError:  # it is another user's, or the file system has no locks, so only its age can tell
        if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
            path.unlink()


@contextlib.contextmanager
def _holding(path: Path, flags: int, operation: int) -> Iterator[int]:
    """Raises BlockingIOError if another holds it, or has just removed it."""
    with _opened(path, flags) as descriptor:
        try:
            fcntl.flock(descriptor, operation | fcntl.LOCK_NB)
        except BlockingIOError:
            raise
        except OSError:  # a file system without locks
            pass
        if not _is_at(path, descriptor):
            raise BlockingIOError
        try:
            yield descriptor
        finally:
            with contextlib.suppress(OSError):
                if _is_at(path, descriptor):  # not in a forked child, and not another's file in a new folder
                    path.unlink()


@contextlib.contextmanager
def _opened(path: Path, flags: int) -> Iterator[int]:
    with _no_fork:
        try:
            descriptor = os.open(path, os.O_RDWR | flags, 0o666)
        except PermissionError:  # another user's can still be locked, except on NFS
            if flags & os.O_EXCL:
                raise
            descriptor = os.open(path, os.O_RDONLY)
        _held.add(descriptor)
    try:
        yield descriptor
    finally:
        with _no_fork:
            _held.discard(descriptor)
            os.close(descriptor)


def _is_at(path: Path, descriptor: int) -> bool:
    with contextlib.suppress(FileNotFoundError):
        return os.path.samestat(os.stat(path), os.fstat(descriptor))
    return False
