"""Unpacks gzip files, and tells how far one that fails can be trusted."""

import contextlib
import gzip
import os
import tarfile
import zlib
from collections.abc import Iterator
from typing import BinaryIO

GZIP_ERRORS = EOFError, zlib.error, gzip.BadGzipFile
_GZIP_WINDOW = 16 + zlib.MAX_WBITS
_BLOCK_BYTES, _LARGE_BLOCK_BYTES = 1 << 14, 1 << 21
_MOST_EXPANSION = 1032  # of deflate


def all_blocks(file: BinaryIO) -> Iterator[bytes]:
    """Raises at any damage. The gzip module would take the GIL back every 8 kB."""
    member, rest = zlib.decompressobj(_GZIP_WINDOW), b""
    while block := rest or file.read(_LARGE_BLOCK_BYTES):
        if member.eof:
            if not (block := block.lstrip(b"\0")):  # padding
                rest = b""
                continue
            member = zlib.decompressobj(_GZIP_WINDOW)
        yield member.decompress(block, 4 * _LARGE_BLOCK_BYTES)
        rest = member.unused_data if member.eof else member.unconsumed_tail
    if not member.eof:
        raise EOFError


def first_blocks(file: BinaryIO, size: int) -> Iterator[bytes]:
    """The first `size` bytes, or those before any damage."""
    with gzip.open(file) as plain, contextlib.suppress(*GZIP_ERRORS):
        while size and (block := plain.read1(min(size, _LARGE_BLOCK_BYTES))):
            size -= len(block)
            yield block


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
