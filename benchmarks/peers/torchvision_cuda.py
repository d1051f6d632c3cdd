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
    with ThreadPoolExecutor(job.threads) as pool:
        ahead = pool.map(io.read_file, random.sample(paths, job.batch))
        while True:
            files, ahead = list(ahead), pool.map(io.read_file, random.sample(paths, job.batch))
            decoded = io.decode_jpeg(files, io.ImageReadMode.RGB, device="cuda")
            images = normalize(torch.stack([crop(image) for image in decoded]))
            torch.cuda.current_stream().synchronize()
            yield images
