"""Whole recipes: the same on both back ends, after a resume, and as configs."""

import itertools

import numpy as np
import pytest

import gpuloader as gl
from gpuloader.core import tree
from support.reference import assert_same
from support.running import on_host

CIFAR = {"image": np.random.default_rng(0).integers(0, 256, (6, 32, 32, 3), np.uint8), "label": np.arange(6)}
SHAPES = {
    "resnet_v2": ((2, 3, 176, 176), (2, 1000)),
    "deit": ((2, 3, 224, 224), (2, 1000)),
    "dino": (((2, 3, 224, 224),) * 2 + ((2, 3, 96, 96),) * 8, (2,)),
    "simclr": (((2, 3, 224, 224),) * 2, (2,)),
    "cifar": ((2, 3, 32, 32), (2,)),
    "amoebanet": ((299, 299, 3, 2), (2, 1000)),
}


def source_for(name, paths):
    return gl.from_tensor_slices(CIFAR) if name == "cifar" else gl.image_files(paths[:6], range(6))


@pytest.mark.parametrize("name", SHAPES)
def test_training_resumes_on_either_device_with_the_same_bytes(small_files, device, name):
    pipeline = getattr(gl.presets, name)(source_for(name, small_files), 2)
    assert tuple(tree.map_leaves(lambda spec: spec.shape, pipeline.element_spec).values()) == SHAPES[name]
    whole = gl.Loader(pipeline, "cpu", seed=3)
    next(batches := iter(whole))
    resumed = gl.Loader(pipeline, device)
    resumed.load_state_dict(whole.state_dict())
    for batch, expected in zip(map(on_host, resumed), batches, strict=True):
        tree.map_leaves(assert_same, batch, expected)
        assert tree.map_leaves(lambda array: (array.shape, array.dtype), batch) == pipeline.element_spec
    assert resumed.stats()["images"] == 4


@pytest.mark.parametrize("name", SHAPES)
def test_evaluation_sees_each_sample_once_and_draws_nothing(small_files, name):
    loader = gl.Loader(getattr(gl.presets, name)(source_for(name, small_files), 4, train=False), "cpu")
    first, second = list(loader), list(loader)
    assert [batch["valid"].tolist() for batch in first] == [[True] * 4, [True, True, False, False]]
    assert_same(first[0]["image"], second[0]["image"])


def test_amoebanet_takes_real_or_synthetic_data(small_files):
    real, made = (gl.presets.amoebanet(each, 2) for each in (source_for("", small_files), gl.synthetic(299)))
    assert real.element_spec == made.element_spec
    for pipeline in real, made:
        batch = next(iter(gl.Loader(pipeline, "cpu")))
        assert -1 <= batch["image"].min() < 0 < batch["image"].max() <= 1
        assert batch["label"].sum(axis=1).tolist() == [1, 1]


def test_progressive_resizing_goes_on_in_the_same_order(small_files):
    def loader(size, batch):
        return gl.Loader(
            gl.presets.resnet_v2(gl.image_files(small_files, range(11)), batch, size=size), "cpu", trace=True
        )

    order = next(iter(loader(16, 11)))["index"].tolist()
    small, large = loader(16, 4), loader(32, 2)
    seen = list(itertools.islice(small, 1))
    large.load_state_dict(small.state_dict())
    seen += large
    assert [batch["image"].shape[::3] for batch in seen] == [(4, 16), (2, 32), (2, 32), (2, 32)]
    assert np.concatenate([batch["index"] for batch in seen]).tolist() == order[:10]
