"""Has the CUDA back end write batches into memory from PyTorch's allocator."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from gpuloader.backends.base import Allocator
from gpuloader.loader.plugin import PluginLoader


class TorchLoader(PluginLoader):
    def allocator(self, gpu: int, spares: int) -> Allocator:
        return _TorchAllocator(gpu)


class _TorchAllocator:
    def __init__(self, gpu: int) -> None:
        self._gpu, self._device = gpu, torch.device("cuda", gpu)
        self._home, self._default = _home_stream(gpu), torch.cuda.default_stream(gpu)
        self._writers: dict[int, tuple[torch.cuda.Stream, torch.cuda.Event]] = {}

    def allocate(self, field: int, shape: tuple[int, ...], dtype: np.dtype[Any], stream: Any) -> tuple[Any, int]:
        # This thread is the loader's, so there is no stream to save. torch.cuda.stream() would cost far more Python.
        torch.cuda.set_stream(self._home)
        try:
            tensor = torch.empty(shape, dtype=_torch_type(dtype), device=self._device)
        except torch.cuda.OutOfMemoryError as error:
            raise MemoryError(f"PyTorch has no room for a batch's field of shape {shape}: {error}") from error
        finally:
            torch.cuda.set_stream(self._default)
        if stream.ptr not in self._writers:
            self._writers[stream.ptr] = torch.cuda.ExternalStream(stream.ptr, self._device), torch.cuda.Event()
        # The memory is free only in the home stream's order, where deterministic mode also fills it.
        writer, allocated = self._writers[stream.ptr]
        allocated.record(self._home)
        allocated.wait(writer)
        return tensor, tensor.data_ptr()

    def hand_over(self, arrays: Sequence[Any]) -> None:
        reader = torch.cuda.current_stream(self._gpu)
        for tensor in arrays:
            tensor.record_stream(reader)

    def reclaim(self) -> None:
        torch.cuda.empty_cache()

    def release(self) -> None:
        """The cached memory stays PyTorch's, for the next loader."""
        self._writers.clear()


@functools.cache
def _home_stream(gpu: int) -> torch.cuda.Stream:
    """PyTorch reuses memory only on the stream that it was allocated on, so all loaders allocate on this one."""
    return torch.cuda.Stream(gpu)


@functools.cache
def _torch_type(dtype: np.dtype[Any]) -> Any:
    return getattr(torch, dtype.name)
