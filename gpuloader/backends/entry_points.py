"""Remembers where Huffman decoding can start in a file, so that later epochs need not search.

An entry point is one word, whose meaning is a back end's own. A file's are kept under the checksum of its bytes, so
they hold wherever those bytes turn up, and for no changed file. Only sound scans are remembered.

The memory has a count of the words in use, a hash table, and records that are only ever added. A record has its
checksum, its length and the entry points. Nothing is locked: a reader copies a record, and trusts the copy only if its
checksum is right.
"""

import contextlib
import functools
import os
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.core import cgroups
from gpuloader.core.checks import gigabytes
from gpuloader.core.checksum import Checksum, checksum_of_words
from gpuloader.core.jit import fetch_add, helper, i64
from gpuloader.core.rng import mix
from gpuloader.core.shared_memory import shared_memory

Words = NDArray[np.uint64]

VARIABLE = "GPULOADER_ENTRY_POINTS_GB"
_DEFAULT_BYTES, _SHARE_OF_MEMORY = 4 * 10**9, 16
_MOST_BYTES = 8 << 32  # a slot has 32 bits for its record's place
_BUCKET, _WORDS_A_SLOT = 8, 64
_HALF, _LOW = np.uint64(32), np.uint64(2**32 - 1)
_searching = ContextVar("always_searching", default=False)


def capacity() -> int:
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    default = min(_DEFAULT_BYTES, min([machine, *cgroups.memory_limits()]) // _SHARE_OF_MEMORY)
    return min(gigabytes(VARIABLE, default, may_be_zero=True), _MOST_BYTES)


def memory() -> Words:
    """Empty if nothing is to be remembered."""
    return _memory(0 if _searching.get() else capacity() // 8)


@contextlib.contextmanager
def always_searching() -> Iterator[None]:
    """For back ends made inside: a check must not pass by what another device has found."""
    token = _searching.set(True)
    try:
        yield
    finally:
        _searching.reset(token)


@functools.cache
def _memory(words: int) -> Words:
    with contextlib.suppress(OSError):  # as under a limit on the address space
        if words >= _BUCKET * _WORDS_A_SLOT:
            return np.frombuffer(shared_memory("entry-points-1", 8 * words), np.uint64)
    return np.empty(0, np.uint64)


@helper
def key_of(header: Any, kind: int) -> Checksum:
    """`kind` tells the back ends' entry points apart."""
    return mix(header.checksum[0], kind), mix(header.checksum[1], kind)


@helper
def _slot(memory: Words, key: Checksum) -> int:
    """The one with this key's tag, or else an empty one, or else 0."""
    buckets = len(memory) // (_BUCKET * _WORDS_A_SLOT)
    first = _BUCKET * (1 + i64(key[0] % np.uint64(max(buckets, 1))))
    for slot in range(first, first + _BUCKET if buckets else 0):
        if not memory[slot] or not (memory[slot] ^ key[1]) >> _HALF:
            return slot
    return 0


@helper
def _fits(memory: Words, used: np.uint64, count: int) -> int:
    """The place of a record behind `used` words, or 0."""
    start = _BUCKET + len(memory) // _WORDS_A_SLOT + i64(min(used, np.uint64(len(memory))))
    return start if start + 2 + count <= len(memory) else 0


@helper
def recall(memory: Words, key: Checksum, entries: Words) -> int:
    """Copy the key's entry points to the start of `entries`. Returns their number, or 0."""
    slot = _slot(memory, key)
    start = i64(memory[slot] & _LOW) if slot else 0
    if not 0 < start <= len(memory) - 2:
        return 0
    count = i64(memory[start + 1])
    if not 0 < count <= min(len(entries), len(memory) - start - 2):
        return 0
    record = memory[start + 2 :]
    for index in range(count):
        entries[index] = record[index]
    return count if checksum_of_words(entries[:count], key[0], key[1])[0] == memory[start] else 0


@helper
def has_room(memory: Words, key: Checksum, count: int) -> bool:
    return _slot(memory, key) > 0 and _fits(memory, memory[0], count) > 0


@helper
def remember(memory: Words, key: Checksum, entries: Words) -> None:
    """Once the memory is full, it keeps what it has: under a shuffle, no other choice is found more often."""
    if not has_room(memory, key, len(entries)):
        return
    start = _fits(memory, np.uint64(fetch_add(memory, 0, 2 + len(entries))), len(entries))
    if start:
        memory[start], memory[start + 1] = checksum_of_words(entries, key[0], key[1])[0], len(entries)
        record = memory[start + 2 :]
        for index in range(len(entries)):
            record[index] = entries[index]
        slot = _slot(memory, key)
        if slot:
            memory[slot] = key[1] & ~_LOW | np.uint64(start)
