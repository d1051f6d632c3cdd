"""Walks through a tar's headers, and reports the damage that tarfile passes over or trips on."""

import contextlib
import tarfile
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, NamedTuple, Self

from gpuloader.sources.notes import Notes
from gpuloader.sources.reader import MAX_FILE_BYTES
from gpuloader.sources.shards.format import TOO_LARGE

CUT = "the tar is cut short within this sample, and any samples after it are lost"
_END_MARKER, _DAMAGE = "end marker", "damage"
_EXTENDING = tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK, tarfile.XHDTYPE, tarfile.XGLTYPE, b"X"
_MOST_EXTENDING, _MOST_EXTENDING_BYTES = 16, 1 << 20  # in a row, and in each
_NO_FILE_IS_LARGER = 1 << 43


class Member(NamedTuple):
    path: str = ""  # damage between members has none
    end: int = 0  # of its header and its bytes
    offset: int = 0
    length: int = 0
    data: bytes = b""  # only if it is wanted
    fault: str = ""


def members(file: BinaryIO, wanted: Callable[[str], bool], notes: Notes) -> Iterator[Member]:
    end = 0
    files: dict[str, Member] = {}
    skipped: set[str] = set()
    with (
        contextlib.suppress(tarfile.TarError),
        tarfile.open(fileobj=file, mode="r:", ignore_zeros=True, tarinfo=_watched_headers(skipped)) as archive,
    ):
        for info in archive:
            if _DAMAGE in skipped:
                yield Member(end=info.offset, fault=f"the tar header at byte {end} is damaged")
            skipped.clear()
            end, blank = archive.offset, Member(info.name.removeprefix("./"), info.offset_data)
            if info.isfile():
                files[info.name] = _file(file, info, blank, wanted(info.name))
                yield files[info.name]
                if files[info.name].fault == CUT:
                    return
            elif info.islnk() and info.linkname in files:
                yield files[info.linkname]._replace(path=blank.path, end=blank.end)
            elif info.islnk() or info.issym():
                yield blank._replace(fault=f"{info.name} is a link; pack the shard with tar --dereference")
            elif not info.isdir():
                notes.leave_out(blank.path, "no regular file")
    if skipped != {_END_MARKER}:
        lost = f"the tar is cut short or damaged at byte {end}, and any samples after that are lost"
        yield Member(end=end + 1, fault=lost if end else "the file is empty or no tar, or its first header is damaged")


def _file(file: BinaryIO, info: tarfile.TarInfo, blank: Member, with_data: bool) -> Member:
    if info.size > MAX_FILE_BYTES:
        return blank._replace(fault=TOO_LARGE)
    if info.issparse():
        return blank._replace(fault=f"{info.name} is stored sparse; pack the shard without --sparse")
    length = info.size if with_data else min(info.size, 1)  # the last byte shows that all are there
    file.seek(info.offset_data + info.size - length)
    if len(data := file.read(length)) < length:
        return blank._replace(fault=CUT)
    return Member(blank.path, info.offset_data + info.size, info.offset_data, info.size, data if with_data else b"")


def _watched_headers(skipped: set[str]) -> type[tarfile.TarInfo]:
    """tarfile passes over a damaged header in silence. These note what it passes over, with no second read."""
    invalid: type[Exception] = tarfile.InvalidHeaderError  # type: ignore[attr-defined]
    depth = 0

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
            except (tarfile.HeaderError, ValueError, IndexError, OverflowError) as error:
                skipped.add(_DAMAGE)
                # After this kind alone, tarfile looks for the next header.
                raise invalid(error) from error

        def _proc_member(self, archive: tarfile.TarFile) -> Any:
            """tarfile's hook for subclasses. It trusts any size, and recurses for each header that extends the next."""
            nonlocal depth
            most = _MOST_EXTENDING_BYTES if self.type in _EXTENDING else _NO_FILE_IS_LARGER
            if not 0 <= self.size <= most or depth > _MOST_EXTENDING:
                raise invalid("its size or its number of extended headers is impossible")
            depth += 1
            try:
                info = super()._proc_member(archive)  # type: ignore[misc]
            finally:
                depth -= 1
            if not 0 <= info.size <= _NO_FILE_IS_LARGER:
                raise invalid("its extended header has an impossible size")
            return info

    return Watched
