"""The raw runtime calls. A copy reads its source when it runs, not when it is queued."""

import ctypes

from cupy import _memory, emulation
from cupy._memory import find
from cupy._streams import (
    CUDARuntimeError,
    current_device,
    from_handle,
    get_device,
    initialise,
    set_device,
    synchronize_device,
)

__all__ = [
    "CUDARuntimeError",
    "deviceGetPCIBusId",
    "deviceSynchronize",
    "driverGetVersion",
    "getDevice",
    "getDeviceCount",
    "getDeviceProperties",
    "memGetInfo",
    "memcpyAsync",
    "memcpyDeviceToDevice",
    "memcpyDeviceToHost",
    "memcpyHostToDevice",
    "memsetAsync",
    "runtimeGetVersion",
    "setDevice",
]

memcpyHostToDevice, memcpyDeviceToHost, memcpyDeviceToDevice = 1, 2, 3


def getDeviceCount():
    initialise()
    return emulation.device_count


def driverGetVersion():
    initialise()
    return emulation.driver_version


def runtimeGetVersion():
    return 13000


def getDeviceProperties(device):
    initialise()
    return {"name": b"Emulator, no real GPU", "major": 0, "minor": 0, "totalGlobalMem": emulation.free_memory}


def getDevice():
    return get_device()


def setDevice(device):
    set_device(device)


def deviceGetPCIBusId(device):
    initialise()
    return f"0000:{0xFA + device:X}:00.0"


def deviceSynchronize():
    synchronize_device()


def memGetInfo():
    return min(emulation.free_memory, _memory.room(current_device())), emulation.free_memory


def memcpyAsync(dst, src, size, kind, stream):
    name, target, source = {
        memcpyHostToDevice: ("upload", current_device(), None),
        memcpyDeviceToHost: ("download", None, current_device()),
        memcpyDeviceToDevice: ("copy", current_device(), current_device()),
    }[kind]
    held = find(dst, size, target), find(src, size, source)
    emulation.log.append((name, size))
    from_handle(stream)._enqueue(lambda held=held: ctypes.memmove(dst, src, size))


def memsetAsync(ptr, value, size, stream):
    held = find(ptr, size, current_device())
    emulation.log.append(("memset", size))
    from_handle(stream)._enqueue(lambda held=held: ctypes.memset(ptr, value, size))
