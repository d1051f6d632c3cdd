"""Queues launches whose arguments have been checked."""

import contextlib
import ctypes

import numpy as np

from cupy import emulation
from cupy._array import ndarray
from cupy._build import build_kernels
from cupy._memory import find
from cupy._probes import active_probe
from cupy._streams import current_device, get_current_stream
from cupy.emulation import EmulationError

_FAULTS = {1: "some lanes of a warp skip a warp operation", 2: "some threads of a block skip a barrier"}
_MAX_GRID = (2**31 - 1, 65535, 65535)


class RawModule:
    def __init__(self, code=None, *, options=()):
        self.code, self.options = code, options

    def get_function(self, name):
        return RawKernel(self.code, name, self.options)


class RawKernel:
    def __init__(self, code, name, options=()):
        self._probe = active_probe(code, name)
        library = self._probe.library if self._probe else build_kernels(code, emulation.sanitize, None)
        self.name, self._launch = name, library[f"launch_{name}"]
        self._max_threads = library[f"bound_{name}"]()
        text = ctypes.create_string_buffer(256)
        library[f"describe_{name}"](text)
        self._parameters = [(chr(kind), size) for kind, size in zip(text.value[::2], text.value[1::2], strict=True)]

    def __call__(self, grid, block, args):
        grid = [max(size, 1) for size in (*grid, 1, 1)[:3]]  # as CuPy does
        if any(size > limit for size, limit in zip(grid, _MAX_GRID, strict=True)):
            raise EmulationError(f"{self.name}: the grid {grid} is too large")
        if len(block) != 1 or not 1 <= block[0] <= self._max_threads:
            raise EmulationError(f"{self.name}: the block {block} is not 1 to {self._max_threads} threads in a row")
        if len(args) != len(self._parameters):
            raise EmulationError(f"{self.name} takes {len(self._parameters)} arguments, not {len(args)}")
        values, held = zip(*(self._check(index, value) for index, value in enumerate(args)), strict=True)
        shape = (ctypes.c_uint * 4)(*grid, block[0])

        def run(held=held):
            pointers = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
            with self._probe.counting(held) if self._probe else contextlib.nullcontext():
                if fault := self._launch(pointers, shape, emulation.backwards):
                    raise EmulationError(f"{self.name}: {_FAULTS[fault]}")

        emulation.log.append(("launch", self.name))
        get_current_stream()._enqueue(run)

    def _check(self, index, argument):
        """The argument's bytes as CuPy would pass them, and the allocation that it points into."""
        kind, size = self._parameters[index]
        is_array = isinstance(argument, ndarray)
        value = np.array(np.uint64(argument.data.ptr) if is_array else argument)
        wanted = np.dtype(np.uint64 if kind == "p" else f"{kind}{size}")
        if isinstance(argument, np.ndarray) or value.dtype != wanted or (is_array and kind != "p"):
            given, taken = type(argument).__name__, "a pointer" if kind == "p" else wanted
            raise EmulationError(f"{self.name}: argument {index} is {given}, but the kernel takes {taken}")
        if kind != "p":
            return value, None
        if int(value) % size:
            raise EmulationError(f"{self.name}: argument {index} is not aligned to {size} bytes")
        return value, find(int(value), 0, current_device())
