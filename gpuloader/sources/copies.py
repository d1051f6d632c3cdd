"""Local copies for simplecache:: and its kin.

They lie in the folder that fsspec would use. fsspec's own copies can be read while half written, and go stale unseen.
"""

import contextlib
import functools
import os
import tempfile
import time
from collections.abc import Callable
from typing import Any, BinaryIO

from gpuloader.core import cache
from gpuloader.core.digest import digest


def open_copy(caches: str, identity: object, download: Callable[[BinaryIO], None]) -> BinaryIO:
    settings, key = _settings(caches.partition(":")[0]), digest(repr(identity))
    path = os.path.join(settings.storage[-1], key)
    if not _is_fresh(path, settings.expiry):
        with cache.locked(f"copy-{key[:2]}"):
            if not _is_fresh(path, settings.expiry):
                os.makedirs(settings.storage[-1], exist_ok=True)
                with tempfile.TemporaryDirectory(dir=settings.storage[-1]) as folder:
                    with open(partial := os.path.join(folder, key), "wb") as file:
                        download(file)
                    os.replace(partial, path)
    return open(path, "rb")


def _is_fresh(path: str, seconds: float) -> bool:
    with contextlib.suppress(FileNotFoundError):
        age = time.time() - os.path.getmtime(path)
        return not seconds or age < seconds
    return False


@functools.cache
def _settings(protocol: str) -> Any:
    """Kept, since a temporary folder goes with its file system."""
    import fsspec

    return fsspec.filesystem("blockcache" if protocol == "cached" else protocol, target_protocol="memory")
