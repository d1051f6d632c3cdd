"""Adds up the CPU time that threads spend without the GIL: in compiled code that releases it, and in blocking waits.

Other calls that release it briefly, such as CuPy's launches, are not seen, so the rest is an upper bound.
"""

import ctypes
import queue
import threading
import time
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import binding
from numba import types

# Through the reader, since the jit module lies elsewhere in the release that `--against` compares with.
from gpuloader.sources.reader import fetch_add  # type: ignore[attr-defined]

_CLOCK = time.CLOCK_THREAD_CPUTIME_ID
_read_clock = types.ExternalFunction("clock_gettime", types.intc(types.intc, types.uintp))
_release = types.ExternalFunction("PyEval_SaveThread", types.uintp())
_acquire = types.ExternalFunction("PyEval_RestoreThread", types.void(types.uintp))
_counter = types.ExternalFunction("gil_clock_counter", types.CPointer(types.int64)())


class GilClock:
    """Make it before any compiled function is loaded. It changes the process for good."""

    def __init__(self, cupy: Any) -> None:
        self._compiled = ctypes.c_int64()
        self._waits: list[int] = []
        self._hooks = _hook_compiled_code(ctypes.addressof(self._compiled))
        timed_get = self._timed(plain_get := queue.SimpleQueue.get)

        def get(own: Any, *arguments: Any, **options: Any) -> Any:
            return (timed_get if own.empty() else plain_get)(own, *arguments, **options)

        queue.SimpleQueue = type("SimpleQueue", (queue.SimpleQueue,), {"get": get})  # type: ignore[misc, assignment]
        threading.Condition.wait = self._timed(threading.Condition.wait)  # type: ignore[method-assign]
        cupy.cuda.Event = type("Event", (cupy.cuda.Event,), {"synchronize": self._timed(cupy.cuda.Event.synchronize)})

    def seconds_without(self) -> float:
        """So far. It is right only while no other thread works."""
        return (self._compiled.value + sum(self._waits)) * 1e-9

    def _timed(self, wait: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            began = time.thread_time_ns()
            result = wait(*arguments, **options)
            self._waits.append(time.thread_time_ns() - began)
            return result

        return call


def _hook_compiled_code(counter: int) -> list[Any]:
    """Timing a whole call from Python would hide its dispatch and the boxing of its results, which hold the GIL."""

    @numba.njit  # type: ignore[untyped-decorator]
    def add_time(sign: int) -> None:
        now = np.empty(2, np.int64)
        _read_clock(_CLOCK, now.ctypes.data)
        fetch_add(numba.carray(_counter(), 1), 0, sign * (now[0] * 10**9 + now[1]))

    def release() -> Any:
        state = _release()
        add_time(-1)
        return state

    def acquire(state: int) -> None:
        _acquire(state)
        add_time(1)

    address = numba.cfunc(types.intp())(lambda: counter)
    binding.add_symbol(_counter.symbol, address.address)
    hooks = [numba.cfunc(_release.sig)(release), numba.cfunc(_acquire.sig)(acquire)]
    for function, hook in zip((_release, _acquire), hooks, strict=True):
        binding.add_symbol(function.symbol, hook.address)
    return [address, *hooks]
