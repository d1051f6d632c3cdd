"""Lets compiled code see that an open file may have changed."""

import ctypes

import numpy as np
from numba import types
from numpy.typing import NDArray

from gpuloader.core.jit import helper

NO_STAMP = 2  # the system does not tell; real stamps are odd
SCRATCH_WORDS = 33  # a struct statx, and an empty path

_AT_EMPTY_PATH, _BASIC_STATS = 0x1000, 0x7FF
_WORDS = 4, 5, 12, 13, 14, 15  # inode, size, ctime and mtime

# Unlike stat's, its struct is the same on every processor.
_statx = types.ExternalFunction("statx", types.intc(types.intc, types.uintp, types.intc, types.uintc, types.uintp))


@helper
def _linux_stamp(descriptor: int, scratch: NDArray[np.int64]) -> int:
    scratch[SCRATCH_WORDS - 1], start = 0, np.int64(scratch.ctypes.data)
    if _statx(descriptor, start + 8 * (SCRATCH_WORDS - 1), _AT_EMPTY_PATH, _BASIC_STATS, start):
        return NO_STAMP
    mixed = 0
    for word in _WORDS:
        mixed = (mixed + scratch[word]) * 0x2545F4914F6CDD1D
    return 2 * mixed + 1


@helper
def _no_stamp(_descriptor: int, _scratch: NDArray[np.int64]) -> int:
    return NO_STAMP


stamp = _linux_stamp if hasattr(ctypes.CDLL(None), "statx") else _no_stamp
