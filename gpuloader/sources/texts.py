"""Many short texts that lie in one buffer. Millions are counted and copied without a Python object for each."""

import functools
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from gpuloader.core.jit import helper, i64, jit_nogil

Bytes = NDArray[np.uint8]
Offsets = NDArray[np.uint32]  # unsigned, since compiled code checks a signed index for its sign

_memcpy = types.ExternalFunction("memcpy", types.voidptr(types.intp, types.intp, types.intp))
_memmem = types.ExternalFunction("memmem", types.intp(types.intp, types.intp, types.intp, types.intp))


class Texts(Sequence[str]):
    """None holds a zero character."""

    def __init__(self, buffer: Bytes, starts: Offsets, ends: Offsets) -> None:
        self.buffer, self.starts, self.ends = read_only(buffer), starts, ends

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: Any) -> Any:
        if isinstance(rows, slice | np.ndarray):
            return Texts(self.buffer, self.starts[rows].copy(), self.ends[rows].copy())
        return self.buffer[self.starts[rows] : self.ends[rows]].tobytes().decode()

    def __iter__(self) -> Iterator[str]:
        return iter(self.joined().split("\0")[1:])

    def __contains__(self, text: object) -> bool:
        return bool((self.starts == self.ends).any()) if text == "" else text in self.counts

    def index(self, text: Any, start: int = 0, stop: int | None = None) -> int:
        return int(np.argmax(self._distinct[1] == self._distinct[0].index(text)))

    def joined(self) -> str:
        """With a zero character before each."""
        return "\0"[: len(self)] + str(self.packed()[0][:-1].data, "utf-8")

    def packed(self, skip: int = 0, before: str = "", after: str = "") -> tuple[Bytes, NDArray[np.int64]]:
        """Each without its first `skip` bytes and ending with a zero, and where each starts and the last ends."""
        head, tail = (np.frombuffer(os.fsencode(text), np.uint8) for text in (before, after + "\0"))
        size = int((self.ends - self.starts).sum()) + len(self) * (len(head) + len(tail) - skip)
        packed, places = np.empty(size, np.uint8), np.empty(len(self) + 1, np.int64)
        _pack(self.buffer, self.starts, self.ends, skip, head, tail, packed, places)
        return packed, places

    def between(self, before: str, after: str) -> Sequence[str]:
        packed, places = self.packed(0, before, after)
        texts = Texts(packed, places[:-1].astype(np.uint32), (places[1:] - 1).astype(np.uint32))
        return texts if len(packed) < 2**32 else [before + text + after for text in self]

    def fractions(self) -> NDArray[np.float64] | None:
        """Good to float32's precision. None unless all are plain numbers."""
        values = np.empty(len(self))
        return values if _parse(self.buffer, self.starts, self.ends, values) else None

    def shared_folder(self) -> bytes:
        """What all start with, up to its last slash."""
        first, last = (self.buffer[self.starts[row] : self.ends[row]].tobytes() for row in (0, -1))
        most = first.rfind(b"/", 0, len(os.path.commonprefix([first, last]))) + 1  # noqa: RUF071 (of bytes)
        return first[: first.rfind(b"/", 0, _shared_length(self.buffer, self.starts, self.ends, most)) + 1]

    @functools.cached_property
    def counts(self) -> Counter[str]:
        names, numbers = self._distinct
        return Counter(dict(zip(names, np.bincount(numbers).tolist(), strict=True)))

    def mapped(self, values: Mapping[str, Any]) -> NDArray[np.int64]:
        names, numbers = self._distinct
        return np.fromiter(map(values.__getitem__, names), np.int64, len(names))[numbers]

    @functools.cached_property
    def _distinct(self) -> tuple[list[str], NDArray[np.int64]]:
        """In the order of their first rows, and each row's number among them."""
        numbers, firsts = np.empty(len(self), np.int64), np.empty(len(self), np.int64)
        for size in 1 << 16, 2 << len(self).bit_length():  # a small table stays in the processor's cache
            if (count := _number(self.buffer, self.starts, self.ends, np.zeros(size, np.uint32), numbers, firsts)) >= 0:
                break
        return list(self[firsts[:count]]), numbers


