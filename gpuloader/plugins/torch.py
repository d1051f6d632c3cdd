"""Batches as PyTorch tensors. On a GPU the last kernel writes straight into PyTorch's memory."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
import torch

from gpuloader import tree
from gpuloader.backends.base import Allocator
from gpuloader.backends.devices import choose_device
from gpuloader.loader import Loader
from gpuloader.pipeline import Pipeline
from gpuloader.plugins._fields import DEFAULT, arrange

__all__ = ["DataLoader"]


class DataLoader:
    """Yields (images, labels). `fields` picks another tuple, or with None the whole dict.

    Other options are `Loader`'s. "auto" and "cuda" mean PyTorch's current GPU.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        *,
        fields: Sequence[str] | None = DEFAULT,
        device: Any = "auto",
        **options: Any,
    ) -> None:
        self._loader = _TorchLoader(pipeline, _resolve(device), **options)
        self._fields = fields

    @property
    def device(self) -> torch.device:
        return torch.device(self._loader.device)

    def __iter__(self) -> Iterator[Any]:
        # Unlike a generator, map keeps no hold on the last batch, nor on the pass after an exception.
        return map(self._convert, self._loader)

    def __len__(self) -> int:
        return len(self._loader)

    def set_epoch(self, epoch: int) -> None:
        self._loader.set_epoch(epoch)

    def stats(self) -> dict[str, Any]:
        return self._loader.stats()

    def close(self) -> None:
        self._loader.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _convert(self, batch: dict[str, Any]) -> Any:
        return tree.map_leaves(_tensor, arrange(batch, self._fields))


def _resolve(device: Any) -> str:
    obstacle = None if torch.cuda.is_available() else "PyTorch finds no GPU"
    gpu = choose_device(device, obstacle, torch.cuda.current_device)
    return "cpu" if gpu is None else f"cuda:{gpu}"


def _tensor(array: Any) -> torch.Tensor:
    if isinstance(array, torch.Tensor):
        return array
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


class _TorchLoader(Loader):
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
