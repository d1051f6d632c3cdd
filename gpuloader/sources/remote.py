"""Bytes at a local path or a URL. URLs go through fsspec, with bounded retries."""

import contextlib
import functools
import io
import os
import threading
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError
from typing import Any, BinaryIO, TypeVar

from gpuloader.core import cache, waiting
from gpuloader.core.digest import digest
from gpuloader.sources import clients, hub
from gpuloader.sources.at_once import at_once
from gpuloader.sources.attempts import Attempts
from gpuloader.sources.copies import open_copy
from gpuloader.sources.machine_errors import raise_if_shortage
from gpuloader.sources.store_errors import (
    NOT_THE_STORE,
    DamagedMemberError,
    NoRangesError,
    StoreError,
    may_pass,
    refusal,
    told,
)
from gpuloader.sources.stored import RangeFile, Stored
from gpuloader.sources.urls import absolute, is_local, is_url, join, parent, refuse_command, relative, split

__all__ = ["StoreError", "Stored", "absolute", "at_once", "is_url", "join", "parent", "refuse_command", "relative"]

Result = TypeVar("Result")

FIRST_PAUSE = 0.25
_STREAM_BYTES, _SEEKING_BYTES = 1 << 23, 1 << 17


def ask(url: str, request: Callable[[Any], Result], attempts: Attempts | None = None) -> Result:
    """Make a request of the file system of the URL's path. Only failures of the network or server are tried again."""
    chain, attempts = split(url), attempts or Attempts(url, FIRST_PAUSE)
    if chain.container:
        system, turn = _archive_system(chain.protocol, _container(chain.container), os.getpid())
    else:
        system = _file_system(chain.protocol, clients.timeout(), os.getpid())
    if chain.protocol == "hf":
        request = functools.partial(hub.impatiently, request)
    while True:
        attempts.pause()
        try:
            if chain.container:  # whose own reads are watched
                with waiting.holding(turn):
                    return request(system)
            return request(system) if is_local(url) else attempts.watch(lambda: request(system))
        except Exception as error:
            # fsspec reports any failed HTTP request as a missing file.
            hidden = chain.link.startswith("http") and isinstance(error, FileNotFoundError)
            failure = (error.__cause__ or error) if hidden else error
        if isinstance(failure, NoRangesError):
            raise NoRangesError(str(refusal(url, failure))) from None
        if isinstance(failure, (*NOT_THE_STORE, StoreError, CancelledError)):
            raise failure
        raise_if_shortage(failure, url)
        if not may_pass(failure):
            raise refusal(url, failure) from failure
        attempts.count(failure)


def _ask_listings(url: str, request: Callable[[Any], Result]) -> Result:
    """For a request that uses or clears what the file system remembers of folders."""
    return ask(url, functools.partial(hub.in_turn, request) if split(url).protocol == "hf" else request)


@functools.cache
def _file_system(protocol: str, timeout: float, _process: int) -> Any:
    """One for all threads, where fsspec would connect anew for each."""
    return clients.connect(protocol, timeout)


def _container(location: str) -> Stored:
    if found := (describe if is_local(location) else _remembered)(location):
        return found
    raise IsADirectoryError(f"{location} is a folder, but a chained URL needs an archive there")


@functools.lru_cache(32)
def _archive_system(protocol: str, archive: Stored, _process: int) -> tuple[Any, Any]:
    """With a lock, since its members share one position in the archive."""
    import fsspec

    # A local copy's name does not tell how it is packed.
    options = {"compression": fsspec.utils.infer_compression(split(archive.location).link)} if protocol == "tar" else {}
    try:
        system = fsspec.filesystem(protocol, fo=open_seeking(archive), skip_instance_cache=True, **options)
    except (OSError, ImportError, MemoryError, CancelledError):
        raise
    except Exception as error:  # each kind of archive has its own
        raise StoreError(f"{archive.location} does not open as the chain's {protocol}://: {told(error)}") from error
    return system, threading.Lock()


def describe(location: str) -> Stored | None:
    """None for a folder."""
    if not is_url(location):
        status = os.stat(location)
        version = f"{status.st_mtime_ns} {status.st_ctime_ns}"
        return None if os.path.isdir(location) else Stored(location, status.st_size, version)
    info = _ask_listings(location, lambda system: system.info(split(location).link))
    return None if info["type"] == "directory" else _stored(location, info)


_remembered = functools.lru_cache(1024)(describe)  # or each member would cost a request for its archive


def forget_listings(url: str) -> None:
    """fsspec remembers them for good, which would hide changed files."""
    if not (container := split(url).container):
        return _ask_listings(url, lambda system: system.dircache.clear())  # type: ignore[no-any-return]
    _remembered.cache_clear()
    return forget_listings(container) if is_url(container) else None


def matching(pattern: str) -> list[Stored]:
    """The files that a URL with wildcards stands for."""
    return _listed(pattern, _ask_listings(pattern, lambda system: system.glob(split(pattern).link, detail=True)))


