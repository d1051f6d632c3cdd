"""What every kind of shard has in common."""

import contextlib
import gzip
import io
import itertools
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, BinaryIO, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuloader.sources.notes import Notes
from gpuloader.sources.reader import MAX_FILE_BYTES
from gpuloader.sources.remote import Stored, is_url, open_stream, request_range
from gpuloader.sources.shards.gzips import GZIP_ERRORS, all_blocks, first_blocks, seems_whole_tar, verified_bytes
from gpuloader.sources.shards.preads import IrregularError, own_view
from gpuloader.sources.shards.unpacked import Unpacked

TOO_LARGE = f"the record is larger than the limit of {MAX_FILE_BYTES >> 30} GiB"
_GZIP_START = b"\x1f\x8b\x08"
_BLOCK_BYTES = 1 << 16
_FIRST_PIECE_BYTES, _MOST_PIECE_BYTES, _MOST_PIECE_RECORDS = 1 << 18, 1 << 26, 1000


class MissingFieldError(ValueError):
    """A record's fault, or with `shard` the refusal of a field's name."""

    def __init__(self, name: str, found: Iterable[str], shard: str = "", advice: str = "") -> None:
        self.name, self.found, self.shard, self.advice = name, list(found), shard, advice
        super().__init__(name, self.found, shard, advice)

    def __str__(self) -> str:
        lack = f"has no field {self.name!r}, only {', '.join(map(repr, self.found)) or 'nothing'}"
        if self.shard:
            return f"{self.shard} {lack}; {self.advice or 'pass one of them, or label=None for no labels'}"
        return f"it {lack}{self.advice and '; '}{self.advice}"


class Record(NamedTuple):
    offset: int = 0  # of the image, in the unpacked shard
    length: int = 0
    values: tuple[Any, ...] = ()  # for the format's `columns`
    key: str = ""
    fault: str | MissingFieldError = ""
    lacks: tuple[MissingFieldError, ...] = ()  # further fields, whose values are None
    end: int = 0  # of the bytes that it rests on, if no checksum of its own covers them


@dataclass
class Contents:
    records: list[Record] = field(default_factory=list)
    # The rows and bytes of each part that is unpacked whole. A shard that is read in place has none.
    parts: list[tuple[int, int]] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)
    notes: Notes = field(default_factory=Notes)


@dataclass
class Regular:
    """Contents whose records are all good, and in which each field occurs. There is no object for each record."""

    spans: NDArray[np.int64]  # each image's offset and length
    keys: list[str]
    columns: list[list[Any]]
    parts: list[tuple[int, int]] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)
    notes: Notes = field(default_factory=Notes)

    def contents(self) -> Contents:
        values = zip(*self.columns, strict=True) if self.columns else itertools.repeat(())
        offsets, lengths = self.spans.T.tolist()
        return Contents(list(map(Record, offsets, lengths, values, self.keys)), self.parts, self.classes, self.notes)


@dataclass(frozen=True)
class Format(ABC):
    """Its repr is part of the key of a cached index."""

    image: str
    label: str | None
    fields: tuple[str, ...]

    call: ClassVar[str]
    file_names: ClassVar[re.Pattern[str]]  # of shards in a folder
    noun: ClassVar[str]  # what it calls a field
    untyped: ClassVar[bool] = False  # whether numbers are stored as text too
    lone_strings: ClassVar[bool] = False  # whether a list of one string comes as that string

    @property
    def columns(self) -> tuple[str, ...]:
        return self.fields if self.label is None else (self.label, *self.fields)

    @abstractmethod
    def scan(self, shard: Stored) -> Contents: ...

    def scan_file(self, shard: Stored, file: BinaryIO, unpacked: Unpacked) -> Contents | Regular:
        """For streams. `file` holds the shard. The images lie in `unpacked` if this starts it, and else in `file`."""
        raise NotImplementedError

    def starts(self, shard: Stored) -> Iterator[Contents]:
        """Ever more of its first records, for as long as that costs less than fetching the shard."""
        return iter(())

    @abstractmethod
    def unpack(self, shard: Stored, part: int, size: int, target: BinaryIO) -> None: ...

    def span(self, unpacked: BinaryIO, place: int, offset: int, length: int) -> tuple[int, int] | str:
        """Where in an unpacked part the image of its row `place` lies, or else the path of its file."""
        return offset, length

    def try_out(self, shard: Stored) -> None:  # noqa: B027
        """Refuse what no cached index can tell, since it lies outside the shard."""


