"""Makes Numba optimise a kernel and its helpers once, together.

Left alone, it optimises each function and makes machine code of it, and does so again within every caller.
"""

import gc
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

# Kernels have no closures, array expressions or `with`, and these passes take long to find that out.
_UNUSED_PASSES = "WithLifting", "InlineClosureLikes", "NopythonRewrites", "InlineInlinables", "LiteralUnroll"


class _WithoutMachineCode:
    """A code generator for a library that is never loaded, and so has no variable for its environment."""

    def __init__(self, codegen: Any) -> None:
        self._codegen = codegen

    def __getattr__(self, name: str) -> Any:
        return getattr(self._codegen, name)

    def set_env(self, name: str, environment: Any) -> None:
        pass


class _KernelLibrary(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        """Without Numba's first round, which serves only to prune reference counts that helpers do not have."""
        passes = self._codegen._module_pass_manager()
        manager, *builder = passes if isinstance(passes, tuple) else [passes]  # Numba 0.61 has no builder
        manager.run(self._final_module, *builder)


class _HelperLibrary(_KernelLibrary):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class _Compiler(Compiler):  # type: ignore[misc]
    def define_pipelines(self) -> Any:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [each for each in pipeline.passes if each[0].__name__ not in _UNUSED_PASSES]
        pipeline.finalize()
        return [pipeline]


class KernelCompiler(_Compiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _KernelLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        collecting = gc.isenabled()
        gc.disable()  # each collection would walk all that is imported, which with a framework is a lot
        try:
            return super().compile_extra(function)
        finally:
            if collecting:
                gc.enable()


class HelperCompiler(_Compiler):
    def compile_extra(self, function: Any) -> Any:
        codegen = _WithoutMachineCode(self.state.targetctx.codegen())
        self.state.library = _HelperLibrary(codegen, function.__qualname__)
        return super().compile_extra(function)
