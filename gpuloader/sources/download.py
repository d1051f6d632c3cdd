"""Whole files from a store."""

import contextlib
import threading
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

from gpuloader.core import waiting
from gpuloader.sources import bodies, remote
from gpuloader.sources.attempts import Attempts
from gpuloader.sources.machine_errors import MachineError, raise_if_machine
from gpuloader.sources.store_errors import StoreError, status_of
from gpuloader.sources.stored import ChangedError, Stored
from gpuloader.sources.urls import is_local, is_url, split

_LOCAL_BYTES, _BLOCK_BYTES = 1 << 20, 1 << 23


def download(stored: Stored, target: BinaryIO) -> None:
    """Write exactly the bytes of this version of the file to `target`, or raise. Nothing writes to it afterwards.

    `target` is seekable and at position 0. It may have been sized beforehand, and is left at its end.
    """
    transfer = _Transfer(stored, target)
    try:
        transfer.run()
    except _TargetError as error:
        fault = error.args[0]
    else:
        return
    finally:
        transfer.close()
    raise_if_machine(fault.errno, stored.location)
    raise MachineError(
        fault.errno, f"{fault.strerror or fault} while writing the copy of {stored.location}; check the cache's disk"
    ) from fault


class _TargetError(StoreError):
    """Carries a failed write past the retries, since a lost mount looks like the network's fault."""


class _Transfer:
    def __init__(self, stored: Stored, target: BinaryIO) -> None:
        self._stored, self._target = stored, target
        self._attempts = Attempts(stored.location, remote.FIRST_PAUSE)
        self._position = self._furthest = 0
        self._key, _, value = stored.version.partition("=")
        self._version = {self._key: bodies.bare(value)} if value else {}  # and what the answers add to it
        self._doubtful = False  # whether any bytes came without proof of their version
        self._can_go_on = False
        self._writing = threading.Lock()

    def run(self) -> None:
        stored = self._stored
        if not is_url(stored.location) or split(stored.location).caches:
            self._doubtful = not is_url(stored.location)  # a cache's copy was checked as it was made
            with remote.open_stream(stored) as file:
                self._copy(file, _LOCAL_BYTES)
        else:
            remote.ask(stored.location, self._attempt, self._attempts)
        if self._position != stored.size or (self._doubtful and self._has_changed()):
            raise ChangedError.of(stored.location)
        with self._writes():
            self._target.truncate(stored.size)
            self._target.flush()

    def close(self) -> None:
        """A request that was given up may still be in a write, after which it finds that it was."""
        with self._writing:
            pass

    def begin(self, head: bodies.Head) -> None:
        stored = self._stored
        if any(self._version.get(key, value) != value for key, value in _proof(head.version).items()):
            raise ChangedError.of(stored.location)
        proven = self._key in _proof(head.version)
        if head.size not in (None, stored.size):
            if self._has_changed():
                raise ChangedError.of(stored.location)
            if not proven:  # it could be a proxy's error page
                raise ConnectionError(f"the file has {stored.size} bytes, but an answer had {head.size}")
        if head.start > self._position:
            raise ConnectionError(f"the bytes from {self._position} were asked for, but those from {head.start} came")
        self._version |= head.version
        self._doubtful |= not proven and bool(stored.version)
        self._can_go_on = bool(head.version)  # else nothing would tell that two answers are of one version
        self._seek(head.start)

    def hear(self) -> None:
        self._attempts.hear()

    def take(self, pieces: Iterable[bytes]) -> None:
        for piece in pieces:
            if self._position + len(piece) > self._stored.size:
                raise ChangedError.of(self._stored.location)
            with self._writes():
                rest = memoryview(piece)
                while rest:  # an unbuffered file may take only a part
                    rest = rest[self._target.write(rest) :]
            self._position += len(piece)
        if self._position > self._furthest:
            self._furthest = self._position
            self._attempts.advance()

    def _attempt(self, system: Any) -> None:
        # A failure after the last byte is that of a checksum, so nothing is kept.
        start = self._position if self._can_go_on and self._position < self._stored.size else 0
        try:
            (bodies.getter(system) or self._get_blocks)(system, self._stored, start, self)
        except Exception as error:
            if status_of(error) == 416:  # it now ends before the start
                raise ChangedError.of(self._stored.location) from error
            raise
        if self._position < self._stored.size:
            if not self._can_go_on and self._has_changed():
                raise ChangedError.of(self._stored.location)
            raise ConnectionError(f"only {self._position} of its {self._stored.size} bytes came")

    def _get_blocks(self, system: Any, stored: Stored, start: int, _: bodies.Receiver) -> None:
        """With what every file system has."""
        chain, self._doubtful = split(stored.location), True
        self._can_go_on = bool(stored.version) and not chain.container
        self._seek(start)
        with system.open(chain.link, "rb", cache_type="none") as file:
            if start:
                file.seek(start)
            self._copy(file, _LOCAL_BYTES if is_local(stored.location) else _BLOCK_BYTES)
        self._can_go_on &= self._position == stored.size  # a file that ends early has shrunk

    def _copy(self, file: BinaryIO, block: int) -> None:
        while piece := file.read(block):
            self.take([piece])

    def _has_changed(self) -> bool:
        stored = self._stored
        if is_url(stored.location):
            remote.forget_listings(stored.location)
        now = remote.describe(stored.location)
        return not now or now.size != stored.size or stored.version not in ("", now.version)

    def _seek(self, position: int) -> None:
        with self._writes():
            self._position = position
            self._target.seek(position)

    @contextlib.contextmanager
    def _writes(self) -> Iterator[None]:
        with self._writing:
            waiting.check()
            try:
                yield
            except OSError as error:
                raise _TargetError(error) from None


def _proof(version: dict[str, str]) -> dict[str, str]:
    """The same content may be uploaded again, so a time counts only where there is nothing better."""
    return {key: value for key, value in version.items() if key != "Last-Modified" or "ETag" not in version}
