"""Batches as PyTorch tensors. On a GPU the last kernel writes straight into PyTorch's memory."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from gpuloader.backends.devices import choose_device
from gpuloader.core import checks, tree
from gpuloader.core.columns import is_numeric
from gpuloader.core.tree import Tree
from gpuloader.loader.plugin import PluginLoader, batching_of, with_batching
from gpuloader.pipeline import Pipeline
from gpuloader.plugins._fields import DEFAULT, arrange, check_fields
from gpuloader.plugins._torch_memory import TorchLoader
from gpuloader.plugins._wrapper import Wrapper

__all__ = ["DataLoader"]


class DataLoader(Wrapper, torch.utils.data.IterableDataset[Any]):
    """Yields (images, labels). `fields` picks another tuple, or with None the whole dict.

    `channels_last` gives images of shape NCHW in that memory format. Other options are `Loader`'s. Unless they are
    given, the GPU, the rank and the world size are those of torch.distributed or torchrun.
    """

    batch_sampler = None  # Lightning asks whatever has a sampler for this

    def __init__(
        self,
        pipeline: Pipeline,
        channels_last: bool = False,
        *,
        fields: Sequence[str] | None = DEFAULT,
        device: Any = "auto",
        **options: Any,
    ) -> None:
        self._fields, self._options, self._device = fields, options, str(device).lower()
        self._pipeline, self._axes = pipeline, None
        if checks.flag("channels_last", channels_last):
            self._pipeline, self._axes = _for_channels_last(pipeline)
        self._on_gpu = choose_device(device, _obstacle(), _own_gpu, _cuda_major()) is not None
        self._build()
        check_fields(self._loader, fields)

    @property
    def device(self) -> torch.device:
        return torch.device(self._current().device)

    @property
    def batch_size(self) -> int | None:
        batching = batching_of(self._pipeline)
        return batching.size if batching else None

    @property
    def dataset(self) -> "_Samples":
        return _Samples(self._loader, self._pipeline.classes)

    @property
    def sampler(self) -> "_Sampler":
        return _Sampler(self)

    def __iter__(self) -> Iterator[Any]:
        if torch.utils.data.get_worker_info():
            raise RuntimeError("every worker process would load the same batches; pass num_workers=0")
        # Unlike a generator, map keeps no hold on the last batch, nor on the epoch after an exception.
        return map(self._convert, self._current())

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_loader": (self._loader.cursor.next, self._loader.cursor.reached)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._build()
        self._loader.cursor.next, self._loader.cursor.reached = state["_loader"]

    def _place_in_job(self) -> dict[str, Any]:
        grouped, environment = torch.distributed.is_available() and torch.distributed.is_initialized(), os.environ
        launched = "RANK" in environment and "WORLD_SIZE" in environment
        rank, world_size = (int(environment["RANK"]), int(environment["WORLD_SIZE"])) if launched else (0, 1)
        if grouped:
            rank, world_size = torch.distributed.get_rank(), torch.distributed.get_world_size()
        if self._options.get("world_size") == 1:
            rank = 0
        device = "cpu" if not self._on_gpu else self._device if ":" in self._device else f"cuda:{_own_gpu()}"
        return {"device": device, "rank": rank, "world_size": world_size} | self._options

    def _build(self) -> None:
        place = self._place_in_job()
        self._loader, self._built_for = TorchLoader(self._pipeline, **place), place

    def _current(self) -> PluginLoader:
        # Lightning and accelerate start the process group and pick the GPU after the user has made the loader.
        if not self._loader.cursor.running and self._place_in_job() != self._built_for:
            old = self._loader
            self._build()
            self._loader.cursor.move_to(old.cursor.next)
            self._loader.cursor.reached = old.cursor.reached
            old.close()
        return self._loader

    def _convert(self, batch: Tree) -> Tree:
        batch = tree.map_leaves(_tensor, batch)
        if axes := self._axes:
            batch = self._loader.definition.with_images(
                batch, lambda images: images.permute(axes).contiguous(memory_format=torch.channels_last)
            )
        return arrange(batch, self._fields)


@dataclass
class _Samples:
    """What training scripts ask of `loader.dataset`."""

    _loader: PluginLoader
    classes: tuple[str, ...] | None

    def __len__(self) -> int:
        return self._loader.cursor.epoch_samples()


@dataclass
class _Sampler:
    """What they ask of `loader.sampler`."""

    _owner: DataLoader

    def set_epoch(self, epoch: int) -> None:
        self._owner.set_epoch(epoch)

    def __len__(self) -> int:
        return -(-len(self._owner.dataset) // int(self._owner._built_for["world_size"]))


def _for_channels_last(pipeline: Pipeline) -> tuple[Pipeline, tuple[int, ...]]:
    """The kernels write NHWC, of which channels_last is a view. Also returns the axes that make the shape NCHW."""
    batching = batching_of(pipeline)
    if batching is None or batching.layout == "HWCN":
        raise ValueError(f"channels_last needs batches in NCHW or NHWC, but the pipeline is {pipeline}; change batch()")
    if not batching.calls:  # which must see the layout that they were written for
        batching = replace(batching, layout="NHWC")
    return with_batching(pipeline, batching), tuple(map(batching.layout.index, "NCHW"))


def _obstacle() -> str | None:
    # is_available() would initialise CUDA. The count comes from NVML, which does not.
    return None if torch.cuda.device_count() else "PyTorch finds no GPU"


def _cuda_major() -> int:
    return int((torch.version.cuda or "0").partition(".")[0])


def _own_gpu() -> int:
    """The current one, unless that is still the default and torchrun has another in mind."""
    local_rank = int(os.environ.get("LOCAL_RANK", 0))
    current = torch.cuda.current_device() if torch.cuda.is_initialized() else 0  # asking would initialise CUDA
    return current or (local_rank if 0 <= local_rank < torch.cuda.device_count() else 0)


def _tensor(array: Any) -> Any:
    if not isinstance(array, np.ndarray):
        return array
    if not is_numeric(array.dtype):
        return array.tolist()
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
