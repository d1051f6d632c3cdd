"""Whole recipes: the same on both back ends, after a resume, and as configs."""

import itertools

import numpy as np
import pytest

import gpuloader as gl
from gpuloader.core import tree
from support import jpegs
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
DENSE = "ssd", "lsj", "yolo", "segmentation"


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


def dense_source():
    boxes = {"boxes": [[2, 3, 20, 18], [10, 10, 40, 28], [0, 0, 6, 5]], "labels": [1, 2, 3]}
    pictures = [jpegs.picture(30 + seed, 50 - seed, seed) for seed in range(6)]
    samples = [{"image": jpegs.encode(each), "mask": each[..., 0] // 32} | boxes for each in pictures]
    return gl.from_sequence(samples).targets(mask="mask", boxes="boxes")


@pytest.mark.parametrize("name", DENSE)
def test_a_dense_recipe_resumes_on_either_device_with_the_same_targets(device, name):
    pipeline = getattr(gl.presets, name)(dense_source(), 2, size=40)
    whole = gl.Loader(pipeline, "cpu", seed=3)
    next(batches := iter(whole))
    resumed = gl.Loader(pipeline, device)
    resumed.load_state_dict(whole.state_dict())
    for batch, expected in zip(map(on_host, resumed), batches, strict=True):
        tree.map_leaves(assert_same, batch, expected)
        assert (batch["image"].shape, batch["mask"].shape) == ((2, 3, 40, 40), (2, 40, 40))
        if name != "segmentation":  # what torchvision's detection models insist on
            boxes = batch["boxes"][batch["labels"] >= 0]
            assert batch["image"].min() >= 0 and batch["image"].max() <= 1 and (boxes[:, 2:] > boxes[:, :2]).all()


@pytest.mark.parametrize("name", DENSE)
def test_dense_evaluation_keeps_every_object_and_draws_nothing(name):
    loader = gl.Loader(getattr(gl.presets, name)(dense_source().take(3), 2, size=48, train=False), "cpu")
    first, second = list(loader), list(loader)
    assert [(each["valid"].tolist(), each["count"].tolist()) for each in first] == [([1, 1], [3, 3]), ([1, 0], [3, 3])]
    tree.map_leaves(assert_same, first[0], second[0])


def test_the_mosaic_is_scaled_as_in_yolo():
    sample = {"image": jpegs.encode(jpegs.picture(20, 20)), "boxes": [[0, 0, 4, 4], [16, 16, 20, 20]]}
    source = gl.from_sequence([sample] * 400).targets(boxes="boxes")
    (batch,) = gl.Loader(gl.presets.yolo(source, 400, size=50), "cpu")
    whole = batch["boxes"][((batch["boxes"] > 0) & (batch["boxes"] < 50)).all(axis=2)]
    scales = (whole[:, 2] - whole[:, 0]) / 10
    assert np.quantile(scales, (0.02, 1)) == pytest.approx((0.5, 1.5), abs=0.05)  # the mosaic's edge cuts a few
