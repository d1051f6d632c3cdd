"""Host memory that a batch's bytes are gathered in."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

ALIGNMENT = 64
EXTENT = np.dtype([("start", np.int64), ("length", np.int64), ("status", np.int64)])  # of a file in a buffer
_FEW_BYTES = 1 << 18


def aligned_bytes(size: int) -> NDArray[np.uint8]:
    """TensorFlow aborts on tensors that are less aligned, and JAX copies them."""
    spacious = np.empty(size + ALIGNMENT, np.uint8)
    start = -spacious.ctypes.data % ALIGNMENT
    return spacious[start : start + size]


def with_headroom(size: int) -> int:
    """Batches differ in size; headroom makes growing rare."""
    return size + size // 4 + 4096


class ByteBuffer:
    def __init__(self, allocate: Callable[[int], NDArray[np.uint8]] = aligned_bytes) -> None:
        self._allocate = allocate
        self.data = np.empty(0, np.uint8)
        self.address = self.used = 0

    def reserve(self, size: int) -> None:
        if size > len(self.data):
            larger = self._allocate(with_headroom(size))
            larger[: self.used] = self.data[: self.used]
            self.data, self.address = larger, larger.ctypes.data

    def extend(self, size: int) -> int:
        """Take `size` more bytes and return their aligned offset. `data` may move."""
        start = -(-self.used // ALIGNMENT) * ALIGNMENT
        if start + size > len(self.data):
            self.reserve(start + size)
        self.used = start + size
        return start

    def append(self, array: NDArray[Any]) -> int:
        start = self.extend(array.nbytes)
        if array.nbytes < _FEW_BYTES:
            # Unlike NumPy's assignment, this keeps the GIL, which is the cheaper way for so little.
            self.data.data[start : self.used] = array.tobytes()
        else:
            self.data[start : self.used].view(array.dtype).reshape(array.shape)[...] = array
        return start
