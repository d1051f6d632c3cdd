"""Kernels that were compiled at installation, as in the Docker image, for a machine that was not known then.

Numba's cache fits one model of processor. These fit every one that has a level of x86-64's instruction set.
"""

import functools
import hashlib
import sys
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba

FOLDER = Path(__file__).parents[1] / "prebuilt"
_V3 = "avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe"
LEVELS = {"x86-64-v3": _V3, "x86-64-v4": (*_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")}


@functools.cache
def host_level() -> str | None:
    """None also if Numba is told how to compile."""
    config, features = numba.config, llvmlite.binding.get_host_cpu_features()
    levels = [name for name, needs in LEVELS.items() if all(map(features.get, needs))]
    return levels[-1] if levels and not (config.CPU_NAME or config.CPU_FEATURES or config.BOUNDSCHECK) else None


def path_of(level: str, function: Any, signature: Any, source_digest: str) -> Path:
    key = (
        function.__qualname__,
        list(map(str, signature)),
        source_digest,
        numba.__version__,
        sys.implementation.cache_tag,
    )
    return FOLDER / level / hashlib.sha256(repr(key).encode()).hexdigest()
