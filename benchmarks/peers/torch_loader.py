"""PyTorch's DataLoader with torchvision's v2 transforms, on Pillow images or on uint8 tensors."""

from collections.abc import Iterator
from typing import Any

import torch
from PIL import Image
from torchvision import io
from torchvision.transforms import v2

from benchmarks.job import EVAL_RESIZE, MEAN, SIZE, STD, Job


def geometry(job: Job) -> list[Any]:
    if job.train:
        return [v2.RandomResizedCrop(SIZE), v2.RandomHorizontalFlip()]
    return [v2.Resize(EVAL_RESIZE), v2.CenterCrop(SIZE)]


def normalization() -> list[Any]:
    return [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD, inplace=True)]


class _Files(torch.utils.data.Dataset[tuple[Any, int]]):
    def __init__(self, job: Job, pillow: bool, normalize: bool) -> None:
        (self._paths, self._labels), self._pillow = job.files(), pillow
        self._transform = v2.Compose([*geometry(job), *[v2.PILToTensor()] * pillow, *normalization() * normalize])

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        path = self._paths[index]
        image = Image.open(path).convert("RGB") if self._pillow else io.decode_image(path, mode="RGB")
        return self._transform(image), self._labels[index]


def setups(job: Job) -> list[dict[str, Any]]:
    return [{"pillow": pillow, "normalize_batches": late} for pillow in (False, True) for late in (False, True)]


def batches(job: Job, pillow: bool, normalize_batches: bool) -> Iterator[Any]:
    torch.set_num_threads(1)
    normalize = v2.Compose(normalization())
    loader = torch.utils.data.DataLoader(
        _Files(job, pillow, not normalize_batches),
        job.batch,
        shuffle=job.train,
        num_workers=job.threads,
        drop_last=True,
        persistent_workers=True,
    )
    while True:
        for images, _ in loader:
            yield normalize(images) if normalize_batches else images
