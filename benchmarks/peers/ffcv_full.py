"""FFCV as in its ImageNet example, on its own file, which holds the images as JPEG of quality 90."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ffcv import DatasetWriter, Loader, fields, transforms
from ffcv.fields import decoders
from ffcv.loader import OrderOption
from PIL import Image

from benchmarks.job import EVAL_RESIZE, MEAN, SIZE, STD, Job


class _Files:
    def __init__(self, job: Job) -> None:
        self._paths, self._labels = job.distinct_files()

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: int) -> tuple[Image.Image, int]:
        return Image.open(self._paths[index]).convert("RGB"), self._labels[index]


def _converted(job: Job, longest_side: int | None) -> Path:
    """The first trial writes it."""
    path = Path(job.scratch, f"{longest_side or 'full'}.ffcv")
    if not path.exists():
        image = fields.RGBImageField("jpg", max_resolution=longest_side, jpeg_quality=90)
        unfinished = path.with_suffix(".part")
        writer = DatasetWriter(str(unfinished), {"image": image, "label": fields.IntField()}, num_workers=job.threads)
        writer.from_indexed_dataset(_Files(job))
        unfinished.rename(path)
    return path


def setups(job: Job) -> list[dict[str, Any]]:
    return [{"normalize_in_torch": late} for late in (False, True)]


def batches(job: Job, normalize_in_torch: bool, longest_side: int | None = None) -> Iterator[Any]:
    torch.set_num_threads(1)
    mean, std = 255 * np.array(MEAN, np.float32), 255 * np.array(STD, np.float32)
    if job.train:
        image = [decoders.RandomResizedCropRGBImageDecoder((SIZE, SIZE)), transforms.RandomHorizontalFlip()]
    else:
        image = [decoders.CenterCropRGBImageDecoder((SIZE, SIZE), SIZE / EVAL_RESIZE)]
    if not normalize_in_torch:
        image.append(transforms.NormalizeImage(mean, std, np.float32))
    loader = Loader(
        str(_converted(job, longest_side)),
        job.batch,
        num_workers=job.threads,
        os_cache=True,
        order=OrderOption.RANDOM if job.train else OrderOption.SEQUENTIAL,
        indices=np.arange(len(job.files()[0])) % len(job.distinct_files()[0]),
        pipelines={"image": [*image, transforms.ToTensor()], "label": [decoders.IntDecoder(), transforms.ToTensor()]},
    )
    # Spelled out along a row, since broadcasting over three channels is slow.
    scale, shift = (torch.from_numpy(np.tile(each, (SIZE, 1))) for each in (1 / std, mean / std))
    result = torch.empty(job.batch, SIZE, SIZE, 3)
    while True:
        for images, _ in loader:
            yield result.copy_(images).mul_(scale).sub_(shift) if normalize_in_torch else images
