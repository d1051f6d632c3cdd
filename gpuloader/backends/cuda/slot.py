"""What one batch under way holds: a stream, pinned staging memory, and working memory on the device."""

import functools
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from gpuloader.backends.cuda.shortage import retrying
from gpuloader.core.byte_buffer import ByteBuffer, with_headroom

ARENA_ALIGNMENT = 256
_runtime = cupy.cuda.runtime


def _pinned_bytes(size: int) -> NDArray[np.uint8]:
    # Not from CuPy's pool, which rounds up to a power of two and never gives memory back.
    return np.frombuffer(cupy.cuda.PinnedMemoryPointer(cupy.cuda.PinnedMemory(size), 0), np.uint8, size)


class Slot:
    """Idle between batches, so its buffers can then be overwritten or replaced.

    With `arena_bytes` it holds just that much device memory, and hands it out anew for each part of a batch.
    `reclaim` frees idle memory, should the staging buffer find no room to grow.
    """

    def __init__(self, arena_bytes: int | None = None, reclaim: Callable[[], None] = lambda: None) -> None:
        # Decoding is short and a training step waits for it, so it goes before the model's kernels.
        self.stream = cupy.cuda.Stream(non_blocking=True, priority=-1)
        self.staging = ByteBuffer(functools.partial(retrying, reclaim, _pinned_bytes))
        self._done = cupy.cuda.Event(block=True, disable_timing=True)
        self._buffers: dict[str, Any] = {}
        self._arena = cupy.cuda.Memory(arena_bytes) if arena_bytes else None
        self._arena_used = 0
        self.reads_cached_pixels = False  # whether a job's extents may hold addresses

    def start_part(self) -> None:
        self._arena_used = 0

    def reserve(self, name: str, size: int) -> int:
        """The address of at least `size` bytes on the device, with any content."""
        if self._arena is None:
            return self.hold(name, size)
        start = -(-self._arena_used // ARENA_ALIGNMENT) * ARENA_ALIGNMENT
        self._arena_used = start + size
        if self._arena_used > self._arena.size:
            raise RuntimeError(f"{name} overruns the memory that was budgeted; this is a bug in gpuloader")
        return int(self._arena.ptr) + start

    def hold(self, name: str, size: int) -> int:
        """The same, for memory that outlasts the parts of a batch."""
        if name not in self._buffers or self._buffers[name].size < size:
            if name in self._buffers:
                self.wait()  # queued work may use it, and CUDA does not promise that cudaFree waits
                del self._buffers[name]
            self._buffers[name] = cupy.cuda.Memory(with_headroom(size))
        address: int = self._buffers[name].ptr
        return address

    def zeroed(self, name: str, size: int) -> int:
        address = self.reserve(name, size)
        _runtime.memsetAsync(address, 0, size, self.stream.ptr)
        return address

    def upload(self, address: int, offset: int, size: int) -> None:
        source = self.staging.address + offset
        _runtime.memcpyAsync(address, source, size, _runtime.memcpyHostToDevice, self.stream.ptr)

    def copy(self, target: int, source: int, size: int) -> None:
        if size:  # an empty array's address may be null
            _runtime.memcpyAsync(target, source, size, _runtime.memcpyDeviceToDevice, self.stream.ptr)

    def download(self, offset: int, address: int, size: int) -> None:
        target = self.staging.address + offset
        _runtime.memcpyAsync(target, address, size, _runtime.memcpyDeviceToHost, self.stream.ptr)

    def wait(self) -> None:
        """Sleep until the queued work is done. Waiting on the stream itself would spin."""
        self._done.record(self.stream)
        self._done.synchronize()
