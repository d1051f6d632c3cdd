"""Compiles CUDA source with g++ against shim.h."""

import ctypes
import functools
import hashlib
import os
import re
import subprocess
import tempfile
from pathlib import Path

from cupy.emulation import EmulationError

_HERE = Path(__file__).parent
_FLAGS = ("-std=c++17", "-O2", "-fPIC", "-fno-strict-aliasing", "-ffp-contract=off", "-fcf-protection=none")
_SANITIZERS = ("-O1", "-g1", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all")
# The flags that make g++ call each probe's hooks.
_PROBES = {
    "traffic": (
        "-fsanitize=thread",
        "--param=tsan-instrument-func-entry-exit=0",
        "-fno-tree-vectorize",
        "-fno-threadsafe-statics",
    ),
    "trips": ("-O0", "-g", "-fsanitize-coverage=trace-pc"),
}
_stacks = ctypes.c_void_p()
_KERNEL = re.compile(r"__global__\s+void\s+(?:__launch_bounds__\((.*?)\)\s+)?(\w+)\s*\(")


@functools.cache
def build_kernels(code, sanitize, probe):
    exports = "".join(
        f'EMULATOR_EXPORT({name})\nextern "C" int bound_{name}() {{ return {bound.split(",")[0] or 1024}; }}\n'
        for bound, name in _KERNEL.findall(code)
    )
    source = f'{(_HERE / "shim.h").read_text()}\n#line 1 "kernel.cu"\n{code}\n{exports}'
    if probe:
        library = _library(source, ("-DEMULATOR_PROBE", *_PROBES[probe]), (build_probe(probe)._name,))
    else:
        library = _library(source, *[_SANITIZERS if sanitize else ()] * 2)
    library.share_stacks.restype = ctypes.c_void_p
    _stacks.value = library.share_stacks(_stacks)
    return library


@functools.cache
def build_probe(name):
    return _library((_HERE / f"{name}.cc").read_text(), (), ())


def _library(source, compile_flags, link_flags):
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpuloader-emulator"
    folder.mkdir(parents=True, exist_ok=True)
    library = folder / f"{hashlib.sha256(repr((source, _FLAGS, compile_flags, link_flags)).encode()).hexdigest()}.so"
    if not library.exists():
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            Path(scratch, "kernel.cc").write_text(source)
            _run(scratch, *_FLAGS, *compile_flags, "-c", "kernel.cc")
            # Without -Bsymbolic, a kernel named like a function of libc would be bound to that.
            _run(scratch, "-shared", "-Wl,-Bsymbolic", "kernel.o", *link_flags, "-o", "kernel.so")
            Path(scratch, "kernel.so").replace(library)
    return ctypes.CDLL(str(library))


def _run(folder, *arguments):
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    result = subprocess.run(["g++", *arguments], cwd=folder, text=True, capture_output=True, env=environment)
    if result.returncode:
        raise EmulationError(f"g++ rejects the kernel:\n{result.stderr}")
