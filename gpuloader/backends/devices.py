"""Choosing a device and its back end. CuPy is imported only when a GPU may be used."""

import logging
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from gpuloader.backends.base import AllocatorHook, Backend, Setup
from gpuloader.backends.cpu.backend import CpuBackend
from gpuloader.core import cache

Result = TypeVar("Result")

_log = logging.getLogger("gpuloader")


def choose_device(
    device: Any, obstacle: str | None = None, current: Callable[[], int] | None = None, cuda_major: int = 0
) -> int | None:
    """The GPU's number, or None for the CPU. It does not initialise CUDA.

    A plugin passes its framework's `obstacle` to using any GPU, the way to ask it for the `current` one, and the
    `cuda_major` version that it is built for.
    """
    match = re.fullmatch(r"auto|cpu|cuda(?::(\d+))?", str(device).lower())
    if not match:
        raise ValueError(f"device is {device!r}; pass 'auto', 'cpu', 'cuda' or 'cuda:N'")
    if match[0] == "cpu":
        return None
    try:
        if obstacle:
            raise RuntimeError(obstacle)
        return _find_gpu(int(match[1]) if match[1] else current() if current else None, cuda_major)
    except RuntimeError as error:
        if match[0] != "auto":
            raise RuntimeError(f"device {match[0]!r} cannot be used: {error}") from error
        _log.warning("gpuloader: using the CPU, because %s", error)
        return None


def _find_gpu(number: int | None, cuda_major: int) -> int:
    # Importing CuPy fails if it cannot make its cache folder.
    own = Path(os.path.expanduser("~/.cupy/kernel_cache"))
    if "CUPY_CACHE_DIR" not in os.environ and not os.access(next(filter(os.path.exists, (own, *own.parents))), os.W_OK):
        os.environ["CUPY_CACHE_DIR"] = str(cache.folder("cupy"))
    try:
        from gpuloader.backends.cuda.device import find_gpu
    except ImportError as error:
        problem = "is not installed" if error.name == "cupy" else "fails to import"
        raise RuntimeError(f"CuPy {problem} (install gpuloader's cuda13 or cuda12 extra)") from error
    return find_gpu(number, cuda_major)


def call_on(gpu: int | None, function: Callable[[], Result]) -> Result:
    """For work on a device outside an epoch. It leaves the caller's current GPU as it is."""
    if gpu is None:
        return function()
    from gpuloader.backends.cuda.device import call_aside

    return call_aside(gpu, function)


def require_room(setup: Setup) -> None:
    """Refuses a cap that the CUDA back end would, without touching a GPU."""
    if setup.cap:
        from gpuloader.backends.cuda.budget import plan_budget

        plan_budget(setup, setup.cap)


def create_backend(setup: Setup, gpu: int | None, allocator: AllocatorHook | None) -> Backend:
    if gpu is None:
        return CpuBackend(setup)
    from gpuloader.backends.cuda.backend import CudaBackend

    return CudaBackend(setup, gpu, allocator)
