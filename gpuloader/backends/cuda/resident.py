"""Copies of a source's arrays and of cached images that stay on the device, so that only their places cross the bus."""

import itertools
import threading
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from gpuloader.backends.base import DeviceMemoryError
from gpuloader.backends.cuda.shortage import once
from gpuloader.backends.cuda.slot import Slot
from gpuloader.core.byte_buffer import ALIGNMENT
from gpuloader.plan.cached import CachedPixels, pixel_bytes
from gpuloader.plan.rgb import rgb_pitch, rgb_rows

_SHARE_OF_FREE_MEMORY = 0.25
_UPLOAD_BYTES = 1 << 24


class Resident:
    def __init__(self, allowed: bool) -> None:
        self._allowed, self._lock = allowed, threading.Lock()
        self._copies: dict[tuple[int, bool], Any] = {}

    def address(self, array: NDArray[Any], as_rgb_rows: bool = False) -> int | None:
        """None if the array does not fit. The first call uploads it."""
        with self._lock:
            if (key := (id(array), as_rgb_rows)) not in self._copies:
                try:
                    self._copies[key] = once(_upload, array, as_rgb_rows) if self._allowed else None
                except DeviceMemoryError:
                    self._copies[key] = None
            return None if self._copies[key] is None else int(self._copies[key].ptr)

    def release(self) -> None:
        self._copies.clear()

    def forbid(self) -> None:
        self._allowed = False


class ResidentPixels:
    """What cache() has kept, image by image as batches first need them, until its share of the device is used up."""

    def __init__(self, allowed: bool) -> None:
        self._allowed, self._lock = allowed, threading.Lock()
        self._addresses: dict[int, int] = {}  # by an image's start on the host
        self._blocks: list[Any] = []
        self._held = self._free = 0  # the bytes of all blocks, and those left in the last

    def addresses(self, cached: CachedPixels, slot: Slot) -> NDArray[np.int64]:
        """0 for an image that does not fit."""
        if not (found := self._found(cached)).all() and self._allowed:
            with self._lock:
                self._add(cached.at(self._found(cached) == 0), slot)
            return self._found(cached)
        return found

    def release(self) -> None:
        self._addresses, self._blocks, self._held, self._free = {}, [], 0, 0

    def forbid(self) -> None:
        self._allowed = False

    def _found(self, cached: CachedPixels) -> NDArray[np.int64]:
        return np.fromiter(map(self._addresses.get, cached.starts.tolist(), itertools.repeat(0)), np.int64)

    def _add(self, cached: CachedPixels, slot: Slot) -> None:
        lengths = dict(zip(cached.starts.tolist(), pixel_bytes(cached.sizes).tolist(), strict=True))
        size = sum(-(-length // ALIGNMENT) * ALIGNMENT for length in lengths.values())
        if not size or (size > self._free and not self._grow(size)):
            return
        staging, used = slot.staging, slot.staging.used
        first, address = staging.extend(0), int(self._blocks[-1].ptr) + self._blocks[-1].size - self._free
        staging.reserve(first + size)
        added = {at: address + staging.append(cached.data[at : at + length]) - first for at, length in lengths.items()}
        slot.upload(address, first, staging.used - first)
        slot.wait()  # since the streams of other batches may read them from now on
        staging.used, self._free = used, self._free - size
        self._addresses.update(added)

    def _grow(self, least: int) -> bool:
        """It asks each time, since the model takes its memory only after the first batches."""
        room = int(_SHARE_OF_FREE_MEMORY * (cupy.cuda.runtime.memGetInfo()[0] + self._held)) - self._held
        if least > room:
            return False
        size = max(least, min(self._held // 8, room) // ALIGNMENT * ALIGNMENT)
        try:
            self._blocks.append(once(cupy.cuda.Memory, size))
        except DeviceMemoryError:
            return False
        self._held, self._free = self._held + size, size
        return True


def _upload(array: NDArray[Any], as_rgb_rows: bool) -> Any:
    row_bytes = array.shape[1] * rgb_pitch(array.shape[2]) if as_rgb_rows else array[0].nbytes
    if len(array) * row_bytes > _SHARE_OF_FREE_MEMORY * cupy.cuda.runtime.memGetInfo()[0]:
        return None
    memory, slot, step = cupy.cuda.Memory(len(array) * row_bytes), Slot(), max(_UPLOAD_BYTES // row_bytes, 1)
    for first in range(0, len(array), step):
        rows, slot.staging.used = np.asarray(array[first : first + step]), 0
        start = rgb_rows(rows.reshape(-1, *rows.shape[2:]), slot.staging) if as_rgb_rows else slot.staging.append(rows)
        slot.upload(memory.ptr + first * row_bytes, start, len(rows) * row_bytes)
        slot.wait()
    return memory
