"""Which device and rank a loader works for, and how values get there as tensors."""

import copy
import os
from collections.abc import MutableMapping
from typing import Any

import numpy as np
import torch

from gpuloader.backends.devices import choose_device
from gpuloader.core.columns import is_numeric


class DeviceChoice:
    """Whether it is a GPU is settled at once. Which one is left open, since trainers pick theirs later."""

    def __init__(self, device: Any) -> None:
        name, cuda_major = str(device).lower(), int((torch.version.cuda or "0").partition(".")[0])
        obstacle = None if has_gpu() else "PyTorch finds no GPU"
        on_gpu = choose_device(device, obstacle, own_gpu, cuda_major) is not None
        self._name = "cpu" if not on_gpu else name if ":" in name else None

    def now(self) -> str:
        return self._name or f"cuda:{own_gpu()}"


def has_gpu() -> bool:
    # is_available() would initialise CUDA. The count comes from NVML, which does not.
    return bool(torch.cuda.device_count())


def own_gpu() -> int:
    """The current one, unless that is still the default and torchrun has another in mind."""
    local_rank = int(os.environ.get("LOCAL_RANK", 0))
    current = torch.cuda.current_device() if torch.cuda.is_initialized() else 0  # asking would initialise CUDA
    return current or (local_rank if 0 <= local_rank < torch.cuda.device_count() else 0)


def place_in_job() -> tuple[int, int]:
    """The rank and the world size."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    launched = "RANK" in os.environ and "WORLD_SIZE" in os.environ
    return (int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])) if launched else (0, 1)


def as_tensor(array: Any) -> Any:
    if not isinstance(array, np.ndarray):
        return array
    if not is_numeric(array.dtype):
        return array.tolist()
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def moved(batch: Any, device: torch.device, channels_last: bool = False) -> Any:
    """The same containers, with their tensors on the device."""
    if isinstance(batch, torch.Tensor):
        tensor = batch.to(device, non_blocking=device.type == "cuda")
        return tensor.contiguous(memory_format=torch.channels_last) if channels_last and tensor.ndim == 4 else tensor
    if isinstance(batch, tuple):
        values = [moved(each, device, channels_last) for each in batch]
        return type(batch)(*values) if hasattr(batch, "_fields") else type(batch)(values)
    if isinstance(batch, MutableMapping | list):
        result = copy.copy(batch)
        for key, value in enumerate(batch) if isinstance(batch, list) else batch.items():
            result[key] = moved(value, device, channels_last)
        return result
    if device.type != "cpu" and callable(getattr(batch, "to", None)):
        result = batch.to(device)
        return batch if result is None else result
    return batch
