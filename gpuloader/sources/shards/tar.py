"""WebDataset shards: the members whose paths agree up to the first dot of their names make one sample."""

import contextlib
import re
import tarfile
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple, Self

from gpuloader.sources.fields import text_or_bytes
from gpuloader.sources.folder import EXTENSIONS
from gpuloader.sources.reader import MAX_FILE_BYTES
from gpuloader.sources.shards.format import GZIP_ERRORS, TOO_LARGE, MissingFieldError, Record, StreamFormat

ANY_IMAGE = ";".join(extension[1:] for extension in EXTENSIONS)
_KEY = "__key__"
_INTEGER = re.compile(rb"\s*[-+]?\d{1,18}\s*")
_CUT = "the tar is cut short within this sample, and any samples after it are lost"
_END_MARKER, _DAMAGE = "end marker", "damage"


class _Member(NamedTuple):
    offset: int = 0
    length: int = 0
    data: bytes = b""  # only of labels and fields
    fault: str = ""


_Sample = tuple[str, dict[str, _Member]]


class Tar(StreamFormat):
    call = "webdataset"
    file_names = re.compile(r"\.(tar|tar\.gz|tgz)$", re.IGNORECASE)

    def records(self, file: BinaryIO) -> Iterator[Record]:
        samples: list[_Sample] = []
        try:
            self._gather(file, samples)
        except GZIP_ERRORS:
            yield from map(self._record, samples)
            raise
        yield from map(self._record, samples)

    def _gather(self, file: BinaryIO, samples: list[_Sample]) -> None:
        # By key, not by adjacency, since tar packs a folder in any order.
        latest: dict[str, dict[str, _Member]] = {}
        for path, member in self._members(file):
            folder, slash, name = path.removeprefix("./").rpartition("/")
            stem, dot, extension = name.partition(".")
            if not path:
                samples.append(("", {"": member}))
            elif stem and dot and "__MACOSX" not in folder.split("/"):
                key, extension = folder + slash + stem, extension.lower()
                if key not in latest or extension in latest[key]:
                    latest[key] = {}
                    samples.append((key, latest[key]))
                latest[key][extension] = member

    def _members(self, file: BinaryIO) -> Iterator[tuple[str, _Member]]:
        """Damage between members comes as a member without a name."""
        end, wanted = 0, tuple(f".{name.lower()}" for name in self.columns)
        files: dict[str, _Member] = {}
        skipped: set[str] = set()
        with (
            contextlib.suppress(tarfile.TarError),
            tarfile.open(fileobj=file, mode="r:", ignore_zeros=True, tarinfo=_watched_headers(skipped)) as archive,
        ):
            for info in archive:
                if _DAMAGE in skipped:
                    yield "", _Member(fault=f"the tar header at byte {end} is damaged")
                skipped.clear()
                end = archive.offset
                if info.isfile():
                    files[info.name] = _member(file, info, info.name.lower().endswith(wanted))
                    yield info.name, files[info.name]
                    if files[info.name].fault == _CUT:
                        return
                elif info.islnk() or info.issym():
                    link = _Member(fault=f"{info.name} is a link; pack the shard with tar --dereference")
                    yield info.name, files.get(info.linkname, link) if info.islnk() else link
        if skipped != {_END_MARKER}:
            lost = f"the tar is cut short or damaged at byte {end}, and any samples after that are lost"
            yield "", _Member(fault=lost if end else "the file is empty or no tar")

    def _record(self, sample: _Sample) -> Record:
        key, members = sample
        if not key:
            return Record(fault=members[""].fault)
        wanted = "jpg;png;..." if self.image == ANY_IMAGE else self.image
        image = next((name for name in self.image.lower().split(";") if name in members), wanted)
        needed = [image, *(name.lower() for name in self.columns if name != _KEY)]
        for name, member in members.items():
            if member.fault and (name in needed or member.fault != TOO_LARGE):
                return Record(key=key, fault=member.fault)
        if missing := [name for name in needed if name not in members]:
            return Record(key=key, fault=MissingFieldError(missing[0], members))
        values: list[Any] = []
        for name in self.columns:
            data = b"" if name == _KEY else members[name.lower()].data
            if name not in (self.label, "cls"):
                values.append(key if name == _KEY else text_or_bytes(data))
            elif _INTEGER.fullmatch(data):
                values.append(int(data))
            else:
                return Record(key=key, fault=f"its {name} is {data!r:.60}, which is no integer")
        return Record(members[image].offset, members[image].length, tuple(values), key)


def _member(file: BinaryIO, info: tarfile.TarInfo, with_data: bool) -> _Member:
    if info.size > MAX_FILE_BYTES:
        return _Member(fault=TOO_LARGE)
    if info.issparse():
        return _Member(fault=f"{info.name} is stored sparse; pack the shard without --sparse")
    length = info.size if with_data else min(info.size, 1)  # the last byte shows that all are there
    file.seek(info.offset_data + info.size - length)
    if len(data := file.read(length)) < length:
        return _Member(fault=_CUT)
    return _Member(info.offset_data, info.size, data if with_data else b"")


def _watched_headers(skipped: set[str]) -> type[tarfile.TarInfo]:
    """tarfile passes over a damaged header in silence. These note what it passes over, with no second read."""

    class Watched(tarfile.TarInfo):
        @classmethod
        def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
            try:
                return super().fromtarfile(archive)
            except tarfile.EmptyHeaderError:  # type: ignore[attr-defined]
                raise
            except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
                skipped.add(_END_MARKER)
                raise
            except tarfile.HeaderError as error:
                skipped.add(_DAMAGE)
                # After this kind alone, tarfile looks for the next header.
                raise tarfile.InvalidHeaderError(error) from error  # type: ignore[attr-defined]

    return Watched
