"""The file that `gpuloader index` writes, and the pieces that hold its progress until then.

Pieces are written once and never changed, since an object store cannot append. They are also all that ranks share.
"""

import contextlib
import json
import os
import tempfile
import uuid
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from gpuloader.core import cache
from gpuloader.core.digest import digest
from gpuloader.sources import remote
from gpuloader.sources.streams.count_formats import OWN_FORMAT, OWN_VERSION, is_own, parsed
from gpuloader.sources.streams.count_names import plain_path
from gpuloader.sources.streams.count_values import as_counts
from gpuloader.sources.streams.index_command import is_read_only
from gpuloader.sources.streams.sidecars import read_if_there


class Entry(NamedTuple):
    samples: int
    stamp: str  # changes with the shard, and with how it was read
    damage: str


class CountsFile:
    def __init__(self, location: str) -> None:
        self.location, self._folder = location, remote.parent(location)
        self._start = plain_path(self._folder).rstrip("/") + "/"
        self._pieces_folder = remote.join(self._folder, f".{location.rpartition('/')[2]}.partial")
        self._pieces: dict[str, Collection[str]] = {}  # the names in each that was read
        self._known: dict[tuple[str, str], Entry] = {}

    def name_of(self, path: str) -> str:
        """Relative where it can be, so that the file moves with its shards."""
        return path.removeprefix(self._start)

    def find(self, name: str, stamp: str) -> Entry | None:
        return self._known.get((name, stamp))

    def open(self) -> None:
        """Refuse a place that cannot be written, and read what is counted already."""
        try:
            if is_read_only(self.location):
                raise OSError("a web address, the Hub or an archive is only read")
            if remote.is_url(self.location):
                _write(probe := self._new_piece(), {})
                _remove([probe])
            else:
                os.makedirs(self._folder, exist_ok=True)
                tempfile.TemporaryFile(dir=self._folder).close()
        except OSError as error:
            raise OSError(
                f"{plain_path(self.location)} cannot be written: {error.strerror or error}; pass --output with a file "
                "that all ranks can write, and then pass that file as counts="
            ) from error
        # In this order, since rank 0 may meanwhile write the file and then remove the pieces.
        self.read_pieces()
        self._learn(self._saved())

    def read_pieces(self) -> bool:
        """Whether any was new."""
        new = [piece for piece in _listed(self._pieces_folder) if piece not in self._pieces]
        for piece, data in zip(new, remote.at_once(read_if_there, new), strict=True):
            with contextlib.suppress(ValueError):  # a store that writes in place may show a part of one
                self._pieces[piece] = self._learn(_entries(data or b""))
        return any(piece in self._pieces for piece in new)

    def add(self, entries: Mapping[str, Entry]) -> None:
        _write(piece := self._new_piece(), entries)
        self._pieces[piece] = self._learn(entries)

    def finish(self, entries: Mapping[str, Entry]) -> None:
        """The counts and pieces of other shards stay, since another run may be counting those."""
        with cache.locked(f"counts-{digest(self.location)[:2]}"):
            _write(self.location, dict(sorted({**self._saved(), **entries}.items())))
        self.read_pieces()
        with contextlib.suppress(OSError):
            _remove([piece for piece, names in self._pieces.items() if all(name in entries for name in names)])
            if not remote.is_url(self.location):
                os.rmdir(self._pieces_folder)

    def _new_piece(self) -> str:
        return remote.join(self._pieces_folder, f"{uuid.uuid4().hex}.json")

    def _learn(self, entries: Mapping[str, Entry]) -> Collection[str]:
        self._known.update(((name, entry.stamp), entry) for name, entry in entries.items())
        return list(entries)

    def _saved(self) -> dict[str, Entry]:
        try:
            return _entries(data) if (data := read_if_there(self.location)) else {}
        except ValueError as error:
            raise ValueError(
                f"{self.location} is left as it is: {error}; delete it, or pass another --output"
            ) from None


def _entries(data: bytes) -> dict[str, Entry]:
    if not is_own(document := parsed(data)):
        raise ValueError("gpuloader index did not write it")
    names, stamps, damage = list(document["counts"]), document["stamps"], document["damage"]
    counts = as_counts(list(document["counts"].values()), lambda at: f"the count of {names[at]}").tolist()
    return {
        name: Entry(count, str(stamps.get(name, "")), str(damage.get(name, "")))
        for name, count in zip(names, counts, strict=True)
    }


def _write(location: str, entries: Mapping[str, Entry]) -> None:
    document = {
        "format": OWN_FORMAT,
        "version": OWN_VERSION,
        "counts": {name: entry.samples for name, entry in entries.items()},
        "damage": {name: entry.damage for name, entry in entries.items() if entry.damage},
        "stamps": {name: entry.stamp for name, entry in entries.items()},
    }
    data = json.dumps(document, indent=1).encode() + b"\n"
    if remote.is_url(location):
        remote.ask(location, lambda system: system.pipe_file(location, data))
        return
    (path := Path(location)).parent.mkdir(exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with partial.open("xb") as file:  # tempfile's would be closed to other users
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _listed(folder: str) -> list[str]:
    with contextlib.suppress(FileNotFoundError):
        if not remote.is_url(folder):
            return [os.path.join(folder, name) for name in os.listdir(folder) if name.endswith(".json")]
        # By its own spelling, so that a piece has one name.
        remote.forget_listings(folder)
        return [remote.join(folder, file.location.rpartition("/")[2]) for file in remote.below(folder)]
    return []


def _remove(locations: list[str]) -> None:
    if locations and remote.is_url(locations[0]):
        with contextlib.suppress(OSError):  # a store may allow writing but not deleting
            remote.ask(locations[0], lambda system: system.rm(locations))
    else:
        for location in locations:
            Path(location).unlink(missing_ok=True)
