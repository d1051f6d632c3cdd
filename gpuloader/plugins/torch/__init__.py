"""Batches as PyTorch tensors. On a GPU the last kernel writes straight into PyTorch's memory."""

from gpuloader.plugins.torch._from_dataloader import from_dataloader
from gpuloader.plugins.torch._loader import DataLoader
from gpuloader.plugins.torch_transforms import from_torchvision

__all__ = ["DataLoader", "from_dataloader", "from_torchvision"]
