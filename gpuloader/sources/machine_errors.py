"""Tells the faults of the machine from those of a file, which alone make a bad sample."""

import contextlib
import errno
import os
from collections.abc import Iterator

from gpuloader.core.machine_error import DISK_FULL, DiskFullError, MachineError

__all__ = ["MachineError"]

_SHORTAGES = {
    errno.EMFILE: "raise the limit with ulimit -n, close files that the program leaks, or lower prefetch",
    errno.ENFILE: "close other programs, or raise the system's limit on open files (fs.file-max)",
    **dict.fromkeys((errno.ENOMEM, errno.ENOBUFS), "free some memory, or lower the batch size or prefetch"),
    **dict.fromkeys(DISK_FULL, "free some disk space, or set GPULOADER_CACHE to another disk"),
}
_LOST_MOUNT = (
    *(errno.ESTALE, errno.ENOTCONN, errno.ETIMEDOUT, errno.ENODEV, errno.EAGAIN, errno.ESHUTDOWN),
    *(errno.ECONNABORTED, errno.ECONNREFUSED, errno.ECONNRESET),
    *(errno.EHOSTDOWN, errno.EHOSTUNREACH, errno.ENETDOWN, errno.ENETUNREACH),
)
_ADVICE = _SHORTAGES | dict.fromkeys(_LOST_MOUNT, "check the mount and its server")


def raise_if_machine(number: int | None, location: str) -> None:
    if number is not None and number in _ADVICE:
        cause = f"{os.strerror(number)} while reading {location}, which is no fault of that file"
        raise MachineError(number, f"{cause}; {_ADVICE[number]}")


def raise_if_shortage(error: BaseException | None, location: str) -> None:
    """A store's client wraps it in an error that looks like the network's."""
    seen = []
    while error is not None and error not in seen:
        seen.append(error)
        if isinstance(error, DiskFullError):  # it names the folder
            raise error
        if isinstance(error, OSError) and error.errno in _SHORTAGES:
            raise_if_machine(error.errno, location)
        error = error.__cause__ or error.__context__


@contextlib.contextmanager
def explained(location: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if not isinstance(error, MachineError):
            raise_if_machine(error.errno, location)
        raise
