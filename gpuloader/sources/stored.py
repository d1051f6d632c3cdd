"""A file as it was when it was found."""

import io
import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from gpuloader.sources.store_errors import StoreError

# Stores have their own words for what changes with a file's content.
_EXACT_KEYS = "ETag", "etag", "blob_id", "generation", "CRC"
_TIME_KEYS = "Last-Modified", "LastModified", "last_modified", "mtime", "created"


class Stored(NamedTuple):
    location: str  # an absolute path, or a URL
    size: int
    version: str
    probe: str = ""  # a digest of its two ends, where the version is only a time

    @property
    def exact(self) -> bool:
        """Whether other content must have another version."""
        return self.version.partition("=")[0] in _EXACT_KEYS

    @classmethod
    def of(cls, url: str, info: Mapping[str, Any]) -> "Stored":
        if info["size"] is None:
            raise StoreError(f"{url}: the server does not tell the file's size; download the file and pass its path")
        keys = [key for key in _EXACT_KEYS if info.get(key)][:1] or [key for key in _TIME_KEYS if info.get(key)]
        return cls(url, info["size"], " ".join(f"{key}={info[key]}" for key in keys))


class ChangedError(StoreError):
    """No sample is to blame, and none of that file can be trusted."""

    @classmethod
    def of(cls, location: str) -> "ChangedError":
        return cls(
            f"{location} has changed or was replaced since it was indexed, so its images and labels may no longer "
            "match; build the pipeline again, which indexes it anew"
        )


class RangeFile(io.RawIOBase):
    """A file whose every read is one call of `read`."""

    def __init__(self, stored: Stored, read: Callable[[Stored, int, int], bytes]) -> None:
        self.name, self._stored, self._read, self._position = stored.location, stored, read, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self._stored.size)[whence], 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._read(self._stored, self._position, len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
