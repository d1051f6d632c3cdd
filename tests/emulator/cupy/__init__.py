"""A stand-in for the part of CuPy that gpuloader uses. It runs the real kernels on the CPU.

It is as awkward as a GPU may be: queued work runs as late as events and syncs allow, fresh and freed memory
holds junk, device arrays are no NumPy arrays, and kernel arguments are checked against the C signature.
`emulation` has its switches and its log; every other name is CuPy's own.
"""

from cupy import cuda, emulation
from cupy._array import asnumpy, empty, ndarray
from cupy._kernel import RawKernel, RawModule
from cupy._memory import get_default_memory_pool

__all__ = ["RawKernel", "RawModule", "asnumpy", "cuda", "empty", "emulation", "get_default_memory_pool", "ndarray"]
