"""An ordinary PyTorch script's loader: through from_dataloader, rewritten by hand as a pipeline, and as it is."""

from collections.abc import Iterator
from typing import Any

import torch
from torchvision import datasets, transforms

import gpuloader as gl
from benchmarks.job import MEAN, SIZE, STD, Job
from gpuloader.plugins.torch import DataLoader, from_dataloader


def _script(job: Job) -> Any:
    crops = transforms.RandomResizedCrop(SIZE), transforms.RandomHorizontalFlip()
    transform = transforms.Compose([*crops, transforms.ToTensor(), transforms.Normalize(MEAN, STD)])
    images = datasets.ImageFolder(job.folder, transform)
    images.samples = list(zip(*job.files(), strict=True))
    workers: dict[str, Any] = {"num_workers": job.threads, "persistent_workers": True, "pin_memory": job.gpu}
    return torch.utils.data.DataLoader(images, job.batch, shuffle=True, drop_last=True, **workers)


def _by_hand(job: Job, device: str) -> DataLoader:
    ops = gl.decode(exif_orientation=False), gl.random_resized_crop(SIZE), gl.random_flip(), gl.normalize(MEAN, STD)
    batched = gl.image_files(*job.files()).shuffle().map(*ops).batch(job.batch, drop_remainder=True, layout="NCHW")
    return DataLoader(batched, device=device, threads=job.threads)


def batches(job: Job, way: str) -> Iterator[Any]:
    torch.set_num_threads(1)
    device = "cuda" if job.gpu else "cpu"
    loader = _by_hand(job, device) if way == "by hand" else _script(job)
    if way == "one line":
        loader = from_dataloader(loader, device, strict=True, threads=job.threads)
    while True:
        for images, _ in loader:
            yield images.to(device, non_blocking=True)
