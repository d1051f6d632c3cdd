"""Lets a row see each launch of the back end, and read its buffers by name."""

import contextlib
import re
from unittest import mock

import cupy
import numpy as np

from gpuloader.backends.cuda.launch import Kernel, compile_kernel
from gpuloader.backends.cuda.slot import Slot


@contextlib.contextmanager
def watching(around):
    """`around(variant, arguments, launch)` takes the place of each launch, for loaders that start in the block."""
    variants, make, launch = {}, Kernel.__init__, Kernel.launch

    def made(kernel, variant, *others):
        make(kernel, variant, *others)
        variants[kernel] = variant

    def launched(kernel, grid, *arguments):
        if kernel in variants:
            around(variants[kernel], arguments, lambda: launch(kernel, grid, *arguments))
        else:
            launch(kernel, grid, *arguments)

    compile_kernel.cache_clear()
    with mock.patch.multiple(Kernel, __init__=made, launch=launched):
        yield


class Buffers:
    """The device memory of the one batch that is under way."""

    def __init__(self):
        self.addresses = {}

    @contextlib.contextmanager
    def recording(self):
        reserve = Slot.reserve

        def reserved(slot, name, size):
            self.addresses[name] = reserve(slot, name, size)
            return self.addresses[name]

        with mock.patch.object(Slot, "reserve", reserved):
            yield

    def note_records(self, variant, arguments):
        """The host's records have no buffer of their own, so they are found by their type in the signature."""
        signature = re.search(rf"__global__.*?\b{variant.name}\((.*?)\)\s*{{", variant.code, re.S)[1]
        for parameter, argument in zip(signature.split(","), arguments, strict=True):
            if match := re.search(r"\b(Scan|Frame)\s*\*", parameter):
                self.addresses[match[1]] = int(argument)

    def read(self, name, dtype, first, count):
        size = np.dtype(dtype).itemsize
        return on_device(self.addresses[name] + int(first) * size, int(count) * size).get().view(dtype)


def on_device(address, size):
    memory = cupy.cuda.UnownedMemory(address, size, None, cupy.cuda.runtime.getDevice())
    return cupy.ndarray((size,), np.uint8, cupy.cuda.MemoryPointer(memory, 0))
