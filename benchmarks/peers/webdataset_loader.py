"""The webdataset package in PyTorch's DataLoader, with torchvision's v2 transforms."""

from collections.abc import Iterator
from typing import Any

import torch
import webdataset
from torchvision import io
from torchvision.transforms import v2

from benchmarks.job import Job
from benchmarks.peers.torch_loader import geometry, normalization


def setups(job: Job) -> list[dict[str, Any]]:
    """More workers than cores hide the wait for each shard."""
    return [{"pillow": pillow, "workers": job.threads * more} for pillow in (False, True) for more in (1, 2)]


def _decoded(data: bytes) -> Any:
    return io.decode_image(torch.frombuffer(bytearray(data), dtype=torch.uint8), mode="RGB")


def batches(job: Job, pillow: bool, workers: int) -> Iterator[Any]:
    torch.set_num_threads(1)
    transform = v2.Compose([*geometry(job), *[v2.PILToTensor()] * pillow, *normalization()])
    samples = webdataset.WebDataset(job.folder, shardshuffle=100).shuffle(1000, initial=100)
    samples = samples.decode("pil" if pillow else webdataset.handle_extension("jpg", _decoded)).to_tuple("jpg", "cls")
    batched = samples.map_tuple(transform, None).batched(job.batch, partial=False)
    for images, _ in torch.utils.data.DataLoader(batched, None, num_workers=workers):
        yield images
