"""Bytes at a local path or a URL. URLs go through fsspec, with bounded retries."""

import functools
import io
import os
import re
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, BinaryIO, NamedTuple, TypeVar

from gpuloader.sources.store_errors import NOT_THE_STORE, StoreError, may_pass, refusal, told

Item = TypeVar("Item")
Result = TypeVar("Result")

ATTEMPTS, FIRST_PAUSE = 6, 0.25
_REQUESTS_AT_ONCE = 16
_STREAM_BYTES = 1 << 23
_URL = re.compile(r"([a-z][a-z0-9+.-]+)://")
# Stores have their own words for what changes with a file's content.
_VERSION_KEYS = "ETag", "etag", "blob_id", "generation", "Last-Modified", "LastModified", "mtime", "created"


class Stored(NamedTuple):
    location: str  # an absolute path, or a URL
    size: int
    version: str


def is_url(location: str) -> bool:
    return bool(_URL.match(location))


def absolute(location: str, folder: str) -> str:
    return location if is_url(location) else os.path.join(folder, os.path.expanduser(location))


def at_once(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """For calls that mostly wait, so more run than there are cores. The first failure cancels the rest."""
    if len(items) < 2:
        return list(map(function, items))
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE, "gpuloader-store") as pool:
        return list(pool.map(function, items))


def ask(url: str, request: Callable[[Any], Result]) -> Result:
    """Make a request of the URL's file system. Only failures of the network or the server are tried again."""
    system = _file_system(url.partition("://")[0], os.getpid())
    for attempt in range(ATTEMPTS):
        time.sleep(attempt and FIRST_PAUSE * 2 ** (attempt - 1))
        try:
            return request(system)
        except Exception as error:
            # fsspec reports any failed HTTP request as a missing file.
            hidden = url.startswith("http") and isinstance(error, FileNotFoundError)
            failure = (error.__cause__ or error) if hidden else error
        if isinstance(failure, NOT_THE_STORE):
            raise failure
        if not may_pass(failure):
            raise refusal(url, failure) from failure
    raise StoreError(f"{url} could not be read in {ATTEMPTS} attempts: {told(failure)}") from failure


@functools.cache
def _file_system(protocol: str, _process: int) -> Any:
    """One for all threads, where fsspec would connect anew for each."""
    import fsspec

    return fsspec.filesystem(protocol, skip_instance_cache=True)


def describe(location: str) -> Stored | None:
    """None for a folder."""
    if not is_url(location):
        status = os.stat(location)
        version = f"{status.st_mtime_ns} {status.st_ctime_ns}"
        return None if os.path.isdir(location) else Stored(location, status.st_size, version)
    info = ask(location, lambda system: system.info(location))
    return None if info["type"] == "directory" else _stored(location, info)


def forget_listings(url: str) -> None:
    """fsspec remembers them for good, which would hide changed files."""
    ask(url, lambda system: system.dircache.clear())


def matching(pattern: str) -> list[Stored]:
    """The files that a URL with wildcards stands for."""
    return _listed(pattern, ask(pattern, lambda system: system.glob(pattern, detail=True)))


def below(folder: str) -> list[Stored]:
    """The files at any depth under a URL."""
    return _listed(folder, ask(folder, lambda system: system.find(folder, detail=True)))


def _listed(url: str, found: Mapping[str, Any]) -> list[Stored]:
    prefix = url.partition("://")[0] + "://"
    files = [(name if is_url(name) else prefix + name, info) for name, info in found.items() if info["type"] == "file"]
    # The links on a web page come without sizes.
    known = at_once(lambda file: describe(file[0]) if file[1]["size"] is None else _stored(*file), files)
    return sorted(filter(None, known))


def _stored(url: str, info: Mapping[str, Any]) -> Stored:
    if info["size"] is None:
        raise StoreError(f"{url}: the server does not tell the file's size; download the file and pass its path")
    return Stored(url, info["size"], next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), ""))


def read_url(url: str, limit: int) -> bytes | None:
    """A whole file, or None if it is larger than the limit."""

    def request(system: Any) -> bytes | None:
        with system.open(url, "rb", cache_type="none") as file:
            return None if (file.size or 0) > limit else bytes(file.read())

    return ask(url, request)


def read_range(stored: Stored, start: int, length: int) -> bytes:
    if not is_url(stored.location):
        with open(stored.location, "rb") as file:
            file.seek(start)
            return file.read(length)
    length = min(length, stored.size - start)

    def request(system: Any) -> bytes:
        if system.async_impl:  # one request, where opening the file would add another
            data = system.cat_file(stored.location, start=start, end=start + length)
        else:  # whose cat_file reads megabytes ahead
            with system.open(stored.location, "rb", cache_type="none", size=stored.size) as file:
                file.seek(start)
                data = file.read(length)
        if len(data) != length:
            kind = ConnectionError if len(data) < length else OSError  # only a short answer is worth another try
            raise kind(f"{length} bytes were asked for, but {len(data)} came; the store must serve ranges")
        return bytes(data)

    return ask(stored.location, request) if length > 0 else b""


def open_stream(stored: Stored) -> BinaryIO:
    """For reading from start to end. A dropped connection costs one block."""
    return io.BufferedReader(Ranges(stored), _STREAM_BYTES) if is_url(stored.location) else open(stored.location, "rb")


class Ranges(io.RawIOBase):
    """A file whose every read is one request."""

    def __init__(self, stored: Stored) -> None:
        self._stored, self._position = stored, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._stored.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = read_range(self._stored, self._position, len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
