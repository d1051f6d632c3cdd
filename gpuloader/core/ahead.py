"""Compiles a large kernel in another process, while this one compiles the others: Numba uses only one core."""

import atexit
import contextlib
import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import numba

from gpuloader.core import cgroups, waiting

_PROGRAM = """
import gc, importlib, logging, pickle, sys
gc.disable(), logging.disable()
sys.path[:], module, name, signature = pickle.loads(bytes.fromhex(sys.argv[1]))
getattr(importlib.import_module(module), name).compile(pickle.loads(signature))
import os; os._exit(0)
"""
_children: dict[Any, subprocess.Popen[bytes]] = {}  # by the kernel's Python function
os.register_at_fork(after_in_child=_children.clear)


def compile_ahead(kernel: Any, arguments: Callable[[], tuple[Any, ...]]) -> None:
    """For arguments of the same types as these. Should the other process fail, the kernel's first call compiles it."""
    if kernel.overloads or (function := kernel.py_func) in _children or getattr(sys, "frozen", False):
        return
    signature, cores = (
        tuple(map(numba.typeof, arguments())),
        min([len(os.sched_getaffinity(0)), *cgroups.core_limits()]),
    )
    if len(_children) + 2 <= cores and kernel._cache.lacks(signature, kernel.targetctx):
        request = pickle.dumps((sys.path, function.__module__, function.__name__, pickle.dumps(signature))).hex()
        with contextlib.suppress(OSError, TypeError):  # an embedded Python may have no executable
            command, nowhere = [sys.executable, "-P", "-c", _PROGRAM, request], subprocess.DEVNULL
            _children[function] = child = subprocess.Popen(command, stdin=nowhere, stdout=nowhere, stderr=nowhere)
            atexit.register(_stop, child, os.getpid())


def is_under_way(function: Any) -> bool:
    return function in _children


def wait_for(function: Any) -> None:
    while _children[function].poll() is None:
        waiting.sleep(0.02)
    del _children[function]


def _stop(child: subprocess.Popen[bytes], parent: int) -> None:
    if os.getpid() == parent:
        child.kill()
        child.wait()
