"""Notices a shard that changes after it was indexed."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.sources import remote, urls
from gpuloader.sources.shards.format import Format
from gpuloader.sources.shards.index import Index, index_shard, probed
from gpuloader.sources.stamps import NO_STAMP
from gpuloader.sources.store_errors import StoreError
from gpuloader.sources.stored import ChangedError, Stored

UNREADABLE = FileNotFoundError, NotADirectoryError, PermissionError  # these make a shard's records bad samples


class Watch:
    """A new version may only mean chmod, a hard link or a copy, so the shard is indexed again and compared."""

    def __init__(self, kind: Format, shards: Sequence[Stored], indexes: Sequence[Index]) -> None:
        self.shards = list(shards)  # as last verified
        self._kind, self._marks = kind, [index.marks for index in indexes]
        self._stamps = np.zeros(len(shards), np.int64)
        self._statuses: dict[int, tuple[int, ...]] = {}

    def review(self, shards: NDArray[np.int64], stamps: NDArray[np.int64]) -> None:
        """After a compiled read. Only a stamp that is new costs any Python."""
        if (new := (stamps != self._stamps[shards]) & (stamps != 0)).any():
            for shard, stamp in dict(zip(shards[new].tolist(), stamps[new].tolist(), strict=True)).items():
                self.verify(shard)
                self._stamps[shard] = 0 if stamp == NO_STAMP else stamp

    def read(self, shard: int, start: int, length: int, doubtful: set[int]) -> bytes:
        """Adds the shard to `doubtful`, unless the bytes are known to be those that were indexed."""
        stored = self.shards[shard]
        with self.blaming_a_change(shard):
            if stored.location.startswith(("s3://", "s3a://")) and stored.exact and 0 < length <= stored.size - start:
                data, version = remote.ask(stored.location, lambda system: _from_s3(system, stored, start, length))
            else:
                data, version = remote.read_range(stored, start, length), None
        if version != stored.version and not remote.is_copied(stored):
            doubtful.add(shard)
        return data

    @contextlib.contextmanager
    def blaming_a_change(self, shard: int) -> Iterator[None]:
        """A store refuses ranges beyond a file's new end."""
        try:
            yield
        except StoreError as error:
            now = None
            with contextlib.suppress(OSError):
                now = _describe(self.shards[shard].location)
            if now and now.size != self.shards[shard].size:
                raise ChangedError.of(now.location) from error
            raise

    def verify(self, shard: int) -> None:
        known = self.shards[shard]
        if known.location.startswith("hf://") and remote.is_copied(known):
            return  # the copy is of this version, and a listing counts against the Hub's limit
        with contextlib.suppress(*UNREADABLE):  # the next read tells
            status = () if remote.is_url(known.location) else _status(known.location)
            if status and status == self._statuses.get(shard):
                return
            now = _describe(known.location)
            if now and now.version and not status and now[:3] == known[:3]:
                return
            if not now or ((now := probed(now)) != known and not self._holds_the_same(shard, now)):
                raise ChangedError.of(known.location)
            self.shards[shard], self._statuses[shard] = now, status

    def _holds_the_same(self, shard: int, now: Stored) -> bool:
        known, marks = self.shards[shard], self._marks[shard]
        if now.size == known.size and now.probe == known.probe and not now.exact:
            return np.array_equal(index_shard(self._kind, now).marks, marks)
        if now.size >= known.size or not urls.is_local(now.location):
            return False
        # What is left of a shard that was cut still reads rightly, and the records that are gone are bad samples.
        index = index_shard(self._kind, now)
        kept = len(index.marks) - 1
        return (
            kept > 0 and not len(index.parts) and not index.good[-1] and np.array_equal(index.marks[:-1], marks[:kept])
        )


def _describe(location: str) -> Stored | None:
    if remote.is_url(location):
        remote.forget_listings(location)
    return remote.describe(location)


def _status(path: str) -> tuple[int, ...]:
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _from_s3(system: Any, stored: Stored, start: int, length: int) -> tuple[bytes, str]:
    """The answer names its version, which spares a second request. cat_file would drop that."""
    from fsspec.asyn import sync

    bucket, key, version = system.split_path(stored.location)
    options = system.req_kw | ({"VersionId": version} if version else {})
    answer = system.call_s3(
        "get_object", Bucket=bucket, Key=key, Range=f"bytes={start}-{start + length - 1}", **options
    )

    async def body() -> Any:
        with contextlib.closing(answer["Body"]) as stream:
            return await stream.read()

    return remote.whole_range(sync(system.loop, body), length), f"ETag={answer.get('ETag')}"
