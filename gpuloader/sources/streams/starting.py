"""Makes a stream from the shards' names, their counts and the first few samples."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gpuloader.sources import remote
from gpuloader.sources.machine_errors import explained
from gpuloader.sources.notes import Notes
from gpuloader.sources.shards.format import MissingFieldError
from gpuloader.sources.shards.request import Request
from gpuloader.sources.streams.count_names import plain_path
from gpuloader.sources.streams.counts import shard_counts
from gpuloader.sources.streams.opener import Opener
from gpuloader.sources.streams.scanning import scan_start
from gpuloader.sources.streams.schema import Schema
from gpuloader.sources.streams.source import ShardStream

_TRIED_SHARDS = 8


def stream_shards(
    description: str, request: Request, locations: Sequence[str], given: Any, types: Mapping[str, type], notes: Notes
) -> ShardStream:
    """`given` is the caller's `counts=`, and `types` are those that the caller gave to fields."""
    counts, faults = shard_counts(request.kind, locations, given, notes), []
    if len(empty := np.flatnonzero(counts == 0)):
        notes.warn(
            f"{len(empty):,} of its shards, such as {plain_path(locations[empty[0]])}, have a count of 0 and are never "
            "read; if they hold samples, correct their counts"
        )
    for number in np.flatnonzero(counts)[:_TRIED_SHARDS].tolist():  # a bad shard is left for the run to report
        try:
            with explained(location := locations[number]):
                stored = remote.describe(location)
                index = stored and scan_start(request.kind, stored)
        except FileNotFoundError:
            stored = index = None
        if not (stored and index):
            faults.append(f"{location} is no file")
        elif index.missing:
            name, found, advice = index.missing
            if name in request.further:
                advice = advice or "pass one of them, or put a shard that has the field first"
            raise MissingFieldError(name, found, location, advice)
        elif not index.good.any():
            faults.append(f"{location}, record 0: {index.faults[0]}" if len(index.good) else f"{location} is empty")
        else:
            table = request.one_shard(description, stored, index, notes)
            named = bool(index.classes or request.declared(stored) or request.options.classes or request.vector)
            opener = Opener(description, request, locations, counts, Schema.of(table, named, types))
            return ShardStream(description, opener, stored.size, notes)
    cause = faults[0] if faults else "the count of every shard is 0"
    raise ValueError(f"{description} has no usable record at its start; {cause}")
