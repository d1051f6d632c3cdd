"""PyTorch's DataLoader with timm's transforms for DeiT, and torchvision's for DINO."""

from collections.abc import Iterator
from typing import Any

import torch
from PIL import Image, ImageFilter
from timm.data import Mixup, create_transform
from torchvision import io
from torchvision.transforms import v2

from benchmarks.job import DINO_VIEWS, SIZE, Job
from benchmarks.peers.torch_loader import normalization


class _Files(torch.utils.data.Dataset[tuple[Any, int]]):
    def __init__(self, job: Job, pillow: bool) -> None:
        (self._paths, self._labels), self._pillow = job.files(), pillow
        self._transforms = [_dino_view(pillow, *view) for view in DINO_VIEWS] if job.recipe == "dino" else [_deit()]

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        path = self._paths[index]
        image = Image.open(path).convert("RGB") if self._pillow else io.decode_image(path, mode="RGB")
        return [transform(image) for transform in self._transforms], self._labels[index]


def _deit() -> Any:
    settings = {"auto_augment": "rand-m9-mstd0.5-inc1", "interpolation": "bicubic", "re_prob": 0.25, "re_mode": "pixel"}
    return create_transform(SIZE, is_training=True, **settings)


def _pillow_blur(image: Image.Image) -> Image.Image:
    """DINO's own, which is several times faster than torchvision's on Pillow images."""
    return image.filter(ImageFilter.GaussianBlur(0.1 + 1.9 * torch.rand(()).item()))


def _dino_view(pillow: bool, size: int, scale: tuple[float, float], blur: float, solarize: float) -> Any:
    return v2.Compose(
        [
            v2.RandomResizedCrop(size, scale, interpolation=v2.InterpolationMode.BICUBIC),
            v2.RandomHorizontalFlip(),
            v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8),
            v2.RandomGrayscale(0.2),
            v2.RandomApply([_pillow_blur if pillow else v2.GaussianBlur(9)], blur),
            v2.RandomSolarize(128, solarize),
            *[v2.PILToTensor()] * pillow,
            *normalization(),
        ]
    )


def setups(job: Job) -> list[dict[str, Any]]:
    return [{"pillow": True}, *[{"pillow": False}] * (job.recipe == "dino")]


def batches(job: Job, pillow: bool) -> Iterator[Any]:
    torch.set_num_threads(1)
    options: dict[str, Any] = {"num_workers": job.threads, "drop_last": True, "persistent_workers": True}
    loader = torch.utils.data.DataLoader(_Files(job, pillow), job.batch, shuffle=True, pin_memory=job.gpu, **options)
    mix, device = Mixup(0.8, 1.0), "cuda" if job.gpu else "cpu"
    while True:
        for views, labels in loader:
            views = [view.to(device) for view in views]
            yield tuple(views) if job.recipe == "dino" else mix(views[0], labels.to(device))[0]
