"""Memory that a user's processes on one machine share, and that is freed when the last of them ends.

It is no file in /dev/shm, which is tiny in containers and would outlive a killed job. A link in the cache leads to the
descriptor of the process that joined last.
"""

import contextlib
import fcntl
import mmap
import os
import socket
from pathlib import Path

from gpuloader.core import cache
from gpuloader.core.digest import digest


def shared_memory(name: str, size: int) -> mmap.mmap:
    """Zeros at first, and pages take room only once they are used. Where it cannot be shared, it is this process's."""
    if not hasattr(os, "memfd_create"):
        return mmap.mmap(-1, size)
    name, own = f"gpuloader-{name}-{size}", digest(name, str(size), socket.gethostname(), str(os.geteuid()))
    with cache.locked(own):
        link = cache.folder("memory") / own
        descriptor = _existing(link, name, size) or _new(name, size)  # it stays open, for others to find
        with contextlib.suppress(OSError):
            link.unlink(missing_ok=True)
            link.symlink_to(f"/proc/{os.getpid()}/fd/{descriptor}")
    return mmap.mmap(descriptor, size)


def _existing(link: Path, name: str, size: int) -> int | None:
    with contextlib.suppress(OSError):
        # The process may be gone, and its number another's.
        if os.readlink(target := os.readlink(link)) == f"/memfd:{name} (deleted)":
            status = os.fstat(descriptor := os.open(target, os.O_RDWR))
            if (status.st_uid, status.st_size, status.st_nlink) == (os.geteuid(), size, 0):
                return descriptor
            os.close(descriptor)
    return None


def _new(name: str, size: int) -> int:
    descriptor = os.memfd_create(name, os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
    os.ftruncate(descriptor, size)
    fcntl.fcntl(descriptor, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)  # or a read could end in SIGBUS
    return descriptor
