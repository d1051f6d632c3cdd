from cupy._memory import Memory, MemoryPointer, PinnedMemory, PinnedMemoryPointer, UnownedMemory
from cupy._streams import Device, Event, Stream, get_current_stream, get_elapsed_time
from cupy.cuda import driver, nvrtc, nvtx, runtime

__all__ = [
    "Device",
    "Event",
    "Memory",
    "MemoryPointer",
    "PinnedMemory",
    "PinnedMemoryPointer",
    "Stream",
    "UnownedMemory",
    "driver",
    "get_current_stream",
    "get_elapsed_time",
    "nvrtc",
    "nvtx",
    "runtime",
]
