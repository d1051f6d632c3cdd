"""Local copies for simplecache:: and its kin.

They lie in the folder that fsspec would use. fsspec's own copies can be read while half written, and go stale unseen.
"""

import functools
import io
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

from gpuloader.core import cache
from gpuloader.core.digest import digest
from gpuloader.core.file_store import FileStore

_REMEDY = "set fsspec's cache_storage to a folder on another disk"


def open_copy(caches: str, identity: object, download: Callable[[BinaryIO], None]) -> BinaryIO:
    settings, key = _settings(caches.partition(":")[0]), digest(repr(identity))
    folder = Path(settings.storage[-1])
    store = FileStore(folder, folder / ".gpuloader" / "checksums", folder / ".gpuloader" / "partial")

    def make() -> BinaryIO | None:
        return store.make(0, download, functools.partial(store.put, key)) if store.is_writable() else None

    if not (file := _fresh(store, key, settings.expiry)):
        with cache.locked(f"copy-{key}"):
            file = _fresh(store, key, settings.expiry) or cache.with_room(make, 0, folder, _REMEDY)
    if not file:  # the folder cannot be written
        period = time.time() // settings.expiry if settings.expiry else 0
        file = cache.open_shard(digest("copy", key, str(period)), 0, download)
    return io.BufferedReader(file)  # type: ignore[type-var]


def _fresh(store: FileStore, key: str, seconds: float) -> BinaryIO | None:
    if (file := store.find(key)) and seconds and time.time() - os.fstat(file.fileno()).st_mtime >= seconds:
        file.close()
        return None
    return file


@functools.cache
def _settings(protocol: str) -> Any:
    """Kept, since a temporary folder goes with its file system."""
    import fsspec

    return fsspec.filesystem("blockcache" if protocol == "cached" else protocol, target_protocol="memory")
