"""One shard of a stream, open and indexed."""

import os
import weakref
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import numpy as np

from gpuloader.core.columns import Positions
from gpuloader.sources.fields import Packed
from gpuloader.sources.stored import ChangedError


@dataclass(eq=False)
class OpenShard:
    """A place is one of the rows that the count gives the shard. `records` has the record at each."""

    location: str
    records: Positions
    faults: dict[int, str]  # by record
    file: BinaryIO | None = None  # it stays readable if the cache drops it
    in_place: bool = False  # whether that is the shard itself, and no copy
    offsets: Positions = field(default_factory=lambda: np.zeros(1, np.int64))
    lengths: Positions = field(default_factory=lambda: np.zeros(1, np.int64))
    keys: Packed = field(default_factory=lambda: Packed.of([""]))
    columns: dict[str, Any] = field(default_factory=dict)  # with "label"
    cache_key: str = ""  # of its download

    def __post_init__(self) -> None:
        self.bad = np.zeros(len(self.offsets), bool)
        self.bad[list(self.faults)] = True
        self.descriptor = self.file.fileno() if self.file else -1
        if self.file:
            self._status = os.fstat(self.descriptor)
            weakref.finalize(self, self.file.close)

    @classmethod
    def unusable(cls, location: str, count: int, cause: str) -> "OpenShard":
        """It counts as one bad sample."""
        return cls(location, np.zeros(count, np.int64), {0: f"{cause}; that spoils the shard's {count:,} samples"})

    def name(self, record: int) -> str:
        key = self.keys[record]
        return f"{self.location}, record {record}{key and f' ({key})'}" if self.file else self.location

    def copy_is_cut(self) -> bool:
        return bool(self.file and not self.in_place and os.fstat(self.descriptor).st_size < self._status.st_size)

    def require_unchanged(self) -> None:
        if self.in_place:
            now = os.fstat(self.descriptor)
            if (now.st_size, now.st_mtime_ns) != (self._status.st_size, self._status.st_mtime_ns):
                raise ChangedError.of(self.location)
