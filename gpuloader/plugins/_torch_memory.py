"""Has the CUDA back end write batches into memory from PyTorch's allocator."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from gpuloader.backends.base import Allocator
from gpuloader.loader import Loader


class TorchLoader(Loader):
    def _allocator(self, gpu: int, spares: int) -> Allocator:
        return _TorchAllocator(gpu)


class _TorchAllocator:
    """PyTorch caches memory by stream, so all batches are allocated on one that outlives the loader's."""

    def __init__(self, gpu: int) -> None:
        self._device = torch.device("cuda", gpu)
        self._home = torch.cuda.Stream(self._device)

    def allocate(self, field: int, shape: tuple[int, ...], dtype: np.dtype[Any], stream: Any) -> tuple[Any, int]:
        with torch.cuda.stream(self._home):
            tensor = torch.empty(shape, dtype=getattr(torch, dtype.name), device=self._device)
        # The memory is free only in the home stream's order, where deterministic mode also fills it.
        torch.cuda.ExternalStream(stream.ptr, self._device).wait_stream(self._home)
        return tensor, tensor.data_ptr()

    def hand_over(self, arrays: Sequence[Any]) -> None:
        for tensor in arrays:
            tensor.record_stream(torch.cuda.current_stream(self._device))

    def release(self) -> None:
        """The cache is PyTorch's."""
