"""Copies of a source's arrays that stay on the device, so that a batch of them crosses the bus as row numbers."""

import threading
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from gpuloader.backends.base import DeviceMemoryError
from gpuloader.backends.cuda.shortage import once
from gpuloader.backends.cuda.slot import Slot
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
