"""The one line that an existing PyTorch script changes."""

import inspect
from collections.abc import Iterable
from typing import Any

import torch

from gpuloader.core import checks
from gpuloader.loader.loader import Loader
from gpuloader.plugins._fields import DEFAULT, Fields
from gpuloader.plugins.torch._adapter import Adapter, DataLoaderAdapter
from gpuloader.plugins.torch._layers import Layers
from gpuloader.plugins.torch._loader import DataLoader
from gpuloader.plugins.torch._runner import Runner
from gpuloader.plugins.torch._skipping import TicketTaker


def from_dataloader(
    loader: Any,
    device: Any = "auto",
    channels_last: bool = False,
    *,
    fields: Fields = DEFAULT,
    strict: bool = False,
    **options: Any,
) -> Any:
    """Return a loader that yields what a script's own would, but made by gpuloader and on the device.

    It follows the loader's sampler or batch sampler, `target_transform` and collate function, and keeps its `len` and
    its attributes. It knows `ImageFolder`, `ImageNet`, CIFAR, timm's `ImageDataset`, `Subset` and `ConcatDataset`. Any
    other loader runs as it is, and one logged line says why. The result also has `device`, `set_epoch`, `state_dict`,
    `load_state_dict`, `stats`, `errors` and `close`.

    Args:
        loader: A `torch.utils.data.DataLoader`, or what timm's `create_loader`, Accelerate's `prepare` or Lightning
            Fabric's `setup_dataloaders` returned.
        device: As for `DataLoader`. If the loader moves its batches to a device, "auto" takes that one.
        channels_last: Whether to yield images in the memory format `torch.channels_last`.
        fields: As for `DataLoader`, where "image" and "label" name the two parts of a batch. If not given, batches
            have the script's structure.
        strict: Whether to raise `ValueError` for a loader that would run as it is.
        **options: The other arguments of `Loader`, apart from `rank` and `world_size`. Without `seed`, augmentation
            follows `torch.manual_seed`. The order is always the sampler's.

    Example:
        >>> import torch
        >>> from torchvision import datasets, transforms
        >>> from gpuloader.plugins.torch import from_dataloader
        >>> transform = transforms.Compose([transforms.RandomResizedCrop(64), transforms.ToTensor()])
        >>> loader = torch.utils.data.DataLoader(datasets.ImageFolder("gpuloader-demo/images", transform), 16, True)
        >>> loader = from_dataloader(loader)
        >>> images, labels = next(iter(loader))
        >>> images.shape, len(loader)
        (torch.Size([16, 3, 64, 64]), 8)
    """
    channels_last, strict = checks.flag("channels_last", channels_last), checks.flag("strict", strict)
    if (options.pop("rank", 0), options.pop("world_size", 1)) != (0, 1):
        raise ValueError("from_dataloader does not divide the data; give the loader a DistributedSampler instead")
    if unknown := options.keys() - inspect.signature(Loader).parameters.keys():
        raise TypeError(
            f"from_dataloader has no option {min(unknown)!r}; give a DataLoader's own arguments to that DataLoader, "
            "and set the number of threads with threads="
        )
    if isinstance(loader, DataLoader) or isinstance(getattr(loader, "dataset", None), TicketTaker):
        return loader
    if (layers := Layers(loader)).core is not loader and isinstance(layers.core, Adapter | DataLoader):
        return loader
    if isinstance(loader, Adapter):
        if str(device) == "auto" and fields is DEFAULT and not (channels_last or strict or options):
            return loader
        loader = loader.runner.layers.script
    if isinstance(loader, torch.utils.data.Dataset | str | bytes) or not isinstance(loader, Iterable):
        raise TypeError(f"from_dataloader got a {type(loader).__name__}; pass the script's torch DataLoader")
    runner = Runner(loader, device, channels_last, fields, strict, options)
    return (
        DataLoaderAdapter(loader.dataset, runner)
        if isinstance(loader, torch.utils.data.DataLoader)
        else Adapter(runner)
    )
