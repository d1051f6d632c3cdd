"""Batches as CuPy arrays, in memory that is reused only once the consumer is done with it.

CuPy's own pool knows nothing of the consumer: it would let a dropped batch be overwritten while the model's
queued kernels still read it. Here a buffer is lent, released when its last array is dropped, fenced at the
next hand-over, and written again only behind that fence.
"""

import functools
import math
import threading
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import cupy
import numpy as np

from gpuloader.backends.cuda.device import on_gpu

_Queues = defaultdict[int, deque["_Buffer"]]
# Each batch under way may have yet to take its buffer. Freeing that and allocating it anew would stall the device.
_LEAST_IDLE = 8


class _Buffer:
    def __init__(self, size: int) -> None:
        self.memory = cupy.cuda.Memory(size)
        self.fences: list[Any] = []


# Held here and not by their loans: if a loan ends in a reference cycle, its buffer must outlive it.
_lent: dict[object, _Buffer] = {}


class _Loan:
    """Lives for as long as any array or DLPack capsule uses the buffer."""

    def __init__(self, buffer: _Buffer, released: deque[_Buffer]) -> None:
        _lent[weakref.ref(self, functools.partial(_give_back, _lent, weakref.ref(released)))] = buffer


def _give_back(lent: dict[object, _Buffer], queue: "weakref.ref[deque[_Buffer]]", loan: object) -> None:
    # This can run on any thread at any moment, so it takes no lock, and while Python exits, so it reads no global.
    buffer = lent.pop(loan)
    if (released := queue()) is not None and len(released) < (released.maxlen or 0):
        released.append(buffer)


class RecyclingAllocator:
    """`drain` is for consumers whose stream is unknown: it blocks until their queued work is done.

    For each field, `spares` buffers may wait for a fence, and about as many for reuse. More are freed.
    """

    def __init__(self, gpu: int, spares: int, drain: Callable[[], None] | None = None) -> None:
        self._gpu, self._drain = gpu, drain
        self._lock = threading.Lock()
        self._readers: dict[int, Any] = {}  # by address, the consumer's stream at delivery
        self._released: _Queues = defaultdict(lambda: deque(maxlen=spares))
        self._idle: _Queues = defaultdict(lambda: deque(maxlen=max(spares, _LEAST_IDLE)))
        self._largest: dict[int, int] = {}  # by field, in bytes

    def allocate(self, field: int, shape: tuple[int, ...], dtype: np.dtype[Any], stream: Any) -> tuple[Any, int]:
        size = max(math.prod(shape) * dtype.itemsize, 1)  # so that an empty array too has an address
        with self._lock:
            buffer = self._idle[field].popleft() if self._idle[field] else None
            self._largest[field] = largest = max(self._largest.get(field, 0), size)
            if buffer is None:
                buffer = _Buffer(size)
            elif buffer.memory.size < size:
                # Fields of objects and padded images vary in size, and each cudaFree stalls the device.
                buffer = None  # freed before its successor is allocated
                buffer = _Buffer(largest)
            loan = _Loan(buffer, self._released[field])
        for fence in buffer.fences:
            stream.wait_event(fence)
        address = buffer.memory.ptr
        memory = cupy.cuda.UnownedMemory(address, size, loan, self._gpu)
        return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0)), address

    def hand_over(self, arrays: Sequence[Any]) -> None:
        with on_gpu(self._gpu):
            current = cupy.cuda.get_current_stream()
            for array in arrays:
                self._readers[array.data.ptr] = current
            released, readers = [], {current.ptr: current}
            for field, queue in list(self._released.items()):
                while queue:
                    released.append((field, buffer := queue.popleft()))
                    reader = self._readers.pop(buffer.memory.ptr, current)
                    readers[reader.ptr] = reader
            fences = self._fence(readers.values()) if released else []
            for field, buffer in released:
                buffer.fences = fences
                self._idle[field].append(buffer)

    def reclaim(self) -> None:
        # Buffers still on loan find no queue to return to, and are freed. cudaFree waits for the device.
        with self._lock:
            self._released.clear()
            self._idle.clear()
            self._readers.clear()
            self._largest.clear()

    def release(self) -> None:
        self.reclaim()

    def _fence(self, streams: Iterable[Any]) -> list[Any]:
        if self._drain:
            self._drain()
            return []
        return [stream.record(cupy.cuda.Event(disable_timing=True)) for stream in streams]