def read_only(data: bytes | Bytes) -> Bytes:
    """Code is compiled anew for an array that can be written."""
    array = np.frombuffer(data, np.uint8)
    array.flags.writeable = False
    return array


def holds(data: Bytes, part: bytes) -> bool:
    return _find(read_only(data), read_only(part))


def counted(cells: Sequence[str]) -> Counter[str]:
    return cells.counts if isinstance(cells, Texts) else Counter(cells)


def mapped(cells: Sequence[str], values: Mapping[str, Any]) -> NDArray[np.int64]:
    if isinstance(cells, Texts):
        return cells.mapped(values)
    return np.fromiter(map(values.__getitem__, cells), np.int64, len(cells))


@jit_nogil
def _find(data: Bytes, part: Bytes) -> bool:
    return bool(_memmem(i64(data.ctypes.data), len(data), i64(part.ctypes.data), len(part)))


@helper
def _copy(source: Bytes, start: int, end: int, target: Bytes, place: int) -> int:
    if end > start:
        _memcpy(i64(target.ctypes.data) + place, i64(source.ctypes.data) + start, end - start)
    return place + end - start


@jit_nogil
def _pack(
    data: Bytes, starts: Offsets, ends: Offsets, skip: int, head: Bytes, tail: Bytes, packed: Bytes, places: Any
) -> None:
    place = 0
    for row in range(len(starts)):
        places[row] = place
        place = _copy(head, 0, len(head), packed, place)
        place = _copy(data, i64(starts[row]) + skip, i64(ends[row]), packed, place)
        place = _copy(tail, 0, len(tail), packed, place)
    places[len(starts)] = place


@helper
def _equal_bytes(data: Bytes, one: Any, other: Any, most: int) -> int:
    count = 0
    while count < most and data[np.uint64(one + count)] == data[np.uint64(other + count)]:
        count += 1
    return count


@jit_nogil
def _shared_length(data: Bytes, starts: Offsets, ends: Offsets, length: int) -> int:
    for row in range(len(starts)):
        length = _equal_bytes(data, starts[0], starts[row], min(length, i64(ends[row]) - starts[row]))
        if not length:
            break
    return length


@jit_nogil
def _number(data: Bytes, starts: Offsets, ends: Offsets, slots: Offsets, numbers: Any, firsts: Any) -> int:
    """`slots` is a hash table that holds one more than each distinct text's number. Returns -1 if it fills up."""
    count, mask = 0, len(slots) - 1
    for row in range(len(starts)):
        hashed, length = np.uint64(0), np.int64(ends[row]) - starts[row]
        for index in range(starts[row], ends[row]):
            hashed = (hashed ^ data[index]) * np.uint64(0x9E3779B97F4A7C15)
        slot = np.int64(hashed >> np.uint64(32)) & mask
        while slots[slot]:
            first = firsts[np.int64(slots[slot]) - 1]
            if (
                ends[first] - starts[first] == length
                and _equal_bytes(data, starts[first], starts[row], length) == length
            ):
                break
            slot = (slot + 1) & mask
        if not slots[slot]:
            if 2 * count > mask:
                return -1
            firsts[count], slots[slot] = row, count + 1
            count += 1
        numbers[row] = np.int64(slots[slot]) - 1
    return count


@jit_nogil
def _parse(data: Bytes, starts: Offsets, ends: Offsets, values: NDArray[np.float64]) -> bool:
    for row in range(len(starts)):
        index, end = i64(starts[row]), i64(ends[row])
        negative = index < end and data[index] == ord("-")
        value, scale, digits, in_fraction = 0.0, 1.0, 0, False
        for place in range(index + negative, end):
            digit = i64(data[np.uint64(place)]) - ord("0")
            if 0 <= digit <= 9:
                value, scale, digits = 10 * value + digit, 10 * scale if in_fraction else scale, digits + 1
            elif digit == ord(".") - ord("0") and not in_fraction:
                in_fraction = True
            else:
                return False
        if not 0 < digits < 100:
            return False
        values[row] = -value / scale if negative else value / scale
    return True
