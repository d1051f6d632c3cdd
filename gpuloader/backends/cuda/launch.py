"""Compiled kernels, and the one function through which all are launched."""

import functools
from typing import Any

import cupy

from gpuloader.backends.cuda.sources import OPTIONS, Variant


class Kernel:
    def __init__(self, variant: Variant) -> None:
        self._parameters, self._block = variant.parameters, (variant.threads,)
        self._function = cupy.RawModule(code=variant.code, options=OPTIONS).get_function(variant.name)

    def launch(self, grid: tuple[int, ...], *arguments: int) -> None:
        """Queue the kernel on the current stream."""
        if 0 not in grid:  # CuPy would make it 1
            typed: Any = (kind(value) for kind, value in zip(self._parameters, arguments, strict=True))
            self._function(grid, self._block, tuple(typed))


@functools.cache
def compile_kernel(variant: Variant, gpu: int) -> Kernel:
    with cupy.cuda.Device(gpu):
        return Kernel(variant)
