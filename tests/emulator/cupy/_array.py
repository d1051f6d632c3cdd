"""Device arrays. Their values can be had only through get() or DLPack."""

import ctypes
import math

import numpy as np

from cupy import emulation
from cupy._memory import Memory, MemoryPointer, find
from cupy._streams import Device, get_current_stream

_CUDA = 2  # DLPack's device type
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class ndarray:
    def __init__(self, shape, dtype=float, memptr=None):
        self.shape, self.dtype = tuple(np.atleast_1d(shape).tolist()), np.dtype(dtype)
        self.ndim, self.size = len(self.shape), math.prod(self.shape)
        self.nbytes = self.size * self.dtype.itemsize
        self.data = memptr or MemoryPointer(Memory(max(self.nbytes, 1)), 0)
        self.device = Device(self.data.device_id)
        find(self.data.ptr, self.nbytes, self.device.id)

    def __len__(self):
        return self.shape[0]

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def get(self, stream=None):
        emulation.log.append(("download", self.nbytes))
        (stream or get_current_stream(self.device.id)).synchronize()
        return self._alias().copy()

    def view(self, dtype=None):
        if np.dtype(dtype).itemsize != self.dtype.itemsize:
            raise NotImplementedError("the emulator views arrays only as a type of the same size")
        return ndarray(self.shape, dtype, self.data)

    def __dlpack_device__(self):
        return _CUDA, self.device.id

    def __dlpack__(self, *, stream=None):
        """The memory as it is now, labelled as a GPU's. Queued work is not waited for."""
        capsule = self._alias().__dlpack__()
        device = (ctypes.c_int32 * 2).from_address(_capsule_pointer(capsule, b"dltensor") + 8)
        device[:] = self.__dlpack_device__()
        return capsule

    def _alias(self):
        memory = (ctypes.c_ubyte * self.nbytes).from_address(self.data.ptr)
        memory.owner = self.data
        return np.frombuffer(memory, self.dtype).reshape(self.shape)


def empty(shape, dtype=float):
    return ndarray(shape, dtype)


def asnumpy(a, stream=None):
    return a.get(stream) if isinstance(a, ndarray) else np.asarray(a)
