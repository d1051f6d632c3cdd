"""Loaders as existing PyTorch scripts build them, and comparing them with what from_dataloader makes of them."""

import random

import numpy as np
import torch
from torchvision import datasets, transforms

from gpuloader.plugins.torch import from_dataloader

CENTRED = transforms.Compose([transforms.CenterCrop(16), transforms.ToTensor()])
RANDOM = transforms.Compose([transforms.RandomResizedCrop(16), transforms.ToTensor()])


def folder(root, transform=CENTRED, **options):
    return datasets.ImageFolder(root, transform, **options)


def seed_all(seed=0):
    torch.manual_seed(seed), np.random.seed(seed), random.seed(seed)


def epochs(loader, count=2, seed=0):
    seed_all(seed)
    return [list(loader) for _ in range(count)]


def labels(batches):
    return [batch[1].tolist() for batch in batches]


def assert_equal(ours, theirs):
    """Also in the types of the containers."""
    assert type(ours) is type(theirs)
    if isinstance(ours, dict):
        assert_equal(list(ours.items()), list(theirs.items()))
    elif isinstance(ours, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_equal(*pair)
    elif isinstance(ours, torch.Tensor):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    else:
        assert ours == theirs


def assert_as_wrapped(make, count=2, strict=True, **options):
    """Each of the two gets a loader of its own, since samplers have state. Returns ours."""
    ours, expected = from_dataloader(make(), **{"device": "cpu"} | options, strict=strict), epochs(make(), count)
    assert expected[0]
    assert_equal(epochs(ours, count), expected)
    return ours


def lines(caplog):
    return [record.getMessage() for record in caplog.records if record.name == "gpuloader"]
