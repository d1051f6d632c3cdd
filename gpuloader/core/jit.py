"""Numba decorators whose disk cache notices a change in any module that a function draws on."""

import ast
import functools
import hashlib
import logging
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba import types
from numba.core.caching import FunctionCache, NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.extending import intrinsic

from gpuloader.core import ahead, prebuilt
from gpuloader.core.compiler import HelperCompiler, KernelCompiler

Function = TypeVar("Function", bound=Callable[..., Any])

# Numba's int() keeps an integer's type, and it merges signed with unsigned ones into floats.
i64 = cast(Callable[[Any], int], np.int64)

_ROOT = Path(__file__).parents[2]
kernels: list[Any] = []  # all that Python can call


@functools.cache
def _digest(path: Path) -> str:
    """A hash of a source file and of the package's files that it imports, however indirectly."""
    text = path.read_bytes()
    digest = hashlib.sha256(text)
    # Imports stand before the first two empty lines, and parsing the rest would slow every start.
    for statement in ast.parse(text.partition(b"\n\n\n")[0]).body:
        if isinstance(statement, ast.ImportFrom) and (statement.module or "").startswith("gpuloader"):
            base = _ROOT.joinpath(*str(statement.module).split("."))
            for alias in statement.names:
                candidates = base.with_suffix(".py"), base / f"{alias.name}.py", base / "__init__.py"
                digest.update(_digest(next(file for file in candidates if file.exists())).encode())
    return digest.hexdigest()


def source_digest(function: Any) -> str:
    return _digest(Path(function.__code__.co_filename))


def _prebuilt(function: Any, signature: Any) -> Path | None:
    level = prebuilt.FOLDER.is_dir() and prebuilt.host_level()
    path = prebuilt.path_of(level, function, signature, source_digest(function)) if level else None
    return path if path and path.exists() else None


def _load_prebuilt(function: Any, signature: Any, context: Any) -> Any:
    # Numba would import all that it needs to compile, which takes a third of a warm start.
    rtsys.initialize(context)
    path = _prebuilt(function, signature)
    return path and CompileResult._rebuild(context, *pickle.loads(path.read_bytes()))


class _Cache(FunctionCache):  # type: ignore[misc]
    """Numba's own key covers one file, so an edited helper or constant would leave stale code behind."""

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        return super()._index_key(signature, codegen), source_digest(self._py_func), numba.config.BOUNDSCHECK

    def lacks(self, signature: Any, context: Any) -> bool:
        cached = self._index_key(signature, context.codegen()) in self._cache_file._load_index()
        return not (cached or _prebuilt(self._py_func, signature))

    def load_overload(self, signature: Any, context: Any) -> Any:
        if ahead.is_under_way(self._py_func):
            say_compiling("host")
            ahead.wait_for(self._py_func)
        loaded = _load_prebuilt(self._py_func, signature, context) or self._load_overload(signature, context)
        if loaded is None:
            say_compiling("host")
        return loaded


class _NoCache(NullCache):  # type: ignore[misc]
    def __init__(self, function: Any) -> None:
        self._function = function

    def lacks(self, signature: Any, context: Any) -> bool:
        return False  # what another process compiles would be lost

    def load_overload(self, signature: Any, context: Any) -> Any:
        loaded = _load_prebuilt(self._function, signature, context)
        if loaded is None:
            say_compiling("host", "set NUMBA_CACHE_DIR to a writable folder to keep them")
        return loaded


@functools.cache
def say_compiling(kind: str, outlook: str = "later runs find them cached") -> None:
    logging.getLogger("gpuloader").warning("gpuloader: compiling the %s kernels; %s", kind, outlook)


def _compile(function: Function, **options: Any) -> Function:
    dispatcher = numba.njit(error_model="numpy", no_cfunc_wrapper=True, pipeline_class=KernelCompiler, **options)(
        function
    )
    try:
        dispatcher._cache = _Cache(function)
    except RuntimeError:  # Numba finds no writable folder, which only costs a recompile
        dispatcher._cache = _NoCache(function)
    kernels.append(dispatcher)
    return cast(Function, dispatcher)


def jit(function: Function) -> Function:
    """For short calls. They keep the GIL, since winning it back can take milliseconds."""
    return _compile(function)


def jit_nogil(function: Function) -> Function:
    """For long calls."""
    return _compile(function, nogil=True)


def helper(function: Function) -> Function:
    """For functions that only compiled code calls. They are cached as part of their callers.

    They cannot allocate, and in return count no references.
    """
    options = {"error_model": "numpy", "no_cfunc_wrapper": True, "no_cpython_wrapper": True, "_nrt": False}
    return cast(Function, numba.njit(pipeline_class=HelperCompiler, **options)(function))


@helper
def round_up(value: int, step: int) -> int:
    return (value + step - 1) // step * step


@intrinsic  # type: ignore[untyped-decorator]
def fetch_add(_context: Any, counters: Any, index: Any, amount: Any) -> Any:
    """Atomically add to `counters[index]`, and give the value from before."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        return builder.atomic_rmw("add", builder.gep(data, [arguments[1]]), arguments[2], "monotonic")

    return types.int64(counters, types.int64, types.int64), generate
