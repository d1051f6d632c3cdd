"""The records of all shards as one table."""

import functools
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from gpuloader.core import cache
from gpuloader.core.columns import Positions
from gpuloader.core.digest import digest
from gpuloader.errors import UnusableImageError
from gpuloader.sources import remote
from gpuloader.sources.fields import Field, Packed, join, number_classes
from gpuloader.sources.reader import CUT_SHORT, Spans
from gpuloader.sources.remote import Stored
from gpuloader.sources.shards.format import Format
from gpuloader.sources.shards.index import Index, cache_key, index_shards
from gpuloader.sources.table import FileTable, pack

# Rows that are unpacked into the cache together, or a shard that is read in place, whose `bytes` are -1.
PART = np.dtype([(name, np.int64) for name in ("shard", "number", "start", "bytes")])


@dataclass(eq=False, kw_only=True)
class ShardTable(FileTable):
    """Its `names` are those of the shards."""

    kind: Format
    shards: Sequence[Stored]
    shard_starts: Positions  # each shard's first row
    parts: NDArray[Any]
    offsets: Positions
    lengths: Positions
    keys: Packed
    bad_rows: Positions
    faults: Packed  # for each of the bad rows

    def __post_init__(self) -> None:
        super().__post_init__()
        self.length, self._part_starts = len(self.offsets), self.parts["start"].copy()
        in_store = any(remote.is_url(shard.location) for shard in self.shards)
        self._in_place = not in_store and bool((self.parts["bytes"] < 0).all())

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
        return Spans(self._shards_of(rows), self.offsets[rows], self.lengths[rows])

    def read(self, row: int) -> bytes:
        return self.fetch(np.array([row]))[0]

    def fetch(self, rows: Positions) -> list[bytes]:
        self._refuse_bad(rows)
        parts, images = np.searchsorted(self._part_starts, rows, "right") - 1, [b""] * len(rows)
        unpacked = self.parts["bytes"][parts] >= 0

        def read_in_place(place: int) -> None:
            row, shard = rows[place], self.shards[self.parts[parts[place]]["shard"]]
            images[place] = remote.read_range(shard, int(self.offsets[row]), int(self.lengths[row]))
            if len(images[place]) < self.lengths[row]:
                raise UnusableImageError(place, CUT_SHORT)

        def read_unpacked(part: int) -> None:
            with self._unpacked(part) as file:
                for place in np.flatnonzero(parts == part).tolist():
                    images[place] = self._image(file, part, int(rows[place]), place)

        remote.at_once(read_in_place, np.flatnonzero(~unpacked).tolist())
        remote.at_once(read_unpacked, np.unique(parts[unpacked]).tolist())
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
        write = functools.partial(self.kind.unpack, self.shards[shard], number, size)
        return cache.open_shard(
            cache_key(self.shards[shard], self.kind.call, self.kind.image, number, size), size, write
        )

    def _image(self, file: BinaryIO, part: int, row: int, place: int) -> bytes:
        try:
            offset, length = self.kind.span(file, row - self._part_starts[part], self.offsets[row], self.lengths[row])
        except UnusableImageError as error:
            raise UnusableImageError(place, error.cause) from None
        if len(image := os.pread(file.fileno(), length, offset)) < length:
            raise UnusableImageError(place, CUT_SHORT)
        return image


def list_shards(description: str, kind: Format, shards: Sequence[Stored]) -> ShardTable:
    indexes = index_shards(kind, shards)
    good, spans = np.concatenate([each.good for each in indexes]), np.concatenate([each.spans for each in indexes])
    if not good.any():
        _refuse_all(description, shards, indexes)
    columns = [join(parts, good) for parts in zip(*(index.columns for index in indexes), strict=True)]
    labels, classes = (None, None) if kind.label is None else _labels(columns.pop(0), good)
    starts = np.cumsum([0, *(len(index.good) for index in indexes[:-1])])
    return ShardTable(
        description,
        *pack("", (shard.location for shard in shards)),
        labels,
        classes or next((tuple(index.classes) for index in indexes if index.classes), None),
        {name: _without_lone_axis(column) for name, column in zip(kind.fields, columns, strict=True)},
        kind=kind,
        shards=shards,
        shard_starts=starts,
        parts=_parts(shards, indexes, starts),
        offsets=spans[:, 0].copy(),
        lengths=spans[:, 1].copy(),
        keys=_joined([index.keys for index in indexes]),
        bad_rows=np.flatnonzero(~good),
        faults=_joined([index.faults for index in indexes]),
    )


def _refuse_all(description: str, shards: Sequence[Stored], indexes: list[Index]) -> None:
    for shard, index in zip(shards, indexes, strict=True):
        if len(index.good):
            raise ValueError(f"{description} has no usable record; {shard.location}, record 0: {index.faults[0]}")
    raise ValueError(f"{description} has no records; pass shards that hold some")


def _joined(parts: list[Packed]) -> Packed:
    return Packed.split(np.concatenate([each.data for each in parts]), np.concatenate([each.lengths for each in parts]))


def _without_lone_axis(column: Field) -> Field:
    """A tf.Example holds even one number as a list."""
    return column[:, 0] if isinstance(column, np.ndarray) and column.shape[1:] == (1,) else column


def _labels(column: Field, good: NDArray[np.bool_]) -> tuple[Positions, tuple[str, ...] | None]:
    if isinstance(column, np.ndarray):
        return column.astype(np.int64), None
    labels = np.zeros(len(good), np.int64)
    names = list(map(str, column[np.flatnonzero(good)]))
    if all(name.isdecimal() and len(name) < 19 for name in names):  # as names, 10 would come before 2
        labels[good] = list(map(int, names))
        return labels, None
    labels[good], classes = number_classes(names)
    return labels, classes


def _parts(shards: Sequence[Stored], indexes: list[Index], starts: Positions) -> NDArray[Any]:
    parts, capacity = [], cache.capacity()
    for shard, (index, start) in enumerate(zip(indexes, starts.tolist(), strict=True)):
        for number, (rows, size) in enumerate(index.parts.tolist() or [(len(index.good), -1)]):
            if size > capacity:
                raise ValueError(
                    f"{shards[shard].location} unpacks {size / 1e9:.3g} GB at once, but the cache holds "
                    f"{capacity / 1e9:.3g} GB; raise {cache.SIZE_VARIABLE}, or write smaller shards or row groups"
                )
            if rows:
                parts.append((shard, number, start, size))
            start += rows
    return np.array(parts, PART)
