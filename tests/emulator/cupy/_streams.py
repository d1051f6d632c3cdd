"""Devices, streams and events. Work runs only when something waits for it."""

import collections
import itertools
import os
import threading
import time
import types
import weakref

from cupy import emulation
from cupy.emulation import EmulationError

_handles = itertools.count(1)
_by_handle = weakref.WeakValueDictionary()


class _CudaError(RuntimeError):
    def __init__(self, status):
        super().__init__(self._texts[status])
        self.status = status


class CUDARuntimeError(_CudaError):
    _texts = types.MappingProxyType(
        {
            2: "cudaErrorMemoryAllocation: out of memory",
            3: "cudaErrorInitializationError: initialization error",
            100: "cudaErrorNoDevice: no CUDA-capable device is detected",
        }
    )


class CUDADriverError(_CudaError):
    _texts = types.MappingProxyType({3: "CUDA_ERROR_NOT_INITIALIZED: initialization error"})


class _ThreadState(threading.local):
    def __init__(self):
        self.context = None  # the GPU whose context is bound
        self.chosen = 0  # the GPU that the runtime falls to without one
        self.streams = collections.defaultdict(list)


_thread = _ThreadState()


def initialise():
    """What nearly every call of CUDA's runtime does first."""
    if emulation.forked_too_late:
        raise CUDARuntimeError(3)
    if not emulation.device_count or os.environ.get("CUDA_VISIBLE_DEVICES") == "":
        raise CUDARuntimeError(100)
    emulation.initialised = True


def _after_fork():
    emulation.forked_too_late |= emulation.initialised
    emulation.initialised = False


os.register_at_fork(after_in_child=_after_fork)


def get_device():
    if not emulation.initialised:
        initialise()
    return _thread.chosen if _thread.context is None else _thread.context


def current_device():
    """For calls that need a context: a thread without one is given one."""
    device = get_device()
    if _thread.context is None:
        set_device(device)
    return device


def set_device(device):
    """Like cudaSetDevice, this creates the device's context, which costs hundreds of megabytes."""
    initialise()
    if not 0 <= device < emulation.device_count:
        raise EmulationError(f"there is no GPU {device}")
    if device != _thread.context:
        emulation.contexts.add(device)
    _thread.context = _thread.chosen = device


def get_context():
    if not emulation.initialised:
        raise CUDADriverError(3)
    return 0 if _thread.context is None else _thread.context + 1


def set_context(handle):
    if not handle and _thread.context == _thread.chosen == 0:
        raise EmulationError("CuPy binds a context to a thread only once, so its next launch would fail")
    _thread.context = handle - 1 if handle else None


class Device:
    def __init__(self, device=None):
        self.id = get_device() if device is None else device

    def __enter__(self):
        self._before, self._had_context = get_device(), _thread.context is not None
        set_device(self.id)
        return self

    def __exit__(self, *exception):
        if self._had_context:  # which is not created anew
            _thread.context = self._before
        set_device(self._before)


class Stream:
    def __init__(self, null=False, non_blocking=False, ptds=False, priority=None):
        self.ptr, self.device_id = (0, -1) if null else (next(_handles), current_device())
        self._queue, self._queued, self._finished = collections.deque(), 0, 0
        _by_handle[self.ptr] = self

    def __enter__(self):
        _thread.streams[current_device()].append(self)
        return self

    def __exit__(self, *exception):
        _thread.streams[current_device()].pop()

    def record(self, event=None):
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event):
        # Like CUDA, this takes the event as it is now; recording it again changes nothing.
        if mark := event._mark:
            self._enqueue(lambda: mark[0]._run(mark[1]))

    def synchronize(self):
        self._run(self._queued)

    def _enqueue(self, work):
        if self.device_id not in (-1, current_device()):
            raise EmulationError(f"a stream of GPU {self.device_id} is used while GPU {current_device()} is current")
        self._append(work)

    def _append(self, work):
        with emulation.lock:
            self._queue.append(work)
            self._queued += 1

    def _run(self, count):
        with emulation.lock:
            while self._finished < count:
                self._finished += 1
                self._queue.popleft()()


Stream.null = Stream(null=True)


def get_current_stream(device_id=-1):
    entered = _thread.streams[get_device() if device_id < 0 else device_id]
    return entered[-1] if entered else Stream.null


def synchronize_device():
    for reference in _by_handle.valuerefs():
        if (stream := reference()) and stream.device_id in (-1, current_device()):
            stream.synchronize()


def discard_queued_work():
    with emulation.lock:
        for stream in filter(None, (reference() for reference in _by_handle.valuerefs())):
            stream._queue.clear()
            stream._finished = stream._queued


def from_handle(handle):
    return _by_handle[handle]


class Event:
    def __init__(self, block=False, disable_timing=False, interprocess=False):
        self._mark, self._device = None, current_device()
        self._timed, self._times = not disable_timing, []

    @property
    def done(self):
        return not self._mark or self._mark[0]._finished >= self._mark[1]

    def record(self, stream=None):
        stream = stream or get_current_stream()
        if stream.device_id not in (-1, self._device):
            raise EmulationError("an event is recorded on a stream of another GPU")
        if self._timed:
            self._times = times = []
            stream._append(lambda: times.append(time.perf_counter()))
        self._mark = stream, stream._queued

    def synchronize(self):
        if self._mark:
            self._mark[0]._run(self._mark[1])


def get_elapsed_time(start_event, end_event):
    """The milliseconds that the CPU took."""
    if not (start_event._times and end_event._times):
        raise EmulationError("an event has no time: it is not reached yet, or was made with disable_timing")
    return 1e3 * (end_event._times[0] - start_event._times[0])