class StreamFormat(Format):
    """Records one after another, in a file that may be compressed as a whole."""

    @abstractmethod
    def records(self, file: BinaryIO, notes: Notes) -> Iterator[Record]: ...

    def scan_usual(self, file: BinaryIO) -> Contents | Regular:
        """What `scan_any` finds, in compiled code. Raises IrregularError for a file that is in any way unusual."""
        raise IrregularError

    def is_gzip(self, start: bytes) -> bool:
        return start.startswith(_GZIP_START)

    def scan(self, shard: Stored) -> Contents:
        with open_stream(shard) as file:
            if self._is_packed(file):
                return self._scan_packed(file)
            found = self.scan_any(file) if is_url(shard.location) else self.scan_plain(file)
        return found if isinstance(found, Contents) else found.contents()

    def scan_any(self, file: BinaryIO) -> Contents:
        """In Python, which makes sense of whatever an uncompressed shard holds."""
        return Contents(list(self.records(file, notes := Notes())), notes=notes)

    def scan_plain(self, file: BinaryIO) -> Contents | Regular:
        """An uncompressed local file."""
        try:
            return self.scan_usual(file)
        except IrregularError:
            return self.scan_any(own_view(file))

    def scan_file(self, shard: Stored, file: BinaryIO, unpacked: Unpacked) -> Contents | Regular:
        if not self._is_packed(own_view(file)):
            return self.scan_plain(file)
        plain = unpacked.start()
        try:
            for block in all_blocks(own_view(file)):
                unpacked.add(block)
        except GZIP_ERRORS:
            # A large block that fails takes good records with it.
            contents = self._scan_packed(own_view(file))
            unpacked.start()
            for block in first_blocks(own_view(file), sum(size for _, size in contents.parts)):
                unpacked.add(block)
            return contents
        found = self.scan_plain(plain)
        found.parts = _one_part(found)
        return found

    def starts(self, shard: Stored) -> Iterator[Contents]:
        piece, length = b"", max(min(_FIRST_PIECE_BYTES, shard.size // 8), 1)
        while length <= min(shard.size // 2, _MOST_PIECE_BYTES):
            piece += request_range(shard, len(piece), length - len(piece))
            file, records, notes = io.BytesIO(piece), [], Notes()
            with contextlib.suppress(*GZIP_ERRORS), gzip.open(file) if self._is_packed(file) else file as plain:
                for record in self.records(plain, notes):  # type: ignore[arg-type]
                    records.append(record)
            yield Contents(_before_the_cut(records), notes=Notes(notes.understood))
            if len(records) > _MOST_PIECE_RECORDS:
                return
            length *= 2

    def unpack(self, shard: Stored, part: int, size: int, target: BinaryIO) -> None:
        # The index tells of any damage, and the records before it are good.
        with open_stream(shard) as file:
            target.writelines(first_blocks(file, size))

    def _is_packed(self, file: BinaryIO) -> bool:
        start = file.read(16)
        file.seek(0)
        return self.is_gzip(start)

    def _scan_packed(self, file: BinaryIO) -> Contents:
        contents = Contents()
        try:
            with gzip.open(file) as plain:
                for record in self.records(plain, contents.notes):  # type: ignore[arg-type]
                    contents.records.append(record)
                while plain.read(_BLOCK_BYTES):  # the CRC comes last
                    pass
        except GZIP_ERRORS as error:
            _distrust(contents, file, error)
        contents.parts = _one_part(contents)
        return contents


def _one_part(found: Contents | Regular) -> list[tuple[int, int]]:
    ends = found.spans.sum(1) if isinstance(found, Regular) else [each.offset + each.length for each in found.records]
    return [(len(ends), int(np.max(ends)))] if len(ends) else []


def _before_the_cut(records: list[Record]) -> list[Record]:
    """Leaves out those that may be bad or lack a field only because the rest of the shard is missing."""
    good = [record for record in records if not record.fault]
    if any(record.end > after.offset for record, after in itertools.pairwise(good)):  # a tar in any order
        return [record for record in good if not record.lacks]
    while records and records[-1].fault:
        records.pop()
    return records[:-1] if records and records[-1].lacks else records


def _distrust(contents: Contents, file: BinaryIO, error: Exception) -> None:
    """A CRC does not tell where the damage is, so it spoils all that it covers. A mere cut spoils nothing before it."""
    if any(record.end for record in contents.records):
        if isinstance(error, EOFError) and not seems_whole_tar(file):
            contents.notes.warn("the gzip stream is cut short, so its CRC cannot vouch for the records before the cut")
        else:
            verified, fault = verified_bytes(file), f"the gzip stream around it is damaged or fails its CRC: {error}"
            contents.records = [
                Record(key=record.key, fault=fault) if record.end > verified else record for record in contents.records
            ]
    contents.records.append(Record(fault=f"the gzip stream is cut short or damaged, and the rest is lost: {error}"))
