"""A ResNet-50 that trains in bfloat16."""

from collections.abc import Callable
from typing import Any

import torch
from torchvision.models import resnet50


def training_step(device: torch.device) -> Callable[[Any, Any], Any]:
    """A function that queues one step on images in channels_last and their labels, and returns the loss."""
    model = resnet50().to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)

    def step(images: Any, labels: Any) -> Any:
        with torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda"):
            loss = torch.nn.functional.cross_entropy(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step
