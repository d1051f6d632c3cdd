"""Batches as CuPy arrays, in memory that is reused only once the consumer is done with it.

CuPy's own pool knows nothing of the consumer: it would let a dropped batch be overwritten while the model's
queued kernels still read it. Here a buffer is lent, released when its last array is dropped, fenced at the
next hand-over, and written again only behind that fence.
"""

import math
import threading
import weakref
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np

_SPARES = 8  # of each kind; more are freed


class _Buffer:
    def __init__(self, kind: tuple[str, int]) -> None:
        self.kind = kind
        self.memory = cupy.cuda.Memory(kind[1])
        self.reader: Any = None  # the consumer's stream at delivery
        self.fences: list[Any] = []


class _Loan:
    """Owns a buffer for as long as any array or DLPack capsule uses it."""

    def __init__(self, buffer: _Buffer, released: deque[_Buffer]) -> None:
        self._buffer, self._released = buffer, weakref.ref(released)

    def __del__(self) -> None:
        # This can run on any thread at any moment, so it takes no lock and makes no CUDA call.
        if (released := self._released()) is not None:
            released.append(self._buffer)


class RecyclingAllocator:
    """`drain` is for consumers whose stream is unknown: it blocks until their queued work is done."""

    def __init__(self, gpu: int, drain: Callable[[], None] | None = None) -> None:
        self._gpu, self._drain = gpu, drain
        self._lock = threading.Lock()
        self._lent: weakref.WeakValueDictionary[int, _Buffer] = weakref.WeakValueDictionary()
        self._released: deque[_Buffer] = deque()
        self._idle: defaultdict[tuple[str, int], deque[_Buffer]] = defaultdict(lambda: deque(maxlen=_SPARES))

    def allocate(self, field: str, shape: tuple[int, ...], dtype: np.dtype[Any], stream: Any) -> tuple[Any, int]:
        kind = field, _size_class(math.prod(shape) * dtype.itemsize)
        with self._lock:
            buffer = self._idle[kind].popleft() if self._idle[kind] else None
        buffer = buffer or _Buffer(kind)
        for fence in buffer.fences:
            stream.wait_event(fence)
        address = buffer.memory.ptr
        self._lent[address] = buffer
        memory = cupy.cuda.UnownedMemory(address, kind[1], _Loan(buffer, self._released), self._gpu)
        return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0)), address

    def hand_over(self, arrays: list[Any]) -> None:
        with cupy.cuda.Device(self._gpu):
            current = cupy.cuda.get_current_stream()
            for array in arrays:
                self._lent[array.data.ptr].reader = current
            if released := [self._released.popleft() for _ in range(len(self._released))]:
                fences = self._fence([current, *(buffer.reader for buffer in released if buffer.reader)])
                with self._lock:
                    for buffer in released:
                        buffer.fences = fences
                        self._idle[buffer.kind].append(buffer)

    def release(self) -> None:
        # Buffers still on loan find no queue to return to, and are freed. cudaFree waits for the device.
        self._released = deque()
        self._idle.clear()

    def _fence(self, streams: list[Any]) -> list[Any]:
        if self._drain:
            self._drain()
            return []
        distinct = {stream.ptr: stream for stream in streams}.values()
        return [stream.record(cupy.cuda.Event(disable_timing=True)) for stream in distinct]


def _size_class(size: int) -> int:
    """Rounded up by at most an eighth, so that images of their own sizes share buffers."""
    step = max(1 << size.bit_length() >> 4, 512)
    return -(-size // step) * step
