"""Memory for batches, reused once nothing refers to it: fresh pages cost as much as the resize."""

import weakref
from collections import deque

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.byte_buffer import aligned_bytes


class BatchMemory:
    def __init__(self, spares: int) -> None:
        self._released: deque[NDArray[np.uint8]] = deque(maxlen=spares)

    def take(self, size: int) -> NDArray[np.uint8]:
        try:
            buffer = self._released.pop()
        except IndexError:
            buffer = None
        if buffer is None or not size <= len(buffer) <= 2 * size:
            buffer = aligned_bytes(size)
        # Through a memoryview, so that every view and tensor holds the loan and not just the buffer.
        loan = np.frombuffer(buffer.data, np.uint8, size)
        weakref.finalize(loan, _give_back, weakref.ref(self._released), buffer).atexit = False
        return loan

    def release(self) -> None:
        self._released = deque(maxlen=self._released.maxlen)


def _give_back(queue: "weakref.ref[deque[NDArray[np.uint8]]]", buffer: NDArray[np.uint8]) -> None:
    if (released := queue()) is not None:
        released.append(buffer)
