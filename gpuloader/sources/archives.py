"""A zip or tar of ordinary files, read without unpacking it to its members' paths."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from gpuloader.core.columns import Positions
from gpuloader.errors import UnusableImageError
from gpuloader.sources import remote, urls
from gpuloader.sources.base import spread
from gpuloader.sources.fields import Field, Labels
from gpuloader.sources.notes import Notes
from gpuloader.sources.reader import Spans
from gpuloader.sources.shards import zips
from gpuloader.sources.shards.assembly import assemble
from gpuloader.sources.shards.format import Record, StreamFormat
from gpuloader.sources.shards.index import index_shards
from gpuloader.sources.shards.table import ShardTable
from gpuloader.sources.shards.tar import Tar
from gpuloader.sources.shards.tar_members import CUT, members
from gpuloader.sources.table import _MEASURED_FILES, FileTable, pack

_UNSUPPORTED = re.compile(r"\.(7z|rar|tar\.(bz2|xz|zst|lz4)|tbz2?|txz)$", re.IGNORECASE)
_REDUNDANT = re.compile(r"(?<![^/])\.?/")  # a leading slash, a doubled one, or a step "./"


class _TarFiles(StreamFormat):
    """Each file is a record. Damage that may have cost files has no key."""

    call, noun, file_names = "tar", "member", Tar.file_names

    def records(self, file: BinaryIO, notes: Notes) -> Iterator[Record]:
        for each in members(file, lambda _: False, notes):
            if each.fault == CUT:
                yield Record(fault=f"it is cut short within {each.path}, and any files after that are lost")
            else:
                yield Record(each.offset, each.length, key=each.path, fault=each.fault)


class Archive:
    def __init__(self, location: str, records: ShardTable, names: list[str]) -> None:
        self.location, self._records = location, records
        self.names = names  # in the archive's order; a link is among them, and is a bad sample
        self._rows = {name: row for row, name in enumerate(names)}

    def read(self, name: str) -> bytes:
        if name not in self._rows:
            raise FileNotFoundError(f"{self.location} has no member {name!r}")
        try:
            return _fetch(self._records, np.array([self._rows[name]]))[0]
        except UnusableImageError as error:
            raise ValueError(f"{self.location}/{name}: {error.cause}") from None

    def table(
        self,
        description: str,
        names: Sequence[str],
        labels: Labels | None,
        classes: tuple[str, ...] | None,
        fields: Mapping[str, Field],
        notes: Notes,
        folder: str = "",
    ) -> FileTable:
        """`names` count from `folder`, which is empty or ends with a slash."""
        rows = np.fromiter((self._rows[folder + name] for name in names), np.int64)
        for reason, left in self._records.notes.left_out.items():
            notes.left_out.setdefault(reason, []).extend(left)
        packed = pack(f"{self.location}/{folder}", names)
        table = ArchiveTable(description, *packed, labels, classes, fields, notes, records=self._records, rows=rows)
        table.folder = f"{'zip' if self._records.fields else 'tar'}://{folder}::{self.location}"
        return table


@dataclass(eq=False, kw_only=True)
class ArchiveTable(FileTable):
    records: ShardTable
    rows: Positions  # among the records

    def read(self, row: int) -> bytes:
        return self.fetch(np.array([row]))[0]

    def fetch(self, rows: Positions) -> list[bytes]:
        return _fetch(self.records, self.rows[rows])

    def spans(self, rows: Positions) -> Spans | None:
        return None if self.records.fields else self.records.spans(self.rows[rows])

    def file_sizes(self) -> list[int | None]:
        sizes, rows = self.records.fields.get("size", self.records.lengths), spread(self.length, _MEASURED_FILES)
        return [size or None for size in sizes[self.rows[rows]].tolist()]


def _fetch(records: ShardTable, rows: Positions) -> list[bytes]:
    spans = records.fetch(rows)

    def unzip(place: int) -> bytes:
        try:
            return zips.unpacked(spans[place], *(int(records.fields[name][rows[place]]) for name in zips.FIELDS))
        except ValueError as error:
            raise UnusableImageError(place, str(error)) from None

    return remote.at_once(unzip, range(len(rows))) if records.fields else spans


def is_archive(location: str) -> bool:
    """By its name. Kinds that `open_archive` refuses count too."""
    return any(names.search(_path(location)) for names in (zips.Zip.file_names, Tar.file_names, _UNSUPPORTED))


def archive_above(location: str) -> str | None:
    """The archive that it is, or that it lies in, as "data.zip/train" does."""
    if "::" in location:
        return location if is_archive(location) and not location.startswith(("zip:", "tar:")) else None
    parts = location.rstrip("/").split("/")
    for end in range(len(parts), 3 if remote.is_url(location) else 0, -1):
        path = "/".join(parts[:end])
        if is_archive(path) and (remote.describe if remote.is_url(path) else os.path.isfile)(path):
            return path
    return None


def _path(location: str) -> str:
    link = urls.split(location).link if remote.is_url(location) else location
    return link.partition("?")[0] if link.startswith(("http://", "https://")) else link


def open_archive(location: str) -> Archive:
    remote.refuse_command(location)
    if remote.is_url(location):
        remote.forget_listings(location := remote.absolute(location, os.getcwd()))
    else:
        location = os.path.abspath(os.path.expanduser(location))
    if ending := _UNSUPPORTED.search(_path(location)):
        raise ValueError(f"{location} is a {ending[0]} archive; unpack it, or pack it as .zip, .tar or .tar.gz")
    if not (stored := remote.describe(location)):
        raise IsADirectoryError(f"{location} is a folder, not an archive")
    kind = zips.Zip("", None, zips.FIELDS) if zips.Zip.file_names.search(_path(location)) else _TarFiles("", None, ())
    ((_, index),) = indexed = index_shards(kind, [stored])
    names = [_REDUNDANT.sub("", index.keys[row]) for row in range(len(index.good))]
    for at, row in enumerate(np.flatnonzero(~index.good).tolist()):
        if not names[row]:
            raise ValueError(f"{location} cannot be read whole: {index.faults[at]}; fetch it again, or unpack it")
    if not names:
        raise FileNotFoundError(f"{location} holds no files")
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"{location} holds {twice[0]!r} more than once, so it is open which one counts; pack it anew")
    return Archive(location, assemble(location, kind, indexed, Notes()), names)
