"""The records of a shard that is at hand as a whole, or of its start."""

from typing import BinaryIO

from gpuloader.sources.shards.format import Format
from gpuloader.sources.shards.index import Index, index_of
from gpuloader.sources.stored import Stored


def scan_whole(kind: Format, shard: Stored, file: BinaryIO) -> tuple[Index, BinaryIO]:
    """`file` holds the shard's bytes. The index's spans count in the file that comes back, which may be the same."""
    return index_of(kind, kind.scan(Stored(f"/dev/fd/{file.fileno()}", shard.size, ""))), file


def scan_start(kind: Format, shard: Stored) -> Index:
    """Enough whole records to tell the type of each column."""
    return index_of(kind, kind.scan(shard))
