"""Device and pinned memory. Each allocation is a malloc of its own, so that ASan guards its ends."""

import ctypes
import threading
import weakref

from cupy import emulation
from cupy._streams import CUDARuntimeError, current_device
from cupy.emulation import EmulationError

_libc = ctypes.CDLL(None)
_libc.posix_memalign.argtypes = ctypes.POINTER(ctypes.c_void_p), ctypes.c_size_t, ctypes.c_size_t
_libc.free.argtypes = (ctypes.c_void_p,)

FRESH, FREED = 0xCD, 0xDD
_live = {}
_allocating = threading.RLock()


class Allocation:
    """Queued work holds on to it, which stands for cudaFree's wait for the device."""

    def __init__(self, size, device):
        pointer = ctypes.c_void_p()
        if _libc.posix_memalign(ctypes.byref(pointer), 256, size):
            raise MemoryError(f"out of memory allocating {size} bytes")
        self.ptr, self.size, self.device = pointer.value, size, device
        ctypes.memset(self.ptr, FRESH, size)
        weakref.finalize(self, _free, self.ptr, size).atexit = False


def _free(address, size):
    ctypes.memset(address, FREED, size)
    _libc.free(address)


def find(address, size, device):
    """The live allocation that holds this range, on the GPU `device` or, for None, in pinned memory."""
    for allocation in live_allocations():
        inside = allocation.ptr <= address and address + size <= allocation.ptr + allocation.size
        if inside and allocation.device == device:
            return allocation
    place = "pinned memory" if device is None else f"memory on GPU {device}"
    raise EmulationError(f"{size} bytes at {address:#x} are not in live {place}")


def live_allocations():
    # Not from a copy, which a finalizer leaves broken if a collection starts inside dict.copy().
    return list(_live.values())


def room(device):
    """The bytes that are left on the GPU `device` or, for None, of pinned memory."""
    limit = emulation.pinned_limit if device is None else emulation.device_limit
    return limit - sum(allocation.size for allocation in live_allocations() if allocation.device == device)


def _own(owner, size, device):
    with _allocating:
        if size > room(device):
            raise CUDARuntimeError(2)
        allocation = Allocation(size, device)
        _live[allocation.ptr] = allocation
    owner.ptr, owner.size = allocation.ptr, size
    weakref.finalize(owner, _live.pop, allocation.ptr).atexit = False


class Memory:
    def __init__(self, size):
        self.device_id = current_device()
        _own(self, size, self.device_id)


class OutOfMemoryError(MemoryError):
    pass


def pooled(size):
    """Unlike Memory, CuPy's pool raises an error of its own."""
    try:
        return MemoryPointer(Memory(size), 0)
    except CUDARuntimeError:
        raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes") from None


class UnownedMemory:
    def __init__(self, ptr, size, owner, device_id=-1):
        self.ptr, self.size, self._owner = ptr, size, owner
        self.device_id = current_device() if device_id < 0 else device_id
        find(ptr, size, self.device_id)


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr, self.device_id = mem, mem.ptr + offset, mem.device_id


class _Pool:
    """Nothing is pooled here, so there is nothing to free."""

    def free_all_blocks(self, stream=None):
        emulation.log.append(("free pool", stream))


def get_default_memory_pool():
    return _Pool()


class PinnedMemory:
    def __init__(self, size, flags=0):
        _own(self, size, None)


def PinnedMemoryPointer(mem, offset):
    """A ctypes array, since classes cannot offer the buffer protocol before Python 3.12."""
    pointer = (ctypes.c_ubyte * (mem.size - offset)).from_address(mem.ptr + offset)
    pointer.mem, pointer.ptr = mem, mem.ptr + offset
    return pointer
