"""A table of which only the shards' names and counts are known beforehand."""

import functools
import itertools
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.core import cache
from gpuloader.core.columns import Positions
from gpuloader.core.digest import digest
from gpuloader.core.elements import Item
from gpuloader.core.tree import Spec
from gpuloader.errors import UnusableImageError
from gpuloader.sources import remote
from gpuloader.sources.notes import Notes
from gpuloader.sources.reader import CUT_SHORT, Spans
from gpuloader.sources.streams.opener import Opener
from gpuloader.sources.streams.openings import Openings
from gpuloader.sources.streams.shard import OpenShard
from gpuloader.sources.table import FileTable, pack


class ShardStream(FileTable):
    """`shard_bytes` is the size of its first shard."""

    def __init__(self, description: str, opener: Opener, shard_bytes: int, notes: Notes) -> None:
        self._opener, self.openings, self.shard_bytes = opener, Openings(opener), max(shard_bytes, 1)
        self.bounds = np.concatenate([[0], np.cumsum(opener.counts)])
        schema = opener.schema
        columns: dict[str, Any] = {name: _Column(self, name, spec) for name, spec in schema.specs.items()}
        labels = columns.pop("label") if schema.labelled else None
        super().__init__(description, *pack("", ()), labels, schema.classes, columns, notes)
        self.length = int(self.bounds[-1])
        folders = set(map(remote.parent, opener.locations))
        self.folder = folders.pop() if len(folders) == 1 else None

    def shards_of(self, rows: Any) -> Any:
        return self.bounds.searchsorted(rows, "right") - 1

    def grouped(self, rows: Positions, images: bool = False) -> Iterator[tuple[OpenShard, Positions, Positions]]:
        """Each shard that has some of these rows, their places among them, and its records. It waits for them.

        Only for `images` does it look whether each file is still whole.
        """
        numbers = self.shards_of(rows)
        order, within = np.argsort(numbers, kind="stable"), rows - self.bounds[numbers]
        edges = [0, *(np.flatnonzero(np.diff(numbers[order])) + 1).tolist(), len(rows)] if len(rows) else []
        for start, end in itertools.pairwise(edges):
            places = order[start:end]
            opening = self.openings.of(int(numbers[places[0]]), keep=True)
            shard = opening.shard if opening.shard and not images else opening.result()
            yield shard, places, shard.records[within[places]]

    def streams(self, rows: Positions) -> list[tuple[Any, Positions]]:
        return [(self, rows)]

    def are_repeats(self, rows: Positions) -> NDArray[np.bool_]:
        records = np.empty_like(rows)
        for _, places, own in self.grouped(rows):
            records[places] = own
        return records != rows - self.bounds[self.shards_of(rows)]  # type: ignore[no-any-return]

    def spans(self, rows: Positions) -> Spans:
        files, offsets, lengths = np.empty((3, len(rows)), np.int64)
        groups, bad = list(self.grouped(rows, images=True)), np.zeros(len(rows), bool)
        for shard, places, records in groups:
            files[places], offsets[places] = ~shard.descriptor, shard.offsets[records]
            lengths[places], bad[places] = shard.lengths[records], shard.bad[records]
        if bad.any():
            shard, record = self._record(rows[place := int(bad.argmax())])
            raise UnusableImageError(place, shard.faults[record])

        def review(_files: Positions, _stamps: Positions) -> None:  # it also keeps the files open
            for shard, _, _ in groups:
                shard.require_unchanged()

        return Spans(files, offsets, lengths, self, review)

    def read(self, row: int) -> bytes:
        shard, record = self._record(row)
        if record in shard.faults:
            raise UnusableImageError(0, shard.faults[record])
        image = os.pread(shard.descriptor, shard.lengths[record], shard.offsets[record])
        shard.require_unchanged()
        if len(image) < shard.lengths[record]:
            raise UnusableImageError(0, CUT_SHORT)
        return image

    def item(self, pick: Any, lazy: bool = False) -> Item:
        """Rows that share a record are one sample, also when it is bad."""
        shard, record = self._record(pick)
        row = int(self.bounds[self.shards_of(pick)]) + record
        return Item(functools.partial(self.lazy_element if lazy else self.element, row), row, shard.name(record))

    def name(self, row: int) -> str:
        return f"{self.path(row)}, record {row - self.bounds[self.shards_of(row)]}"

    def path(self, row: int) -> str:
        return self._opener.locations[int(self.shards_of(row))]

    @functools.cached_property
    def fingerprint(self) -> str:
        # Neither the folder nor a signed URL's query counts, so that the shards may move.
        names = (location.partition("?")[0].rpartition("/")[2] for location in self._opener.locations)
        return digest("stream", pack("", names)[1], self.bounds)

    def file_sizes(self) -> list[int | None]:
        return []

    def discard(self, shard: OpenShard) -> None:
        """Once all its samples are delivered. Of a large data set, it would be evicted before the next epoch needs it.

        Dropped now, it frees its memory for the next download, and may never be written to the disk.
        """
        if shard.cache_key and self.shard_bytes * len(self._opener.locations) > 2 * cache.capacity():
            cache.drop_shard(shard.cache_key)

    def warn_of_crowding(self, shards: int) -> None:
        size = shards * self.shard_bytes
        if remote.is_url(self._opener.locations[0]) and size > cache.capacity():
            self._opener.once.warn(
                "crowding",
                f"this rank keeps {shards:,} shards of {self.description} on disk, about {size / 1e9:.3g} GB, which is "
                f"more than {cache.SIZE_VARIABLE}; shuffle with a smaller buffer, or if the epoch began on more ranks, "
                "start a new one",
            )

    def _record(self, row: int) -> tuple[OpenShard, int]:
        shard = self.openings.of(number := int(self.shards_of(row)), keep=True).result()
        return shard, int(shard.records[row - self.bounds[number]])


class _Column:
    """A label or field, whose values lie in the open shards."""

    def __init__(self, stream: ShardStream, name: str, spec: Spec) -> None:
        self._stream, self._name = stream, name
        self.shape, self.dtype, self.ndim = (int(stream.bounds[-1]), *spec.shape), spec.dtype, len(spec.shape) + 1

    def __getitem__(self, rows: Any) -> Any:
        values = np.zeros((np.size(rows), *self.shape[1:]), self.dtype)  # type: ignore[type-var]
        for shard, places, records in self._stream.grouped(np.atleast_1d(rows)):
            if shard.columns:
                values[places] = shard.columns[self._name][records]
        return values if np.ndim(rows) else values[0]
