"""How many samples each shard of a stream holds."""

import os
from collections.abc import Iterable, Mapping, Sequence, Set
from pathlib import Path
from typing import Any

import numpy as np

from gpuloader.core.columns import Positions
from gpuloader.sources import remote
from gpuloader.sources.machine_errors import explained
from gpuloader.sources.notes import Notes
from gpuloader.sources.reader import MAX_FILE_BYTES
from gpuloader.sources.shards.format import Format
from gpuloader.sources.streams.count_formats import any_counts, listed_counts
from gpuloader.sources.streams.count_names import UNKNOWN, Named, counts_by_name, plain_path, plain_paths
from gpuloader.sources.streams.count_values import as_counts
from gpuloader.sources.streams.index_command import index_advice
from gpuloader.sources.streams.shipped_counts import shipped_counts

_FORMS = "pass one number for all shards, a list, a dict by name, or the path of a file"


def shard_counts(kind: Format, locations: Sequence[str], given: Any, notes: Notes) -> Positions:
    """`given` is the caller's `counts=`."""
    if given is None:
        return shipped_counts(kind, locations, notes)
    if isinstance(given, str | bytes | os.PathLike):
        location = remote.absolute(os.fsdecode(given), os.getcwd())
        source = plain_path(location)
        found, folder = _read(kind, locations, location), source.rpartition("/")[0]
        notes.understood.append(f"counts: from {source}")
    else:
        found, folder, source = _in_memory(given, len(locations)), os.getcwd(), "counts"
    if isinstance(found, Named):
        return _by_name(kind, locations, found, folder, source)
    if len(found) != len(locations):
        raise ValueError(
            f"{source} lists {len(found):,} numbers for {len(locations):,} shards; give one for each shard, in their "
            "order, or give them by name"
        )
    return as_counts(found, lambda at: f"in {source}, the count of {plain_path(locations[at])}")


def _in_memory(given: Any, shards: int) -> Named | list[Any]:
    if hasattr(given, "columns") or isinstance(given, Set):  # a table, or numbers without an order
        raise TypeError(f"counts is a {type(given).__name__}; {_FORMS}")
    named_series = hasattr(given, "iloc") and any(isinstance(key, str) for key in given.index)
    if isinstance(given, Mapping) or named_series:
        try:
            return Named([os.fsdecode(name) for name, _ in given.items()], [count for _, count in given.items()])
        except TypeError:
            odd = next(key for key, _ in given.items() if not isinstance(key, str | bytes | os.PathLike))
            raise TypeError(f"counts has the key {odd!r:.60}; use the shards' names, or pass a list") from None
    given = given.tolist() if hasattr(given, "tolist") else given
    if isinstance(given, Iterable):
        return listed_counts(list(given))
    if not isinstance(given, int | float):
        raise TypeError(f"counts is {given!r:.80}; {_FORMS}")
    return [int(as_counts([given], lambda _: "counts")[0])] * shards


def _read(kind: Format, locations: Sequence[str], location: str) -> Named | list[Any]:
    path, known = plain_path(location), set[str]()

    def likeness(cell: str) -> int:
        if not known:  # most JSON does without
            known.update(plain_path(each).rpartition("/")[2] for each in locations)
        name = plain_path(cell).rpartition("/")[2]
        return 2 if name in known else int(bool(kind.file_names.search(name)))

    try:
        with explained(location):
            if remote.is_url(location):
                data = remote.read_url(location, MAX_FILE_BYTES)
            else:
                data = Path(location).read_bytes() if os.path.getsize(location) <= MAX_FILE_BYTES else None
    except (FileNotFoundError, IsADirectoryError):
        raise FileNotFoundError(f"counts names {path}, which is no file; {_FORMS}") from None
    try:
        if data is None:
            raise ValueError(f"it is larger than {MAX_FILE_BYTES >> 30} GiB; pass the file of counts, not a shard")
        return any_counts(data, likeness)
    except ValueError as error:
        raise ValueError(f"counts file {path}: {error}") from None


def _by_name(kind: Format, locations: Sequence[str], named: Named, folder: str, source: str) -> Positions:
    paths = plain_paths(locations)
    counts = counts_by_name(named, paths, folder, source)
    if len(lacking := np.flatnonzero(counts == UNKNOWN)):
        name = (path := paths[lacking[0]]).rpartition("/")[2]
        near = [each for each in named.names if plain_path(each).endswith(f"/{name}")] or named.names[:1]
        has = f"it has names such as {near[0]!r:.200}" if near else "it has no names"
        raise ValueError(
            f"{source} has no count for {len(lacking):,} of the {len(paths):,} shards, such as {path}; {has}. Give "
            f"each shard's file name or the end of its path, or {index_advice(kind, locations)}"
        )
    return counts
