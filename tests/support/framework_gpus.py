"""Runs the GPU branches of the PyTorch and JAX plugins on the CuPy emulator. Batches come as tensors on the CPU.

Only the plugins see the stand-ins, so all other code has the real framework, apart from `Tensor.to`.
"""

import contextlib
from unittest import mock


@contextlib.contextmanager
def torch_on_emulator():
    """Yields what the plugin takes for `torch`. A loader's `device` says "cuda", although its tensors' does not."""
    from gpuloader.plugins import _torch_memory
    from gpuloader.plugins.torch import _devices
    from support.torch_gpu import Torch

    torch = Torch()
    with mock.patch.object(_devices, "torch", torch), mock.patch.object(_torch_memory, "torch", torch), torch._moving():
        _torch_memory._home_stream.cache_clear()
        try:
            yield torch
        finally:
            _torch_memory._home_stream.cache_clear()


@contextlib.contextmanager
def jax_on_emulator():
    """Yields what the plugin takes for `jax`. Each of JAX's CPU devices plays a GPU."""
    from gpuloader.plugins import jax as plugin
    from support.jax_gpu import Jax

    jax = Jax()
    with mock.patch.multiple(plugin, jax=jax, _copy=jax.late(plugin._copy), _resolve=jax.on_gpus(plugin._resolve)):
        yield jax
