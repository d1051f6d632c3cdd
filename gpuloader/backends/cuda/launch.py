"""Compiled kernels, and the one function through which all are launched."""

import functools
import operator
import time

import cupy

from gpuloader.backends.cuda.device import on_gpu
from gpuloader.backends.cuda.variants import OPTIONS, Variant
from gpuloader.core.jit import say_compiling

# CuPy does not tell whether it compiled a kernel or found it in its cache, but the time does.
_LOAD_SECONDS = 0.15
MOST_GRID_Y = 65_535


class Kernel:
    def __init__(self, variant: Variant) -> None:
        self._parameters, self._block = variant.parameters, (variant.threads,)
        self._function = cupy.RawModule(code=variant.code, options=OPTIONS).get_function(variant.name)

    def launch(self, grid: tuple[int, ...], *arguments: int) -> None:
        """Queue the kernel on the current stream."""
        if 0 not in grid:  # CuPy would make it 1
            if len(arguments) != len(self._parameters):
                raise TypeError(f"the kernel takes {len(self._parameters)} arguments, not {len(arguments)}")
            self._function(grid, self._block, tuple(map(operator.call, self._parameters, arguments)))


@functools.cache
def compile_kernel(variant: Variant, gpu: int) -> Kernel:
    began = time.perf_counter()
    with on_gpu(gpu):
        kernel = Kernel(variant)
    if time.perf_counter() - began > _LOAD_SECONDS:
        say_compiling("CUDA")
    return kernel
