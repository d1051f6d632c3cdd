"""Running out of memory on the device, or of pinned memory."""

from collections.abc import Callable
from typing import Any, TypeVar

from gpuloader.backends.base import DeviceMemoryError

Result = TypeVar("Result")

_OUT_OF_MEMORY = 2  # the status in both CUDA's runtime and its driver


def once(function: Callable[..., Result], *arguments: Any) -> Result:
    """Calls it, and turns each way of saying that memory ran out into a DeviceMemoryError.

    CuPy's pool raises a MemoryError, and its plain allocations and module loads an error with a status. CuPy resets
    CUDA's last error as it raises, so a framework's later checks do not find it.
    """
    try:
        return function(*arguments)
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError) and getattr(error, "status", None) != _OUT_OF_MEMORY:
            raise
        cause = str(error)
    raise DeviceMemoryError(cause)  # outside the handler, since the traceback holds what the call had allocated


def retrying(reclaim: Callable[[], None], function: Callable[..., Result], *arguments: Any) -> Result:
    """If memory runs out, reclaims what lies idle and calls once more."""
    try:
        return once(function, *arguments)
    except DeviceMemoryError:
        reclaim()
    return once(function, *arguments)
