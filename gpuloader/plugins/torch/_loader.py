"""A pipeline's batches as PyTorch tensors."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch

from gpuloader.core import checks, tree
from gpuloader.core.channels import is_channels_first
from gpuloader.core.tree import Tree
from gpuloader.loader.plugin import PluginLoader, batching_of, mixes, with_batching, without_mixing
from gpuloader.pipeline import Pipeline
from gpuloader.plugins._fields import DEFAULT, Fields, arrange, check_fields, chosen_fields
from gpuloader.plugins._torch_memory import TorchLoader
from gpuloader.plugins._wrapper import Wrapper
from gpuloader.plugins.torch._devices import DeviceChoice, as_tensor, place_in_job
from gpuloader.plugins.torch._lists import as_lists, require_lists
from gpuloader.plugins.torch._skipping import Skippable, Tickets, TicketTaker


class DataLoader(Wrapper, Skippable, torch.utils.data.IterableDataset[Any]):
    """Runs a pipeline and yields PyTorch tensors on the loader's device. Each iteration is the next epoch.

    Images are NHWC unless you ask otherwise. For the NCHW that models expect, use `channels_last` or the `layout` of
    `batch`. Text and bytes arrive as lists.

    Args:
        pipeline: What to load.
        channels_last: Whether to yield images of shape NCHW in the memory format `torch.channels_last`. It needs a
            `batch` stage whose layout is not "HWCN".
        fields: The names of the fields to yield, as a tuple. A dict such as {"pixel_values": "image"} yields them under
            its keys, and None yields the whole dict. If not given, it yields (images, labels), and third "valid" with
            `pad=True`; or the whole batch, if that has no such keys, or has masks, boxes or other targets.
        device: "auto", "cpu", "cuda" or "cuda:N", or such a `torch.device`. Without a number, the GPU is PyTorch's
            current one, or if that is GPU 0 and `LOCAL_RANK` is set, the one with that number.
        targets: "padded" yields objects as `batch` pads them. "list" yields (images, targets) as torchvision's
            detection models take them: a list of (channels, height, width) tensors, and a list with a dict of each
            sample's other fields. Neither has any padding.
        **options: The other arguments of `Loader`, such as `seed`. Unless given, `rank` and `world_size` come from
            `torch.distributed` or torchrun. `world_size=1` loads all the data on this rank.

    Example:
        >>> from gpuloader.plugins.torch import DataLoader
        >>> pipeline = gl.image_folder("gpuloader-demo/images").map(gl.decode(), gl.center_crop(64), gl.normalize())
        >>> images, labels = next(iter(DataLoader(pipeline.batch(16), channels_last=True)))
        >>> images.shape, labels.dtype
        (torch.Size([16, 3, 64, 64]), torch.int64)
    """

    def __init__(
        self,
        pipeline: Pipeline,
        channels_last: bool = False,
        *,
        fields: Fields = DEFAULT,
        device: Any = "auto",
        targets: str = "padded",
        **options: Any,
    ) -> None:
        self._fields, self._options = chosen_fields(pipeline, fields), options
        self._pipeline, self._axes = pipeline, None
        if checks.flag("channels_last", channels_last):
            self._pipeline, self._axes = _for_channels_last(pipeline)
        self._device, self._mixup_enabled = DeviceChoice(device), True
        self._build()
        check_fields(self._loader, fields)
        self._lists = checks.choice("targets", targets, ("padded", "list")) == "list"
        if self._lists:
            require_lists(self._loader.definition, fields is not DEFAULT)

    @property
    def device(self) -> torch.device:
        """The device that the tensors are on."""
        return torch.device(self._current().device)

    @property
    def batch_size(self) -> int | None:
        """The samples in a full batch on this rank, or None if the pipeline has no `batch` stage."""
        batching = batching_of(self._pipeline)
        return batching.size if batching else None

    @property
    def dataset(self) -> "_Samples":
        """A stand-in for PyTorch's data set. It has only `classes`, and a `len` that counts all ranks' samples."""
        return _Samples(self._loader, self._pipeline.classes)

    @property
    def sampler(self) -> "_Sampler":
        """A stand-in for PyTorch's sampler. It has only `set_epoch`, and a `len` that counts one rank's samples."""
        return _Sampler(self)

    @property
    def batch_sampler(self) -> Tickets:
        """A stand-in for PyTorch's batch sampler, which lets Accelerate's `skip_first_batches` skip unread batches."""
        return Tickets(self, self._from_step)

    @property
    def mixup_enabled(self) -> bool:
        """Whether the pipeline's `mixup` mixes. Set it as timm does; that counts from the next epoch on."""
        return self._mixup_enabled and mixes(self._pipeline)

    @mixup_enabled.setter
    def mixup_enabled(self, enabled: bool) -> None:
        self._mixup_enabled = bool(enabled) or not mixes(self._pipeline)

    def __iter__(self) -> Iterator[Any]:
        """Iterate over the next epoch, or the rest of a restored one. It refuses to run in a PyTorch worker process."""
        if torch.utils.data.get_worker_info():
            raise RuntimeError("every worker process would load the same batches; pass num_workers=0")
        return self._from_step(None)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_loader": (self._loader.cursor.next, self._loader.cursor.reached)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._build()
        self._loader.cursor.next, self._loader.cursor.reached = state["_loader"]

    def _from_step(self, step: int | None) -> Iterator[Any]:
        # Unlike a generator, map keeps no hold on the last batch, nor on the epoch after an exception.
        return map(self._convert, self._epoch(step))

    def _epoch(self, step: int | None) -> Iterator[Tree]:
        if self._mixing != self._mixup_enabled:
            self._loader.cursor.stop()
            self._rebuild()
        cursor = self._current().cursor
        if step is not None:
            position = cursor.schedule(0).position_after(step, cursor.lap(cursor.next))
            cursor.move_to(cursor.next._replace(position=position))
        yield from self._loader

    def _place_in_job(self) -> dict[str, Any]:
        rank, world_size = place_in_job()
        if self._options.get("world_size") == 1:
            rank = 0
        return {"device": self._device.now(), "rank": rank, "world_size": world_size} | self._options

    def _build(self) -> None:
        place, self._mixing = self._place_in_job(), self._mixup_enabled
        pipeline = self._pipeline if self._mixing else without_mixing(self._pipeline)
        self._loader, self._built_for = TorchLoader(pipeline, **place), place

    def _rebuild(self) -> None:
        old = self._loader
        self._build()
        self._loader.take_over(old)
        self._loader.cursor.move_to(old.cursor.next)
        self._loader.cursor.reached = old.cursor.reached
        old.close()

    def _current(self) -> PluginLoader:
        # Lightning and accelerate start the process group and pick the GPU after the user has made the loader.
        if not self._loader.cursor.running and self._place_in_job() != self._built_for:
            self._rebuild()
        return self._loader

    def _convert(self, batch: Tree) -> Tree:
        batch = tree.map_leaves(as_tensor, batch)
        if axes := self._axes:
            batch = self._loader.definition.with_images(batch, lambda images: _channels_last(images, axes))
        if self._lists:
            definition = self._loader.definition
            return as_lists(batch, definition, "NCHW" if self._axes else definition.batch_settings.layout)
        return arrange(batch, self._fields)


