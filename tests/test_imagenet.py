"""Real photos, byte for byte against Pillow and torchvision. `load` asserts that none took the host decoder."""

import numpy as np
import pytest
import torch
from torchvision import transforms

import gpuloader as gl
from support import DATA
from support.reference import assert_same, replay, resized, upright
from support.running import load, samples


def test_decode(imagenet, device):
    for path, element in zip(imagenet, load(gl.image_files(imagenet).map(gl.decode()), device), strict=True):
        assert_same(element["image"], upright(path), path.name)


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_random_resized_crop_and_flip(imagenet, device, interpolation):
    ops = gl.decode(), gl.random_resized_crop(224, interpolation=interpolation), gl.random_flip()
    loaded = samples(gl.image_files(imagenet).shuffle().map(*ops).batch(64), device, seed=len(interpolation))
    assert sorted(sample["index"] for sample in loaded) == list(range(200))
    for sample in loaded:
        path = imagenet[sample["index"]]
        assert_same(sample["image"], replay(path, sample, (224, 224), interpolation), path.name)


def test_evaluation_recipe(imagenet, device):
    pipeline = gl.image_files(imagenet).map(gl.decode(), gl.resize(256), gl.center_crop(224)).batch(50)
    for path, sample in zip(imagenet, samples(pipeline, device), strict=True):
        image = upright(path)
        size = transforms.Resize(256)(image).size[::-1]
        assert_same(sample["image"], transforms.CenterCrop(224)(resized(image, size)), path.name)


def test_training_recipe_in_hwcn_equals_torchvision(imagenet, device):
    pipeline = (
        gl.image_folder(DATA / "imagenet200")
        .shuffle()
        .map(gl.decode(), gl.random_resized_crop(224), gl.random_flip(), gl.normalize())
        .batch(64, drop_remainder=True, layout="HWCN")
    )
    finish = transforms.Compose([transforms.ToTensor(), transforms.Normalize(gl.IMAGENET_MEAN, gl.IMAGENET_STD)])
    batches = load(pipeline, device, trace=True)
    assert len(batches) == 3
    for batch in batches:
        assert_same(batch["label"], batch["index"])  # each class has one file
        assert (batch["label"].shape, batch["label"].dtype) == ((64,), np.int64)
        traces = [{"crop": crop, "flipped": flip} for crop, flip in zip(batch["crop"], batch["flipped"], strict=True)]
        images = [replay(imagenet[row], trace, (224, 224)) for row, trace in zip(batch["index"], traces, strict=True)]
        assert_same(batch["image"], torch.stack(list(map(finish, images))).permute(2, 3, 1, 0))
