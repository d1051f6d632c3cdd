"""The records of a shard that is at hand as a whole, or of its start."""

import contextlib
import functools
from typing import BinaryIO

import numpy as np

from gpuloader.core import cache
from gpuloader.sources import remote
from gpuloader.sources.download import download
from gpuloader.sources.fields import Packed
from gpuloader.sources.shards.columns import stored_column
from gpuloader.sources.shards.format import Contents, Format, Regular
from gpuloader.sources.shards.index import Index, cache_key, index_of
from gpuloader.sources.shards.unpacked import Unpacked
from gpuloader.sources.store_errors import NoRangesError
from gpuloader.sources.stored import Stored

_ENOUGH_RECORDS = 4


def scan_whole(kind: Format, shard: Stored, file: BinaryIO) -> tuple[Index, BinaryIO]:
    """`file` holds the shard's bytes. The index's spans count in the file that comes back, which may be the same.

    The index's marks and the sizes of its parts mean nothing.
    """
    with contextlib.ExitStack() as on_failure:
        unpacked = on_failure.enter_context(contextlib.closing(Unpacked(shard)))
        found = kind.scan_file(shard, file, unpacked)
        index = _index(found) if isinstance(found, Regular) else index_of(kind, found)
        on_failure.pop_all()
    return index, unpacked.file or file


def scan_start(kind: Format, shard: Stored) -> Index:
    """Enough whole records to tell the type of each column. The index's spans mean nothing."""
    with contextlib.suppress(NoRangesError):
        for contents in kind.starts(shard):
            if _tells_the_types(contents):
                return index_of(kind, contents)
    with _whole(shard) as file:
        index, unpacked = scan_whole(kind, shard, file)
        unpacked.close()
    return index


def _tells_the_types(contents: Contents) -> bool:
    rows = [record.values for record in contents.records if not record.fault]
    columns = zip(*rows, strict=True)
    return len(rows) >= _ENOUGH_RECORDS and all(column.count(None) < len(rows) for column in columns)


def _whole(shard: Stored) -> BinaryIO:
    if not remote.is_url(shard.location):
        return remote.open_stream(shard)
    return cache.open_shard(cache_key(shard), shard.size, functools.partial(download, shard))


def _index(found: Regular) -> Index:
    count = len(found.spans)
    return Index(
        found.spans,
        np.array(found.parts, np.int64).reshape(-1, 2),
        np.ones(count, bool),
        np.zeros(count, np.uint32),
        Packed.of_text(found.keys),
        Packed.of([]),
        list(map(stored_column, found.columns)),
        found.classes,
        None,
        found.notes,
    )
