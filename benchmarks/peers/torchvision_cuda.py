"""torchvision's batched nvJPEG decoding, followed by its transforms on the GPU."""

import random
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torchvision import io
from torchvision.transforms import v2

from benchmarks.job import Job
from benchmarks.peers.torch_loader import geometry, normalization


def setups(job: Job) -> list[dict[str, Any]]:
    return [{}]


def batches(job: Job) -> Iterator[Any]:
    paths, crop, normalize = job.files()[0], v2.Compose(geometry(job)), v2.Compose(normalization())

    def read() -> list[torch.Tensor]:
        return [io.read_file(path) for path in random.sample(paths, job.batch)]

    # One thread reads ahead. More would only take the GIL from the one that launches the transforms.
    with ThreadPoolExecutor(1) as pool:
        ahead = pool.submit(read)
        while True:
            files, ahead = ahead.result(), pool.submit(read)
            decoded = io.decode_jpeg(files, io.ImageReadMode.RGB, device="cuda" if job.gpu else "cpu")
            images = normalize(torch.stack([crop(image) for image in decoded]))
            if job.gpu:
                torch.cuda.current_stream().synchronize()
            yield images
