"""Real photos, byte for byte against Pillow and torchvision. `load` asserts that none took the host decoder."""

import numpy as np
import pytest
import torch
from torchvision import transforms

import gpuloader as gl
from support.reference import assert_same, replay, resized, upright
from support.running import load, samples


@pytest.fixture(params=["photos", "imagenet"])
def paths(request):
    return request.getfixturevalue(request.param)


def test_decode(paths, device):
    for path, element in zip(paths, load(gl.image_files(paths).map(gl.decode()), device), strict=True):
        assert_same(element["image"], upright(path), path.name)


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_random_resized_crop_and_flip(paths, device, interpolation):
    ops = gl.decode(), gl.random_resized_crop(224, interpolation=interpolation), gl.random_flip()
    loaded = samples(gl.image_files(paths).shuffle().map(*ops).batch(64), device, seed=len(interpolation))
    assert sorted(sample["index"] for sample in loaded) == list(range(len(paths)))
    for sample in loaded:
        path = paths[sample["index"]]
        assert_same(sample["image"], replay(path, sample, (224, 224), interpolation), path.name)


def test_evaluation_recipe(paths, device):
    pipeline = gl.image_files(paths).map(gl.decode(), gl.resize(256), gl.center_crop(224)).batch(50)
    for path, sample in zip(paths, samples(pipeline, device), strict=True):
        image = upright(path)
        size = transforms.Resize(256)(image).size[::-1]
        assert_same(sample["image"], transforms.CenterCrop(224)(resized(image, size)), path.name)


def test_training_recipe_in_hwcn_equals_torchvision(paths, device):
    size, classes = min(len(paths) // 3, 64), sorted({path.parent for path in paths})
    pipeline = (
        gl.image_folder(classes[0].parent)
        .shuffle()
        .map(gl.decode(), gl.random_resized_crop(224), gl.random_flip(), gl.normalize())
        .batch(size, drop_remainder=True, layout="HWCN")
    )
    finish = transforms.Compose([transforms.ToTensor(), transforms.Normalize(gl.IMAGENET_MEAN, gl.IMAGENET_STD)])
    batches = load(pipeline, device, trace=True)
    assert len(batches) == 3
    for batch in batches:
        assert batch["label"].tolist() == [classes.index(paths[row].parent) for row in batch["index"]]
        assert (batch["label"].shape, batch["label"].dtype) == ((size,), np.int64)
        traces = [{"crop": crop, "flipped": flip} for crop, flip in zip(batch["crop"], batch["flipped"], strict=True)]
        images = [replay(paths[row], trace, (224, 224)) for row, trace in zip(batch["index"], traces, strict=True)]
        assert_same(batch["image"], torch.stack(list(map(finish, images))).permute(2, 3, 1, 0))
