"""The errors for faults of the machine."""

import errno

DISK_FULL = errno.ENOSPC, errno.EDQUOT


class MachineError(OSError):
    """It says nothing about the file, so it ends the run."""


class DiskFullError(MachineError):
    """The cache has already given up what it could."""
