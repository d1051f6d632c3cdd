"""A zip's members as records. Each spans its local header and its packed bytes."""

import bisect
import contextlib
import errno
import re
import stat
import struct
import zipfile
import zlib
from typing import BinaryIO

from gpuloader.sources import remote
from gpuloader.sources.reader import MAX_FILE_BYTES
from gpuloader.sources.remote import Stored
from gpuloader.sources.shards.format import TOO_LARGE, Contents, Format, Record

FIELDS = "method", "crc", "packed", "size"
_HEADER = struct.Struct("<4s22xHH")  # the signature, and the lengths of the name and the extra field
_LONGEST_HEADER = _HEADER.size + 2 * 0xFFFF
_ENCRYPTED, _UTF_8 = 0x41, 0x800


class Zip(Format):
    call, noun = "zip", "member"
    file_names = re.compile(r"\.zip$", re.IGNORECASE)

    def scan(self, shard: Stored) -> Contents:
        try:
            with remote.open_seeking(shard) as file, zipfile.ZipFile(file) as archive:
                infos = archive.infolist()
                starts = sorted([*(info.header_offset for info in infos), archive.start_dir, shard.size])
        except (zipfile.BadZipFile, ValueError, NotImplementedError, OverflowError, struct.error) as error:
            if isinstance(cause := error.__context__, OSError) and cause.errno != errno.EINVAL:
                raise cause from None  # zipfile takes a failed read for damage
            return Contents([Record(fault=f"it is cut short, damaged or no zip: {error}")])
        return Contents([_record(info, starts) for info in infos if not _name(info).endswith("/")])

    def unpack(self, shard: Stored, part: int, size: int, target: BinaryIO) -> None:
        raise NotImplementedError("a zip is read in place")


def _name(info: zipfile.ZipInfo) -> str:
    name = info.filename
    if not info.flag_bits & _UTF_8:  # zip on macOS and Linux writes UTF-8 without saying so
        with contextlib.suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return name.replace("\\", "/")


def _record(info: zipfile.ZipInfo, starts: list[int]) -> Record:
    name, start = _name(info), info.header_offset
    if info.flag_bits & _ENCRYPTED:
        return Record(fault=f"its member {name} is encrypted")
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        method = zipfile.compressor_names.get(info.compress_type, info.compress_type)  # type: ignore[attr-defined]
        return Record(fault=f"its member {name} is packed with {method}, and only stored and deflated ones are read")
    if max(info.file_size, info.compress_size) > MAX_FILE_BYTES:
        return Record(key=name, fault=TOO_LARGE)
    if stat.S_ISLNK(info.external_attr >> 16):
        return Record(key=name, fault=f"{name} is a link; pack the zip without --symlinks")
    if not 0 <= start < starts[-1]:
        return Record(key=name, fault="the zip's directory puts it outside the file")
    length = min(starts[bisect.bisect_right(starts, start)] - start, _LONGEST_HEADER + info.compress_size)
    return Record(start, length, (info.compress_type, info.CRC, info.compress_size, info.file_size), name)


def unpacked(span: bytes, method: int, crc: int, packed: int, size: int) -> bytes:
    """Raises ValueError for damage."""
    if len(span) < _HEADER.size or not span.startswith(b"PK\x03\x04"):
        raise ValueError("its header in the zip is damaged")
    start = _HEADER.size + sum(_HEADER.unpack_from(span)[1:])
    data = span[start : start + packed]
    if method == zipfile.ZIP_DEFLATED:
        try:
            data = zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, size + 1)
        except zlib.error as error:
            raise ValueError(f"it is damaged in the zip, and fails before its CRC: {error}") from None
    if len(data) != size or zlib.crc32(data) != crc:
        raise ValueError("it is damaged in the zip, and fails its CRC")
    return data
