"""A stand-in for the part of JAX that needs a GPU: its devices, and taking the emulator's arrays through DLPack.

Like XLA on a GPU it lets go of a source as soon as its reader is queued. The reader counts as running only some
copies later, or when it is waited for, and a source that was changed or freed by then is an error.
"""

import ctypes
import types
from collections import deque
from typing import NamedTuple

import cupy
import jax
import numpy as np
from cupy._array import _CUDA, _capsule_pointer
from cupy._memory import find
from cupy.emulation import EmulationError

LAG = 16  # copies that stay queued
_CPU, _XLA_STREAM = 1, 0x5EED


class Gpu(NamedTuple):
    id: int
    local_hardware_id: int
    platform: str = "gpu"


class _OnCpu:
    """A GPU's DLPack capsule, relabelled."""

    def __init__(self, capsule):
        (ctypes.c_int32 * 2).from_address(_capsule_pointer(capsule, b"dltensor") + 8)[:] = _CPU, 0
        self._capsule = capsule

    def __dlpack_device__(self):
        return _CPU, 0

    def __dlpack__(self, **_):
        return self._capsule


class Token:
    def __init__(self, sources):
        self._sources = sources  # the GPU, address and content of each array that is still to be read

    def is_ready(self):
        return not self._sources

    def block_until_ready(self):
        while self._sources:
            gpu, address, content = self._sources.pop()
            find(address, len(content), gpu)
            if ctypes.string_at(address, len(content)) != content:
                raise EmulationError("a batch was overwritten before JAX had copied it")
        return self


class Jax:
    Device = jax.Device | Gpu

    def __init__(self):
        self.dlpack = types.SimpleNamespace(from_dlpack=self._from_dlpack)
        self._imported, self._queued = [], deque()

    def __getattr__(self, name):
        return getattr(jax, name)

    def local_devices(self, process_index=None, backend=None):
        if backend == "cpu":
            return jax.local_devices(process_index, backend)
        return [Gpu(number, number) for number in range(cupy.cuda.runtime.getDeviceCount())]

    def late(self, copy):
        """The plugin's jitted copy, with a token that is ready as late as a GPU's may be."""

        def run(*arguments):
            result, _ = jax.block_until_ready(copy(*arguments))
            self._queued.append(Token(self._imported))
            self._imported = []
            while len(self._queued) > LAG:
                self._queued.popleft().block_until_ready()
            return result, self._queued[-1]

        return run

    def on_gpus(self, resolve):
        """The plugin's choice of a device, seeing a sharding's devices as GPUs."""

        def run(device, sharding):
            gpus = sharding and {Gpu(each.id, each.id) for each in sharding.addressable_devices}
            return resolve(device, sharding and types.SimpleNamespace(addressable_devices=gpus))

        return run

    def _from_dlpack(self, external_array):
        kind, gpu = external_array.__dlpack_device__()
        if kind != _CUDA:
            raise EmulationError("the array is not on a GPU")
        capsule = external_array.__dlpack__(stream=_XLA_STREAM)
        values = np.from_dlpack(_OnCpu(capsule))
        self._imported.append((gpu, values.ctypes.data, values.tobytes()))
        return jax.device_put(values.copy(), jax.local_devices(backend="cpu")[0])
