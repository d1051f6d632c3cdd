"""Asks CUDA what GPUs there are without initialising it, since a process that has done so cannot use it after a fork.

Nearly every CUDA call initialises it, so a child process asks. NVML would not know whether CUDA itself works.
"""

import functools
import json
import os
import subprocess
import sys
from typing import NamedTuple

import cupy

_NOT_INITIALIZED = 3
_ASK = """
import json, sys
sys.path[:] = sys.argv[1:]
from cupy.cuda import runtime
try:
    print(json.dumps([runtime.getDeviceCount(), runtime.driverGetVersion()]))
except runtime.CUDARuntimeError as error:
    sys.exit(str(error))
"""


class Census(NamedTuple):
    gpus: int
    driver_version: int  # of the newest CUDA that it supports, as 12080 for 12.8
    current: int


def take_census() -> Census:
    """Raises RuntimeError with the reason if there is no GPU."""
    if _is_uninitialised():
        child = _ask_child(os.environ.get("CUDA_VISIBLE_DEVICES"))
        if child.returncode:
            reason = child.stderr.strip().rpartition("\n")[2] or f"asking it ended with status {child.returncode}"
            raise RuntimeError(f"CUDA finds no GPU ({reason})")
        count, driver_version = json.loads(child.stdout.splitlines()[-1])
        return Census(count, driver_version, 0)  # choosing another GPU would have initialised CUDA
    runtime = cupy.cuda.runtime
    try:
        return Census(runtime.getDeviceCount(), runtime.driverGetVersion(), runtime.getDevice())
    except runtime.CUDARuntimeError as error:
        raise RuntimeError(f"CUDA finds no GPU ({error})") from error


def _is_uninitialised() -> bool:
    """False without a driver too, as there is then nothing to initialise."""
    try:
        cupy.cuda.driver.ctxGetCurrent()
    except RuntimeError as error:
        return getattr(error, "status", None) == _NOT_INITIALIZED
    return False


@functools.cache
def _ask_child(_visible_devices: str | None) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-P", "-c", _ASK, *map(str, sys.path)]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
