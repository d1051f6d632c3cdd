"""Device arrays. Their values can be had only through get() or DLPack."""

import ctypes
import math
import operator
import types

import numpy as np

from cupy import emulation
from cupy._memory import find, pooled
from cupy._streams import Device, Event, get_current_stream

_CUDA = 2  # DLPack's device type
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _queued(function):
    """An array operation as a kernel on the current stream. Its shape and type come from a run on junk."""

    def method(*arguments):
        if any(isinstance(argument, np.ndarray) and argument.ndim for argument in arguments):
            raise TypeError("Unsupported type <class 'numpy.ndarray'>")
        values = [argument._alias() if isinstance(argument, ndarray) else argument for argument in arguments]
        with np.errstate(all="ignore"):
            like = np.asarray(function(*values))
        result = ndarray(like.shape, like.dtype)
        target = result._alias()
        get_current_stream()._enqueue(lambda: np.copyto(target, function(*values)))
        return result

    return method


class ndarray:
    def __init__(self, shape, dtype=float, memptr=None):
        self.shape, self.dtype = tuple(np.atleast_1d(shape).tolist()), np.dtype(dtype)
        self.ndim, self.size = len(self.shape), math.prod(self.shape)
        self.nbytes = self.size * self.dtype.itemsize
        self.data = memptr or pooled(max(self.nbytes, 1))
        self.flags = types.SimpleNamespace(c_contiguous=True)
        self.device = Device(self.data.device_id)
        find(self.data.ptr, self.nbytes, self.device.id)

    def __len__(self):
        return self.shape[0]

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def get(self, stream=None):
        emulation.log.append(("download", self.nbytes))
        with Device(self.device.id):
            (stream or get_current_stream()).synchronize()
        return self._alias().copy()

    def astype(self, dtype):
        return _queued(np.ndarray.astype)(self, dtype)

    def view(self, dtype=None):
        if np.dtype(dtype).itemsize != self.dtype.itemsize:
            raise NotImplementedError("the emulator views arrays only as a type of the same size")
        return ndarray(self.shape, dtype, self.data)

    def __dlpack_device__(self):
        return _CUDA, self.device.id

    def __dlpack__(self, *, stream=None):
        """The memory as it is now, labelled as a GPU's. Queued work is not waited for."""
        if stream != -1 and (stream or 1) != (get_current_stream().ptr or 1):
            Event()  # CuPy orders the two streams by an event on the current GPU, which need not be the array's
        capsule = self._alias().__dlpack__()
        device = (ctypes.c_int32 * 2).from_address(_capsule_pointer(capsule, b"dltensor") + 8)
        device[:] = self.__dlpack_device__()
        return capsule

    def _alias(self):
        memory = (ctypes.c_ubyte * self.nbytes).from_address(self.data.ptr)
        memory.owner = self.data
        return np.frombuffer(memory, self.dtype).reshape(self.shape)


for _name in "add", "sub", "mul", "truediv", "floordiv", "mod", "pow":
    _function = getattr(operator, _name)
    setattr(ndarray, f"__{_name}__", _queued(_function))
    setattr(ndarray, f"__r{_name}__", _queued(lambda right, left, function=_function: function(left, right)))


def empty(shape, dtype=float):
    return ndarray(shape, dtype)


def asnumpy(a, stream=None):
    return a.get(stream) if isinstance(a, ndarray) else np.asarray(a)
