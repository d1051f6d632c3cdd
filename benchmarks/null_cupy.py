"""A CuPy that does nothing, so that the CUDA back end's Python can be timed without a GPU. Batches hold no pixels."""

import ctypes
import itertools
import sys
from types import ModuleType
from typing import Any

import numpy as np

_DEVICE_TO_HOST = 2
_addresses = itertools.count(1 << 40, 1 << 32)
_memset = ctypes.PyDLL(None).memset
_memset.argtypes = ctypes.c_void_p, ctypes.c_int, ctypes.c_size_t


def _nothing(*_arguments: Any, **_options: Any) -> int:
    return 0


class _Handle:
    """A stream, an event or a module."""

    ptr = 0
    __enter__ = __exit__ = record = wait_event = synchronize = free_all_blocks = _nothing

    def __init__(self, *_arguments: Any, **_options: Any) -> None:
        pass

    def get_function(self, name: str) -> Any:
        return _nothing


class _Memory:
    def __init__(self, size: int) -> None:
        self.ptr, self.size = next(_addresses), size


class _View:
    """Memory that another object owns."""

    def __init__(self, ptr: int, size: int, owner: Any, device_id: int = 0) -> None:
        self.ptr, self.owner = ptr, owner


class _Array:
    def __init__(self, shape: Any, dtype: Any, memptr: Any) -> None:
        self.data, self.nbytes = memptr, 0


def _copy(target: int, source: int, size: int, kind: int, stream: int) -> None:
    if kind == _DEVICE_TO_HOST:  # the verdicts on the scans: all are sound
        _memset(target, 0, size)


def _module(name: str, **members: Any) -> Any:
    """Every other function that is asked of it does nothing."""

    def missing(member: str) -> Any:
        if member.startswith("__"):
            raise AttributeError(member)
        return vars(module).setdefault(member, _nothing)

    module = sys.modules[name] = ModuleType(name)
    vars(module).update(members, __getattr__=missing)
    return module


def install() -> None:
    stream = _Handle()
    runtime = {"memcpyAsync": _copy, "memcpyDeviceToHost": _DEVICE_TO_HOST, "memGetInfo": lambda: (1 << 40, 1 << 40)}
    cuda = _module(
        "cupy.cuda",
        runtime=_module("cupy.cuda.runtime", CUDARuntimeError=RuntimeError, getDeviceCount=lambda: 1, **runtime),
        driver=_module("cupy.cuda.driver"),
        nvtx=_module("cupy.cuda.nvtx"),
        Stream=_Handle,
        Event=_Handle,
        get_current_stream=lambda *_: stream,
        Memory=_Memory,
        UnownedMemory=_View,
        MemoryPointer=lambda memory, _: memory,
        PinnedMemory=lambda size: np.zeros(size, np.uint8),
        PinnedMemoryPointer=lambda memory, _: memory,
    )
    _module("cupy", cuda=cuda, ndarray=_Array, RawModule=_Handle, get_default_memory_pool=_Handle)
