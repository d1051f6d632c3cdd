"""The records of all shards as one table."""

import contextlib
import errno
import functools
import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from gpuloader.core import cache
from gpuloader.core.columns import Positions
from gpuloader.core.digest import digest
from gpuloader.errors import UnusableImageError
from gpuloader.sources import remote, urls
from gpuloader.sources.fields import Packed
from gpuloader.sources.machine_errors import explained
from gpuloader.sources.reader import CUT_SHORT, Spans, read_file
from gpuloader.sources.shards.format import Format
from gpuloader.sources.shards.index import cache_key
from gpuloader.sources.shards.watch import UNREADABLE, Watch
from gpuloader.sources.table import FileTable

# Rows that are unpacked into the cache together, or a shard that is read in place, whose `bytes` are -1.
PART = np.dtype([(name, np.int64) for name in ("shard", "number", "start", "bytes")])


@dataclass(eq=False, kw_only=True)
class ShardTable(FileTable):
    """Its `names` are those of the shards."""

    kind: Format
    watch: Watch
    shard_starts: Positions  # each shard's first row
    parts: NDArray[Any]
    offsets: Positions
    lengths: Positions
    keys: Packed
    bad_rows: Positions
    faults: Packed  # for each of the bad rows

    def __post_init__(self) -> None:
        super().__post_init__()
        self.shards = self.watch.shards
        self.length, self._part_starts = len(self.offsets), self.parts["start"].copy()
        folders = {remote.parent(shard.location) for shard in self.shards}
        self.folder = folders.pop() if len(folders) == 1 else None
        in_store = any(remote.is_url(shard.location) for shard in self.shards)
        self._in_place = not in_store and bool((self.parts["bytes"] < 0).all())

    def is_bad(self, rows: Positions) -> NDArray[np.bool_]:
        return np.isin(rows, self.bad_rows)

    def name(self, row: int) -> str:
        shard, key = int(self._shards_of(row)), self.keys[row]
        return f"{self.shards[shard].location}, record {row - self.shard_starts[shard]}{key and f' ({key})'}"

    def path(self, row: int) -> str:
        return self.shards[int(self._shards_of(row))].location

    @functools.cached_property
    def fingerprint(self) -> str:
        layout = self.shard_starts, self.keys.data, self.lengths, self.parts["bytes"].copy()
        return digest("shards", *layout, *self._label_parts())

    def file_sizes(self) -> list[int | None]:
        return []

    def spans(self, rows: Positions) -> Spans | None:
        if not self._in_place:
            return None
        self._refuse_bad(rows)
        return Spans(self._shards_of(rows), self.offsets[rows], self.lengths[rows], self, self.watch.review)

    def read(self, row: int) -> bytes:
        return self.fetch(np.array([row]))[0]

    def fetch(self, rows: Positions) -> list[bytes]:
        self._refuse_bad(rows)
        with explained(self.path(rows[0])):
            local = [at for at in np.unique(self._shards_of(rows)).tolist() if urls.is_local(self.shards[at].location)]
            for shard in local:  # what is read from a copy would never notice
                self.watch.verify(shard)
            return self._fetch(rows)

    def _fetch(self, rows: Positions) -> list[bytes]:
        parts, images = np.searchsorted(self._part_starts, rows, "right") - 1, [b""] * len(rows)
        shards, unpacked = self.parts["shard"][parts].tolist(), self.parts["bytes"][parts] >= 0
        doubtful: set[int] = set()
        paths: dict[int, str] = {}

        def read_in_place(place: int) -> None:
            offset, length = int(self.offsets[rows[place]]), int(self.lengths[rows[place]])
            with _bad_if_unreadable(place):
                images[place] = self.watch.read(shards[place], offset, length, doubtful)

        def read_unpacked(part: int) -> None:
            places = np.flatnonzero(parts == part).tolist()
            with _bad_if_unreadable(places[0]):
                with self._unpacked(part) as file, contextlib.suppress(UnusableImageError, struct.error):
                    return read_from(file, part, places)
                with self._unpacked(part) as file:  # if the cache's file was cut while open, this makes it anew
                    return read_from(file, part, places)

        def read_from(file: BinaryIO, part: int, places: list[int]) -> None:
            for place in places:
                if isinstance(image := self._image(file, part, int(rows[place]), place), str):
                    paths[place] = remote.absolute(image, remote.parent(self.shards[shards[place]].location))
                else:
                    images[place] = image

        def read_path(place: int) -> None:
            try:
                images[place] = read_file(paths[place])
            except UnusableImageError as error:
                raise UnusableImageError(place, f"its image {paths[place]}: {error.cause}") from None

        remote.at_once(read_in_place, in_place := np.flatnonzero(~unpacked).tolist())
        remote.at_once(self.watch.verify, list(doubtful))
        for place in in_place:
            if len(images[place]) < self.lengths[rows[place]]:
                raise UnusableImageError(place, CUT_SHORT)
        remote.at_once(read_unpacked, np.unique(parts[unpacked]).tolist())
        remote.at_once(read_path, sorted(paths))
        return images

    def _shards_of(self, rows: Any) -> Any:
        return self.shard_starts.searchsorted(rows, "right") - 1

    def _refuse_bad(self, rows: Positions) -> None:
        if len(self.bad_rows):
            nearest = np.minimum(self.bad_rows.searchsorted(rows), len(self.bad_rows) - 1)
            if len(places := np.flatnonzero(self.bad_rows[nearest] == rows)):
                raise UnusableImageError(int(places[0]), self.faults[nearest[places[0]]])

    def _unpacked(self, part: int) -> BinaryIO:
        shard, number, _, size = self.parts[part].item()

        def write(target: BinaryIO) -> None:
            with self.watch.blaming_a_change(shard):
                self.kind.unpack(self.shards[shard], number, size, target)
            self.watch.verify(shard)  # before the cache takes it for the indexed shard's

        key = cache_key(self.shards[shard], self.kind.call, self.kind.image, number, size)
        return cache.open_shard(key, size, write)

    def _image(self, file: BinaryIO, part: int, row: int, place: int) -> bytes | str:
        try:
            span = self.kind.span(file, row - self._part_starts[part], self.offsets[row], self.lengths[row])
        except UnusableImageError as error:
            raise UnusableImageError(place, error.cause) from None
        if isinstance(span, str):
            return span
        if len(image := os.pread(file.fileno(), span[1], span[0])) < span[1]:
            raise UnusableImageError(place, CUT_SHORT)
        return image


@contextlib.contextmanager
def _bad_if_unreadable(place: int) -> Iterator[None]:
    """The cache raises none of these for its own files, so it is the shard."""
    try:
        yield
    except UNREADABLE as error:
        raise UnusableImageError(place, os.strerror(error.errno or errno.ENOENT)) from None
