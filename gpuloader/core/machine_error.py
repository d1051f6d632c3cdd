"""The errors for faults of the machine."""

import contextlib
import errno
from collections.abc import Iterator

DISK_FULL = errno.ENOSPC, errno.EDQUOT
_SHORTAGES = *DISK_FULL, errno.EMFILE, errno.ENFILE, errno.ENOMEM


class MachineError(OSError):
    """It says nothing about the file, so it ends the run."""


class DiskFullError(MachineError):
    """The cache has already given up what it could."""


@contextlib.contextmanager
def unless_shortage() -> Iterator[None]:
    """Suppresses an OSError, unless disk space, descriptors or memory ran out."""
    try:
        yield
    except OSError as error:
        if error.errno in _SHORTAGES:
            raise
