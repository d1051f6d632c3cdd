"""The host memory of one cache(). Nothing in it is ever moved or overwritten, so readers need no lock."""

import contextlib
import itertools
import mmap
import os
import threading
import weakref
from collections import defaultdict
from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.core import cgroups
from gpuloader.core.byte_buffer import ALIGNMENT
from gpuloader.core.columns import Positions
from gpuloader.core.once import Once
from gpuloader.core.ranks import local_ranks

Table = dict[int, Any]

_SHARE_OF_MEMORY = 4
_ENTRY_BYTES = 256  # about what Python needs to list one
_SLACK = 4096  # kernels read whole vectors, also past an image's end

_lock = threading.Lock()
_by_default: "weakref.WeakSet[CacheMemory]" = weakref.WeakSet()  # those that share the default capacity


def _renew_lock() -> None:
    global _lock
    _lock = threading.Lock()


os.register_at_fork(after_in_child=_renew_lock)  # a thread that held it does not exist in the child


def default_capacity() -> int:
    return _machine_bytes() // _SHARE_OF_MEMORY // local_ranks()


def _machine_bytes() -> int:
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *cgroups.memory_limits()])


class CacheMemory:
    """A table is a dict by row. A value is a Python object, or a record's bytes that say where in `data` it lies.

    The tables in `files` hold what was only read, which may turn out bad. Those in `results` hold what was made.
    """

    def __init__(self, max_bytes: int | None) -> None:
        self.max_bytes, self.used = max_bytes, 0
        self.capacity = default_capacity() if max_bytes is None else max_bytes
        self.files: dict[Hashable, Table] = defaultdict(dict)
        self.results: dict[Hashable, Table] = defaultdict(dict)
        self.bad_rows: set[int] = set()
        self.data, self._end, self._once = np.empty(0, np.uint8), 0, Once()
        if max_bytes is None:
            with _lock:
                _by_default.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return CacheMemory, (self.max_bytes,)

    def forget(self, row: int) -> None:
        """A bad sample's files are read anew from now on, since they may be mended."""
        self.bad_rows.add(row)
        for table in list(self.files.values()):
            table.pop(row, None)

    def fitting(self, sizes: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Which of these are worth making for the cache."""
        with _lock:
            fits = sizes + _ENTRY_BYTES <= self._room()
        if not fits.all():
            self._warn()
        return fits

    def count(self, size: int) -> bool:
        """Take room for a Python object, if there is any."""
        with _lock:
            if fits := size + _ENTRY_BYTES <= self._room():
                self.used += size + _ENTRY_BYTES
        if not fits:
            self._warn()
        return fits

    def allocate(self, size: int) -> int | None:
        """The start of so many bytes in `data`, if there is room."""
        if not self.count(size):
            return None
        with _lock:
            if not len(self.data):
                self.data = _mapped(min(self.capacity, _machine_bytes()) + _SLACK)
            if (start := self._end) + size + _SLACK <= len(self.data):
                self._end += -(-size // ALIGNMENT) * ALIGNMENT
                return start
            self.capacity = self.used = self.used - size - _ENTRY_BYTES
        self._warn()
        return None

    def _room(self) -> int:
        return self.capacity - (self.used if self.max_bytes is not None else sum(each.used for each in _by_default))

    def _warn(self) -> None:
        self._once.warn(
            "full",
            f"cache() has reached its limit of {self.capacity / 1e6:,.1f} MB, so it keeps what it has, and the other "
            "samples are made anew in each epoch; raise its max_bytes, or resize the images before it",
        )


def records_of(table: Table, rows: Positions, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Zeros for the rows that have none."""
    found = map(table.get, rows.tolist(), itertools.repeat(bytes(dtype.itemsize)))
    return np.frombuffer(bytearray().join(found), dtype)


def _mapped(size: int) -> NDArray[np.uint8]:
    """Pages take room only once they are used. Under a limit on the address space, it is smaller than `size`."""
    while size >= _SLACK:
        with contextlib.suppress(OSError):
            memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
            with contextlib.suppress(OSError, AttributeError):  # faults of small pages cost as much as decoding
                memory.madvise(mmap.MADV_HUGEPAGE)
            return np.frombuffer(memory, np.uint8)
        size //= 4
    return np.empty(0, np.uint8)
