"""What every kind of shard has in common."""

import contextlib
import gzip
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, BinaryIO, ClassVar, NamedTuple

from gpuloader.sources.notes import Notes
from gpuloader.sources.reader import MAX_FILE_BYTES
from gpuloader.sources.remote import Stored, open_stream
from gpuloader.sources.shards.gzips import GZIP_ERRORS, seems_whole_tar, verified_bytes

TOO_LARGE = f"the record is larger than the limit of {MAX_FILE_BYTES >> 30} GiB"
_GZIP_START = b"\x1f\x8b\x08"
_BLOCK_BYTES = 1 << 16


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

    def is_gzip(self, start: bytes) -> bool:
        return start.startswith(_GZIP_START)

    def scan(self, shard: Stored) -> Contents:
        contents = Contents()
        with open_stream(shard) as file:
            packed = self.is_gzip(file.read(16))
            file.seek(0)
            if not packed:
                contents.records += self.records(file, contents.notes)
                return contents
            try:
                with gzip.open(file) as plain:
                    for record in self.records(plain, contents.notes):  # type: ignore[arg-type]
                        contents.records.append(record)
                    while plain.read(_BLOCK_BYTES):  # the CRC comes last
                        pass
            except GZIP_ERRORS as error:
                _distrust(contents, file, error)
        if records := contents.records:
            contents.parts.append((len(records), max(record.offset + record.length for record in records)))
        return contents

    def unpack(self, shard: Stored, part: int, size: int, target: BinaryIO) -> None:
        # The index tells of any damage, and the records before it are good.
        with open_stream(shard) as file, gzip.open(file) as plain, contextlib.suppress(*GZIP_ERRORS):
            while size and (block := plain.read1(min(size, _BLOCK_BYTES))):
                size -= target.write(block)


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
