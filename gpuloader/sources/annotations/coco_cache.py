"""Keeps a parsed file in the cache folder. It is mapped into memory from there, so a machine's ranks share it.

An entry is a line of JSON, the arrays, and a checksum of both.
"""

import contextlib
import functools
import json
import math
import mmap
import zlib
from collections.abc import Callable
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuloader.core import cache
from gpuloader.core.digest import digest
from gpuloader.sources.shards.index import outwait_tick, probed
from gpuloader.sources.stored import Stored

_VERSION = 2
_SMALLEST = 1 << 20  # a smaller file is parsed in a few hundredths of a second
_ALIGNMENT, _BLOCK = 64, 1 << 20
_WHOLE = 0x2144DF1C  # the CRC-32 of any bytes that end with their own


class Contents(NamedTuple):
    arrays: dict[str, NDArray[Any]]
    facts: dict[str, Any]  # as JSON can hold them


def cached(file: Stored, options: object, parse: Callable[[], Contents]) -> Contents:
    if file.size < _SMALLEST:
        return parse()
    key = digest(repr(("coco", _VERSION, tuple(probed(file)), options)))
    if found := _load(key):
        return found
    outwait_tick(file)
    with cache.locked(f"coco-{key}"):  # ranks that start together parse it once
        return _load(key) or _save(key, parse())


def _save(key: str, contents: Contents) -> Contents:
    """Among the shards, so that it is evicted once it is no longer used."""
    if found := _load(key):  # without locks, another machine may have written it, and be using it
        return found
    size = sum(array.nbytes for array in contents.arrays.values())
    with contextlib.suppress(OSError):  # a full disk only costs another parse
        cache.make_shard(key, size, functools.partial(_write, contents)).close()
    return _load(key) or contents


def _write(contents: Contents, file: BinaryIO) -> None:
    layout = [(name, array.dtype.str, array.shape) for name, array in contents.arrays.items()]
    header, checksum = json.dumps([layout, contents.facts]).encode() + b"\n", 0
    for array in np.frombuffer(header, np.uint8), *contents.arrays.values():
        for part in array.reshape(-1).view(np.uint8).data, bytes(-array.nbytes % _ALIGNMENT):
            file.write(part)
            checksum = zlib.crc32(part, checksum)
    file.write(checksum.to_bytes(4, "little"))


def _load(key: str) -> Contents | None:
    """Damaged polygons could crash pycocotools, so all is checked, but not through the map, which would keep it."""
    if not (file := cache.find_shard(key)):
        return None
    try:
        with file:
            checksum = 0
            while block := file.read(_BLOCK):
                checksum = zlib.crc32(block, checksum)
            if checksum != _WHOLE:
                return None
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError:
        return None
    (layout, facts), place, arrays = json.loads(mapped.readline()), mapped.tell(), {}
    for name, dtype, shape in layout:
        place += -place % _ALIGNMENT
        arrays[name] = np.frombuffer(mapped, dtype, math.prod(shape), place).reshape(shape)
        place += arrays[name].nbytes
    return Contents(arrays, facts)
