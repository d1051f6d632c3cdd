"""How far a gzip file that fails can be trusted."""

import contextlib
import gzip
import os
import tarfile
import zlib
from typing import BinaryIO

GZIP_ERRORS = EOFError, zlib.error, gzip.BadGzipFile
_GZIP_WINDOW = 16 + zlib.MAX_WBITS
_BLOCK_BYTES = 1 << 14
_MOST_EXPANSION = 1032  # of deflate


def verified_bytes(file: BinaryIO) -> int:
    """The unpacked size of the members that pass their CRC, up to the first that does not."""
    verified = unpacked = file.seek(0)
    member, rest = zlib.decompressobj(_GZIP_WINDOW), b""
    with contextlib.suppress(zlib.error):
        while block := rest or file.read(_BLOCK_BYTES):
            unpacked, rest = unpacked + len(member.decompress(block)), b""
            if member.eof:
                verified, rest = unpacked, member.unused_data.lstrip(b"\0")
                member = zlib.decompressobj(_GZIP_WINDOW)
    return verified


def seems_whole_tar(file: BinaryIO) -> bool:
    """Damage can hide a stream's end, which looks like a cut. But then the file still ends with a tar's size."""
    packed = file.seek(0, os.SEEK_END)
    file.seek(max(packed - 4, 0))
    size = int.from_bytes(file.read(4), "little")
    return 0 < size <= packed * _MOST_EXPANSION and not size % tarfile.BLOCKSIZE
