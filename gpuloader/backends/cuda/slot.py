"""What one batch under way holds: a stream, pinned staging memory, and working memory on the device."""

from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from gpuloader.backends.byte_buffer import ByteBuffer, with_headroom

_runtime = cupy.cuda.runtime


def _pinned_bytes(size: int) -> NDArray[np.uint8]:
    # Not from CuPy's pool, which rounds up to a power of two and never gives memory back.
    return np.frombuffer(cupy.cuda.PinnedMemoryPointer(cupy.cuda.PinnedMemory(size), 0), np.uint8, size)


class Slot:
    """Idle between batches, so its buffers can then be overwritten or replaced."""

    def __init__(self) -> None:
        # Decoding is short and a training step waits for it, so it goes before the model's kernels.
        self.stream = cupy.cuda.Stream(non_blocking=True, priority=-1)
        self.staging = ByteBuffer(_pinned_bytes)
        self._done = cupy.cuda.Event(block=True, disable_timing=True)
        self._buffers: dict[str, Any] = {}

    def reserve(self, name: str, size: int) -> int:
        """The address of at least `size` bytes on the device, with any content."""
        if name not in self._buffers or self._buffers[name].size < size:
            self._buffers.pop(name, None)
            self._buffers[name] = cupy.cuda.Memory(with_headroom(size))
        return int(self._buffers[name].ptr)

    def zeroed(self, name: str, size: int) -> int:
        address = self.reserve(name, size)
        _runtime.memsetAsync(address, 0, size, self.stream.ptr)
        return address

    def upload(self, address: int, offset: int, size: int) -> None:
        source = self.staging.data.ctypes.data + offset
        _runtime.memcpyAsync(address, source, size, _runtime.memcpyHostToDevice, self.stream.ptr)

    def download(self, offset: int, address: int, size: int) -> None:
        target = self.staging.data.ctypes.data + offset
        _runtime.memcpyAsync(target, address, size, _runtime.memcpyDeviceToHost, self.stream.ptr)

    def wait(self) -> None:
        """Sleep until the queued work is done. Waiting on the stream itself would spin."""
        self._done.record(self.stream)
        self._done.synchronize()