@dataclass
class _Samples(TicketTaker):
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
        """Call the loader's `set_epoch`, for scripts that were written for a `DistributedSampler`.

        Args:
            epoch: The epoch's number, from 0 up.

        Example:
            >>> from gpuloader.plugins.torch import DataLoader
            >>> DataLoader(gl.range(8).shuffle().batch(4)).sampler.set_epoch(5)
        """
        self._owner.set_epoch(epoch)

    def __len__(self) -> int:
        return -(-len(self._owner.dataset) // int(self._owner._built_for["world_size"]))


def _for_channels_last(pipeline: Pipeline) -> tuple[Pipeline, tuple[int, ...]]:
    """The kernels write NHWC, of which channels_last is a view. Also returns the axes that make the shape NCHW."""
    batching = batching_of(pipeline)
    if batching is None or batching.layout == "HWCN":
        raise ValueError(f"channels_last needs batches in NCHW or NHWC, but the pipeline is {pipeline}; change batch()")
    if not batching.calls:  # which must see the layout that they were written for
        batching = replace(batching, layout="NHWC", lays_out=True)
    return with_batching(pipeline, batching), tuple(map(batching.layout.index, "NCHW"))


def _channels_last(images: torch.Tensor, axes: tuple[int, ...]) -> torch.Tensor:
    """A function on batches may have left them NCHW already."""
    planes = images if is_channels_first(images.shape[1:]) else images.permute(axes)
    return planes.contiguous(memory_format=torch.channels_last)
