"""What every kind of shard has in common."""

import contextlib
import gzip
import re
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, BinaryIO, ClassVar, NamedTuple

from gpuloader.sources.reader import MAX_FILE_BYTES
from gpuloader.sources.remote import Stored, open_stream

TOO_LARGE = f"the record is larger than the limit of {MAX_FILE_BYTES >> 30} GiB"
GZIP_ERRORS = EOFError, zlib.error, gzip.BadGzipFile
_GZIP_START = b"\x1f\x8b\x08"
_BLOCK_BYTES = 1 << 16


class MissingFieldError(ValueError):
    """A record's fault, or with `shard` the refusal of a field's name."""

    def __init__(self, name: str, found: Iterable[str], shard: str = "") -> None:
        self.name, self.found, self.shard = name, list(found), shard
        super().__init__(name, self.found, shard)

    def __str__(self) -> str:
        lack = f"has no field {self.name!r}, only {', '.join(map(repr, self.found)) or 'nothing'}"
        return f"{self.shard} {lack}; pass one of them, or label=None for no labels" if self.shard else f"it {lack}"


class Record(NamedTuple):
    offset: int = 0  # of the image, in the unpacked shard
    length: int = 0
    values: tuple[Any, ...] = ()  # for the format's `columns`
    key: str = ""
    fault: str | MissingFieldError = ""


@dataclass
class Contents:
    records: list[Record] = field(default_factory=list)
    # The rows and bytes of each part that is unpacked whole. A shard that is read in place has none.
    parts: list[tuple[int, int]] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Format(ABC):
    """Its repr is part of the key of a cached index."""

    image: str
    label: str | None
    fields: tuple[str, ...]

    call: ClassVar[str]
    file_names: ClassVar[re.Pattern[str]]  # of shards in a folder

    @property
    def columns(self) -> tuple[str, ...]:
        return self.fields if self.label is None else (self.label, *self.fields)

    @abstractmethod
    def scan(self, shard: Stored) -> Contents: ...

    @abstractmethod
    def unpack(self, shard: Stored, part: int, size: int, target: BinaryIO) -> None: ...

    def span(self, unpacked: BinaryIO, place: int, offset: int, length: int) -> tuple[int, int]:
        """Where in an unpacked part the image of its row `place` lies."""
        return offset, length


class StreamFormat(Format):
    """Records one after another, in a file that may be compressed as a whole."""

    @abstractmethod
    def records(self, file: BinaryIO) -> Iterator[Record]: ...

    def is_gzip(self, start: bytes) -> bool:
        return start.startswith(_GZIP_START)

    def scan(self, shard: Stored) -> Contents:
        records: list[Record] = []
        with open_stream(shard) as file:
            packed = self.is_gzip(file.read(16))
            file.seek(0)
            try:
                records.extend(self.records(gzip.open(file) if packed else file))  # type: ignore[arg-type]  # noqa: SIM115
            except GZIP_ERRORS as error:
                records.append(Record(fault=f"the gzip stream is cut short or damaged, and the rest is lost: {error}"))
        size = max((record.offset + record.length for record in records), default=0)
        return Contents(records, [(len(records), size)] if packed and records else [])

    def unpack(self, shard: Stored, part: int, size: int, target: BinaryIO) -> None:
        # The index tells of any damage, and the records before it are good.
        with open_stream(shard) as file, gzip.open(file) as plain, contextlib.suppress(*GZIP_ERRORS):
            while size and (block := plain.read1(min(size, _BLOCK_BYTES))):
                size -= target.write(block)
