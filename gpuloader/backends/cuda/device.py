"""Finding a GPU, and making it current."""

import contextlib
import functools
import os
from collections.abc import Iterator
from pathlib import Path

import cupy

from gpuloader.backends.cuda import sources, tuning

PCI_DEVICES = Path("/sys/bus/pci/devices")


def find_gpu(number: int | None) -> int:
    """`number`, or the current GPU. Raises RuntimeError with the reason if there is none."""
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise RuntimeError(f"CUDA finds no GPU ({error})") from error
    if (number or 0) >= count:
        raise RuntimeError(f"CUDA finds {count} GPU(s), numbered from 0")
    return int(cupy.cuda.runtime.getDevice()) if number is None else number


@contextlib.contextmanager
def on_gpu(gpu: int) -> Iterator[None]:
    """CuPy's Device would go "back" to GPU 0 on a new thread, and so leave every rank a context there.

    A thread that had no context keeps this one, since CuPy binds one only once.
    """
    before = cupy.cuda.driver.ctxGetCurrent()
    cupy.cuda.runtime.setDevice(gpu)
    try:
        yield
    finally:
        if before:
            cupy.cuda.driver.ctxSetCurrent(before)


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
    variants = *sources.decoder(shapes), sources.resize_taps(shapes, "bilinear"), sources.resample(shapes, "NHWC", 1)
    kernels = (variant.code for variant in variants)
    return " ".join([describe_gpu(gpu), str(cupy.cuda.runtime.driverGetVersion()), nvrtc_version(), *kernels])


def nearby_cores(gpu: int) -> set[int] | None:
    """The cores of the GPU's NUMA node that this process may use, or None if there are none."""
    file = PCI_DEVICES / cupy.cuda.runtime.deviceGetPCIBusId(gpu).lower() / "local_cpus"
    mask = int(file.read_text().replace(",", ""), 16) if file.exists() else 0
    return {core for core in os.sched_getaffinity(0) if mask >> core & 1} or None