def below(folder: str) -> list[Stored]:
    """The files at any depth under a URL."""
    chain = split(folder)
    options = {"on_error": "raise"} if chain.protocol in ("file", "local") else {}  # else it omits unreadable folders
    return _listed(folder, _ask_listings(folder, lambda system: system.find(chain.link, detail=True, **options)))


def _listed(url: str, found: Mapping[str, Any]) -> list[Stored]:
    chain = split(url)
    links = {name if is_url(name) else f"{chain.protocol}://{name}": info for name, info in found.items()}
    files = [(chain.at(link), info) for link, info in links.items() if info["type"] == "file"]
    # The links on a web page come without sizes.
    known = at_once(lambda file: describe(file[0]) if file[1]["size"] is None else _stored(*file), files)
    return sorted(filter(None, known))


def _stored(url: str, info: Mapping[str, Any]) -> Stored:
    stored, container = Stored.of(url, info), split(url).container
    return stored._replace(version=_container(container).version) if container and not stored.exact else stored


def read_url(url: str, limit: int) -> bytes | None:
    """A whole file, or None if it is larger than the limit."""
    chain = split(url)

    def request(system: Any) -> bytes | None:
        link = chain.link
        if chain.protocol == "tar" and not system.exists(link):  # `tar c .` puts ./ before each name
            link = link.replace("://", "://./", 1)
        # Asked first, since opening a missing member raises KeyError in older versions of fsspec.
        size = system.size(link) if chain.container else None
        with (
            _member_damage(url) if chain.protocol == "zip" else contextlib.nullcontext(),
            system.open(link, "rb", cache_type="none") as file,
        ):
            size = size if chain.container else file.size
            return None if (size or 0) > limit else bytes(file.read())

    def download(target: BinaryIO) -> None:
        if (data := ask(url, request)) is None:
            raise OverflowError
        target.write(data)

    if chain.container or not chain.caches:
        return ask(url, request)
    with contextlib.suppress(OverflowError), open_copy(chain.caches, chain.link, download) as file:
        return file.read()
    return None


@contextlib.contextmanager
def _member_damage(url: str) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, UnicodeDecodeError) as error:
        raise DamagedMemberError(f"{url} is damaged in the zip: {told(error)}") from error


def read_range(stored: Stored, start: int, length: int) -> bytes:
    if not is_url(stored.location) or is_copied(stored):
        with open_stream(stored) as file:
            file.seek(start)
            return file.read(length)
    return request_range(stored, start, length)


def request_range(stored: Stored, start: int, length: int) -> bytes:
    """For a look at a file whose rest is not needed. Unlike `read_range`, it fetches no whole file from the Hub."""
    if not is_url(stored.location) or split(stored.location).link != stored.location:
        return read_range(stored, start, length)
    length = min(length, stored.size - start)

    def request(system: Any) -> bytes:
        if system.async_impl:  # one request, where opening the file would add another
            return whole_range(system.cat_file(stored.location, start=start, end=start + length), length)
        # Their cat_file reads megabytes ahead.
        with system.open(stored.location, "rb", cache_type="none", size=stored.size) as file:
            file.seek(start)
            return whole_range(file.read(length), length)

    return ask(stored.location, request) if length > 0 else b""


def whole_range(data: bytes, length: int) -> bytes:
    if len(data) != length:
        kind = ConnectionError if len(data) < length else NoRangesError  # only a short answer is worth another try
        raise kind(f"{length} bytes were asked for, but {len(data)} came; the store must serve ranges")
    return bytes(data)


def is_copied(stored: Stored) -> bool:
    """Whether it is read from a local copy.

    A chain's cache asks for that, a packed member has no ranges, and Hugging Face allows too few requests.
    """
    if stored.location.startswith("hf://"):
        return stored.size <= cache.capacity()  # a copy that is not kept would be made for each read
    return is_url(stored.location) and split(stored.location).link != stored.location


def open_stream(stored: Stored, block: int | None = None) -> BinaryIO:
    """For reading from start to end. A dropped connection costs one block."""
    if not is_url(stored.location):
        return open(stored.location, "rb")
    if not is_copied(stored):
        return io.BufferedReader(RangeFile(stored, read_range), block or _STREAM_BYTES)
    chain, write = split(stored.location), functools.partial(_copy, stored)
    if chain.container or not chain.caches:
        (file := cache.open_shard(digest(repr(stored[:3])), stored.size, write)).seek(0)
        return file
    return open_copy(chain.caches, stored[:3], write)


def open_seeking(stored: Stored) -> BinaryIO:
    """For small reads here and there."""
    return open_stream(stored, _SEEKING_BYTES)


def _copy(stored: Stored, target: BinaryIO) -> None:
    from gpuloader.sources.download import download  # which is built on this module

    download(stored._replace(location=stored.location.removeprefix(split(stored.location).caches)), target)
    if stored.location.startswith("hf://"):
        hub.count_copy(stored)
