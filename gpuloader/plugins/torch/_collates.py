"""Turns our images and the targets into what the script's collate function, and then timm's prefetcher, would give."""

import copy
import logging
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import default_collate

from gpuloader.backends.cpu.batch_memory import BatchMemory
from gpuloader.plugins.torch._known import loaded


def only_stacks(function: Any) -> bool:
    return function is default_collate or function is loaded("timm.data.loader.fast_collate")


def takes_whole_batches(function: Any) -> bool:
    """Whether we do its work ourselves, and need not cut the batch into samples."""
    return only_stacks(function) or (
        type(function) is loaded("timm.data.FastCollateMixup") and function.mode == "batch"
    )


class Collate:
    """`result` is the kind of image that the script's transform returns."""

    def __init__(self, function: Any, result: str, on_gpu: bool) -> None:
        self.function, self._result = function, result
        self._tries_gpu = on_gpu and result in ("tensor", "image")

    def __call__(self, images: torch.Tensor, targets: list[Any]) -> Any:
        if self.function is default_collate:
            return [images, default_collate(tuple(targets))]  # a DataLoader leaves texts in a tuple
        if only_stacks(self.function):
            labels = default_collate(targets)
            return images.to(torch.uint8), labels.long() if labels.ndim == 1 else labels
        if takes_whole_batches(self.function) and images.dtype == torch.uint8 and len(images) % 2 == 0:
            return _mixed_as_timm(self.function, images, default_collate(targets))
        if not self._tries_gpu:
            return self._call_on_samples(images.to("cpu"), targets)
        try:
            # With a copy, since the function may change its samples before it fails.
            return self._call_on_samples(images.clone(), targets)
        except Exception as error:
            cause = f"{type(error).__name__}: {error}".splitlines()[0]
        batch, self._tries_gpu = self._call_on_samples(images.to("cpu"), targets), False
        logging.getLogger("gpuloader").warning(
            "gpuloader: images go through the host, because the collate function fails on the GPU (%s)", cause
        )
        return batch

    def _call_on_samples(self, images: torch.Tensor, targets: list[Any]) -> Any:
        return self.function(list(zip(map(self._as_result, images), targets, strict=True)))

    def _as_result(self, image: torch.Tensor) -> Any:
        if self._result == "image":
            return loaded("torchvision.tv_tensors.Image")(image)
        if self._result == "pil":
            return Image.fromarray(image.numpy()[0] if len(image) == 1 else np.moveaxis(image.numpy(), 0, 2))
        return image.numpy() if self._result == "array" else image


def _mixed_as_timm(mixup: Any, images: torch.Tensor, labels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """FastCollateMixup in the mode "batch", with its own draws and its own rounding."""
    from timm.data.mixup import cutmix_bbox_and_lam, mixup_target

    share, cuts = mixup._params_per_batch()
    if cuts:
        box, share = cutmix_bbox_and_lam(images.shape, share, mixup.cutmix_minmax, mixup.correct_lam)
        if share != 1.0:
            patches = images[:, :, box[0] : box[1], box[2] : box[3]]
            patches.copy_(patches.flip(0))
    elif share != 1.0:
        for own, others in zip(_parts(images), _parts(images.flip(0)), strict=True):
            own.copy_(own.float().mul_(share).add_(others.float().mul_(1 - share)).round_())
    kind = {"multi_label": True} if getattr(mixup, "multi_label", False) else {}
    labels = labels.to(images.device, non_blocking=True)
    return images, mixup_target(labels, mixup.num_classes, share, mixup.label_smoothing, **kind)


def as_prefetched(prefetcher: Any, batch: Any, memory: BatchMemory) -> tuple[torch.Tensor, torch.Tensor]:
    """The work of timm's PrefetchLoader, without its second stream: the batch is on the device already."""
    pixels, labels = batch
    images = torch.empty_like(pixels, dtype=prefetcher.img_dtype, device="meta" if pixels.is_cpu else None)
    if pixels.is_cpu:
        images = (
            torch.from_numpy(memory.take(images.nbytes)).view(images.dtype).as_strided(images.shape, images.stride())
        )
    mean, std = prefetcher.mean.to(pixels.device), prefetcher.std.to(pixels.device)
    for part, source in zip(_parts(images), _parts(pixels), strict=True):
        part.copy_(source).sub_(mean).div_(std)
    if prefetcher.random_erasing is not None:
        erase = copy.copy(prefetcher.random_erasing)
        erase.device = images.device
        images = erase(images)
    return images, labels


def _parts(images: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """On the CPU two images at a time, whose floats stay in the cache from one operation to the next."""
    return images.split(2) if images.is_cpu else (images,)
