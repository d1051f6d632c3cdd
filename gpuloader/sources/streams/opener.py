"""Fetches a shard of a stream, indexes it, and holds what it finds against the shard's count."""

import contextlib
import functools
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import BinaryIO

import numpy as np

from gpuloader.core import cache
from gpuloader.core.columns import Positions
from gpuloader.core.once import Once
from gpuloader.errors import printable
from gpuloader.sources import remote
from gpuloader.sources.download import download
from gpuloader.sources.machine_errors import MachineError, explained
from gpuloader.sources.notes import Notes
from gpuloader.sources.shards.index import Index, cache_key
from gpuloader.sources.shards.relabelling import with_classes
from gpuloader.sources.shards.request import Request
from gpuloader.sources.shards.table import ShardTable
from gpuloader.sources.store_errors import StoreError
from gpuloader.sources.stored import Stored
from gpuloader.sources.streams.scanning import scan_whole
from gpuloader.sources.streams.schema import Schema
from gpuloader.sources.streams.shard import OpenShard
from gpuloader.sources.streams.stray_labels import without_stray_labels


@dataclass(frozen=True, eq=False)
class Opener:
    description: str
    request: Request
    locations: Sequence[str]
    counts: Positions
    schema: Schema
    once: Once = field(default_factory=Once)

    def __call__(self, number: int) -> OpenShard:
        location, count = self.locations[number], int(self.counts[number])
        try:
            with explained(location), contextlib.ExitStack() as files:
                if (stored := remote.describe(location)) is None:
                    return OpenShard.unusable(location, count, "it is a folder")
                whole = files.enter_context(_whole(stored))
                index, file = scan_whole(self.request.kind, stored, whole)
                files.enter_context(file)
                shard = self._indexed(stored, index, count, file, file is whole and not remote.is_url(location))
                shard.cache_key = cache_key(stored) if remote.is_url(location) else ""
                return shard
        except (StoreError, MachineError):
            raise
        except OSError as error:
            return OpenShard.unusable(location, count, error.strerror or "the shard does not exist")

    def _indexed(self, stored: Stored, index: Index, count: int, file: BinaryIO, in_place: bool) -> OpenShard:
        location, found = stored.location, len(index.good)
        if not index.good.any():
            return OpenShard.unusable(location, count, index.faults[0] if found else "it has no records")
        sound = bool(index.good[-1])
        try:
            try:
                table = self._table(stored, index)
            except ValueError:
                index = without_stray_labels(index, self.request.label_columns, functools.partial(self._table, stored))
                if not index.good.any():
                    return OpenShard.unusable(location, count, index.faults[0])
                table = self._table(stored, index)
            faults = dict(zip(table.bad_rows.tolist(), table.faults[np.arange(len(table.bad_rows))], strict=True))
            columns = self.schema.fitted(table, index, faults)
        except ValueError as error:
            return OpenShard.unusable(location, count, str(error))
        self._pass_on(location, table.notes)
        # Past damage, nobody can tell which records were there.
        records = np.arange(count) % found if sound else np.minimum(np.arange(count), found - 1)
        if found != count:
            self._report_count(location, found, count, sound)
        own = os.fdopen(os.dup(file.fileno()), "rb", 0)
        return OpenShard(location, records, faults, own, in_place, table.offsets, table.lengths, table.keys, columns)

    def _table(self, stored: Stored, index: Index) -> ShardTable:
        table = self.request.one_shard(self.description, stored, index, Notes())
        return with_classes(table, self.schema.classes) if table.classes else table

    def _pass_on(self, location: str, notes: Notes) -> None:
        """Each kind of warning once, since thousands of shards may have it."""
        exact = [name for name, spec in self.schema.specs.items() if spec.dtype.kind in "biu"]
        # In a stream, those records are bad instead.
        untrue = "bytes in every row", *(f"lack the field {name!r}" for name in exact)
        for message in notes.warnings:
            if not any(each in message for each in untrue):
                text = message.removeprefix(f"{location}: ")
                topic = "".join(filter(str.isalpha, text))[:16]
                self.once.warn(topic, printable(f"{location}: {text} (later shards are not reported for this)"))

    def _report_count(self, location: str, found: int, count: int, sound: bool) -> None:
        if found > count:
            outcome = f"its last {found - count:,} are left out"
        elif sound:
            outcome = f"{count - found:,} repeats of them fill it up"
        else:
            outcome = f"its last is damaged, so {count - found:,} more share the fate of that bad sample"
        advice = "; run gpuloader index, and pass the file that it writes as counts=" if sound else ""
        message = f"{location} has {found:,} samples, but its count is {count:,}. To keep the ranks in step, {outcome}"
        self.once.warn(location, printable(message + advice))


def _whole(stored: Stored) -> BinaryIO:
    if not remote.is_url(stored.location):
        return open(stored.location, "rb", 0, opener=lambda path, flags: os.open(path, flags | os.O_NONBLOCK))
    return cache.open_shard(cache_key(stored), stored.size, functools.partial(download, stored))
