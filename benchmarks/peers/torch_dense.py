"""PyTorch's DataLoader with torchvision's v2 transforms for boxes and masks. It changes colours after the resize."""

import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torchvision import io, tv_tensors
from torchvision.transforms import v2

from benchmarks.job import DENSE_SIZES, SHORTER_SIDES, ZOOM_FILL, Job
from benchmarks.peers.torch_loader import normalization


def _transforms(job: Job) -> list[Any]:
    side = DENSE_SIZES[job.recipe]
    if job.recipe == "segmentation":
        crop = v2.RandomCrop(side, pad_if_needed=True, fill={tv_tensors.Mask: 255, "others": 0})
        return [v2.RandomResize(*SHORTER_SIDES), crop, v2.RandomHorizontalFlip()]
    zoom = [v2.RandomZoomOut({tv_tensors.BoundingBoxes: 0, "others": ZOOM_FILL})] * (job.recipe == "ssd")
    geometry = v2.RandomIoUCrop(), v2.SanitizeBoundingBoxes(), v2.Resize((side, side)), v2.RandomHorizontalFlip()
    return [*zoom, *geometry, v2.RandomPhotometricDistort()]


class _Samples(torch.utils.data.Dataset[tuple[Any, Any]]):
    def __init__(self, job: Job, pillow: bool) -> None:
        self._folder, self._pillow, self._masks = Path(job.folder), pillow, job.recipe == "segmentation"
        self._objects: dict[int, list[Any]] = defaultdict(list)
        for entry in json.loads((self._folder / "instances.json").read_bytes())["annotations"]:
            x, y, width, height = entry["bbox"]
            self._objects[entry["image_id"]].append((x, y, x + width, y + height, entry["category_id"]))
        self._transform, self._finish = v2.Compose(_transforms(job)), v2.Compose([v2.ToImage(), *normalization()])

    def __len__(self) -> int:
        return len(self._objects)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        path = self._folder / f"images/{index}.jpg"
        image = Image.open(path).convert("RGB") if self._pillow else tv_tensors.Image(io.decode_image(path, mode="RGB"))
        if self._masks:
            target: Any = tv_tensors.Mask(io.decode_image(self._folder / f"masks/{index}.png"))
        else:
            objects, size = torch.tensor(self._objects[index]), v2.functional.get_size(image)
            boxes = tv_tensors.BoundingBoxes(objects[:, :4], format="XYXY", canvas_size=size)
            target = {"boxes": boxes, "labels": objects[:, 4].long()}
        image, target = self._transform(image, target)
        return self._finish(image), target


def _collate(samples: list[tuple[Any, Any]]) -> tuple[Any, Any]:
    images, targets = zip(*samples, strict=True)
    collate = torch.utils.data.default_collate
    return collate(list(images)), targets if isinstance(targets[0], dict) else collate(list(targets))


def setups(job: Job) -> list[dict[str, Any]]:
    return [{"pillow": True}, {"pillow": False}]


def batches(job: Job, pillow: bool) -> Iterator[Any]:
    torch.set_num_threads(1)
    torch.multiprocessing.set_sharing_strategy("file_system")  # each image's boxes would otherwise hold a descriptor
    options: dict[str, Any] = {"num_workers": job.threads, "drop_last": True, "persistent_workers": True}
    loader = torch.utils.data.DataLoader(
        _Samples(job, pillow), job.batch, shuffle=True, collate_fn=_collate, pin_memory=job.gpu, **options
    )
    while True:
        for images, _ in loader:
            yield images.to("cuda" if job.gpu else "cpu")
