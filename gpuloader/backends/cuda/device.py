"""Finding a GPU, and making it current."""

import functools
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import cupy

from gpuloader.backends.cuda import tuning, variants
from gpuloader.backends.cuda.census import take_census
from gpuloader.core.outcome import shielded

Result = TypeVar("Result")

PCI_DEVICES = Path("/sys/bus/pci/devices")
_FORKED = 3  # cudaErrorInitializationError


def find_gpu(number: int | None, cuda_major: int) -> int:
    """`number`, or the current GPU, without initialising CUDA. Raises RuntimeError with the reason if there is none."""
    count, driver_version, current = take_census()
    if (number or 0) >= count:
        raise RuntimeError(f"CUDA finds {count} GPU(s), numbered from 0")
    if driver_version // 1000 < cuda_major:
        raise RuntimeError(f"the framework is built for CUDA {cuda_major}, which needs a newer driver")
    return current if number is None else number


def call_aside(gpu: int, function: Callable[[], Result]) -> Result:
    """Calls it on a new thread with this GPU current, so that nothing it does changes the caller's GPU or stream."""

    def call() -> Result:
        try:
            cupy.cuda.runtime.setDevice(gpu)
        except cupy.cuda.runtime.CUDARuntimeError as error:
            hint = "; a process cannot use CUDA if it was forked after CUDA's first use" * (error.status == _FORKED)
            raise RuntimeError(f"device 'cuda:{gpu}' cannot be used: {error}{hint}") from error
        return function()

    return shielded(call)


class on_gpu:
    """Makes a GPU current in a `with` block. The loader's own threads keep it; any other is left as it was.

    CuPy's Device would go "back" to GPU 0 on a thread without a context, and so leave every rank a context there.
    """

    def __init__(self, gpu: int) -> None:
        self._gpu = gpu
        self._before: int | None = None

    def __enter__(self) -> None:
        if cupy.cuda.runtime.getDevice() == self._gpu:  # unlike the driver's calls, this one keeps the GIL
            return
        if threading.current_thread().name.startswith("gpuloader"):
            cupy.cuda.runtime.setDevice(self._gpu)
        else:
            # Through the driver, because the runtime would remember the GPU even once the context is gone.
            self._before = cupy.cuda.driver.ctxGetCurrent()
            cupy.cuda.driver.ctxSetCurrent(_primary_context(self._gpu))

    def __exit__(self, *exception: object) -> None:
        if self._before is not None:
            cupy.cuda.driver.ctxSetCurrent(self._before)


@functools.cache
def _primary_context(gpu: int) -> int:
    return int(call_aside(gpu, cupy.cuda.driver.ctxGetCurrent))


def describe_gpu(gpu: int) -> str:
    card = cupy.cuda.runtime.getDeviceProperties(gpu)
    return f"{card['name'].decode()}, sm_{card['major']}{card['minor']}, {card['totalGlobalMem'] / 2**30:.0f} GiB"


def nvrtc_version() -> str:
    return ".".join(map(str, cupy.cuda.nvrtc.getVersion()))


def runtime_major() -> int:
    return int(cupy.cuda.runtime.runtimeGetVersion()) // 1000


@functools.cache
def toolchain(gpu: int) -> str:
    """All that decides the code that runs on this GPU."""
    shapes = tuning.TUNING
    used = *variants.decoder(shapes), variants.resize_taps(shapes, "bilinear"), variants.resample(shapes, "NHWC", 1)
    kernels = (variant.code for variant in used)
    return " ".join([describe_gpu(gpu), str(cupy.cuda.runtime.driverGetVersion()), nvrtc_version(), *kernels])


def nearby_cores(gpu: int) -> set[int] | None:
    """The cores of the GPU's NUMA node that this process may use, or None if there are none."""
    file = PCI_DEVICES / cupy.cuda.runtime.deviceGetPCIBusId(gpu).lower() / "local_cpus"
    mask = int(file.read_text().replace(",", ""), 16) if file.exists() else 0
    return {core for core in os.sched_getaffinity(0) if mask >> core & 1} or None
