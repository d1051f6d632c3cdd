"""A stand-in for the part of PyTorch that needs a GPU, on the emulator's memory and streams.

Like PyTorch it initialises CUDA at the first use, keeps freed blocks for the stream that allocated them, and reuses
one at once unless `record_stream` has named another stream that is still busy. As in deterministic mode, each
allocation queues a fill. Public names are PyTorch's own; those with an underscore are for tests.
"""

import contextlib
import ctypes
import math
import threading
import types
import weakref
from collections import deque
from unittest import mock

import cupy
import torch
from cupy import emulation
from cupy._streams import _thread, from_handle

FILL = 0xEE


def _number(device):
    return cupy.cuda.runtime.getDevice() if device is None else getattr(device, "index", device)


@contextlib.contextmanager
def _on(gpu):
    """PyTorch's device guard, which creates no context on the GPU that it comes from."""
    before, _thread.context = _thread.context, gpu
    try:
        yield
    finally:
        _thread.context = before


class Event:
    def __init__(self):
        self._event = None

    def record(self, stream=None):
        with _on(stream.device_index):
            self._event = stream._stream.record()

    def wait(self, stream=None):
        if self._event:
            stream._stream.wait_event(self._event)


class _Stream:
    def __init__(self, stream, gpu):
        self._stream, self.device_index, self.cuda_stream = stream, gpu, stream.ptr

    def wait_stream(self, stream):
        (event := Event()).record(stream)
        event.wait(self)

    def synchronize(self):
        self._stream.synchronize()


class _Block:
    def __init__(self, size, stream):
        self.memory, self.stream = cupy.cuda.Memory(size), stream
        self.readers, self.fences = set(), []

    def record_stream(self, s):
        # By now the fill has run: before the loader's kernels if they waited for it, else over their work.
        self.stream.synchronize()
        self.readers.add(s._stream)


class Cuda:
    Event, OutOfMemoryError = Event, torch.cuda.OutOfMemoryError

    def __init__(self):
        self._initialised, self._thread, self._lock = False, threading.local(), threading.Lock()
        self._idle, self._blocks = deque(), weakref.WeakSet()
        self._limit = math.inf  # bytes, as set_per_process_memory_fraction would set them

    def is_available(self):
        return cupy.cuda.runtime.getDeviceCount() > 0

    def device_count(self):
        return emulation.device_count  # from NVML, which initialises nothing

    def is_initialized(self):
        return self._initialised

    def current_device(self):
        self._initialise()
        return cupy.cuda.runtime.getDevice()

    def set_device(self, device):
        self._initialise()
        cupy.cuda.runtime.setDevice(_number(device))

    def Stream(self, device=None):
        self._initialise()
        with _on(gpu := _number(device)):
            return _Stream(cupy.cuda.Stream(non_blocking=True), gpu)

    def ExternalStream(self, stream_ptr, device=None):
        self._initialise()
        return _Stream(from_handle(stream_ptr), _number(device))

    def default_stream(self, device=None):
        self._initialise()
        return _Stream(cupy.cuda.Stream.null, _number(device))

    def current_stream(self, device=None):
        return vars(self._thread).get(_number(device)) or self.default_stream(device)

    def set_stream(self, stream):
        self.set_device(stream.device_index)
        vars(self._thread)[stream.device_index] = stream

    @contextlib.contextmanager
    def stream(self, stream):
        before = self.current_stream(stream.device_index)
        with _on(stream.device_index):
            self.set_stream(stream)
            try:
                yield
            finally:
                self.set_stream(before)

    def memory_reserved(self, device=None):
        return sum(block.memory.size for block in list(self._blocks))

    def empty_cache(self):
        with self._lock:
            self._free_idle()

    def _initialise(self):
        cupy.cuda.runtime.getDeviceCount()
        self._initialised = True

    def _free_idle(self):
        for _ in range(len(self._idle)):
            for fence in self._idle.popleft().fences:
                fence.synchronize()

    def _take(self, size, stream):
        with self._lock:
            for block in [self._idle[place] for place in range(len(self._idle))]:
                fits = (block.stream, block.memory.device_id) == (stream._stream, stream.device_index)
                if fits and size <= block.memory.size <= 2 * size and all(fence.done for fence in block.fences):
                    self._idle.remove(block)
                    return block
            block = None
            for _ in range(2):
                with contextlib.suppress(MemoryError):
                    if self.memory_reserved() + size <= self._limit:
                        self._blocks.add(block := _Block(size, stream._stream))
                        return block
                self._free_idle()
        raise self.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {size} bytes")

    def _give_back(self, block):
        # This runs on any thread at any moment, so it takes no lock.
        with _on(block.memory.device_id):
            block.fences = [reader.record() for reader in block.readers if reader is not block.stream]
        block.readers = set()
        self._idle.append(block)


class Torch:
    def __init__(self):
        self.cuda, self.version = Cuda(), types.SimpleNamespace(cuda="13.0")

    def __getattr__(self, name):
        return getattr(torch, name)

    @contextlib.contextmanager
    def _moving(self):
        """Has `Tensor.to` leave tensors on the CPU, and note in `_moves` their shapes and where they were to go."""
        real, self._moves = torch.Tensor.to, []

        def to(tensor, *arguments, **options):
            if arguments and isinstance(arguments[0], str | torch.device):
                self._moves.append((tuple(tensor.shape), str(arguments[0])))
                arguments = "cpu", *arguments[1:]
            return real(tensor, *arguments, **options)

        with mock.patch.object(torch.Tensor, "to", to):
            yield

    def empty(self, size, *, dtype=None, device=None):
        stream, count = self.cuda.current_stream(device), math.prod(size) * dtype.itemsize
        with _on(stream.device_index):
            block = self.cuda._take(max(count, 1), stream)
            cupy.cuda.runtime.memsetAsync(block.memory.ptr, FILL, count, stream.cuda_stream)
        memory = (ctypes.c_ubyte * block.memory.size).from_address(block.memory.ptr)
        weakref.finalize(memory, self.cuda._give_back, block).atexit = False
        tensor = torch.frombuffer(memory, dtype=torch.uint8)[:count].view(dtype).view(size)
        tensor.record_stream = block.record_stream
        return tensor
