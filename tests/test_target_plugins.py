"""Targets in PyTorch, TensorFlow and JAX."""

import numpy as np
import pytest
import torch

import gpuloader as gl
from gpuloader.plugins.jax import DataLoader as JaxLoader
from gpuloader.plugins.tensorflow import dataset, input_fn
from gpuloader.plugins.torch import DataLoader
from support.dense import pipeline_of, sample, unpadded
from support.reference import assert_same
from support.running import load

SAMPLES = [sample(seed, count=count) | {"label": 1} for seed, count in enumerate([2, 0, 4, 1])]
RESIZED = pipeline_of(SAMPLES).map(gl.resize((8, 9)))


@pytest.mark.parametrize(("layout", "channels_last"), [("NHWC", False), ("NCHW", True), ("HWCN", False)])
def test_lists_are_the_samples_without_any_padding(layout, channels_last):
    normalized = pipeline_of(SAMPLES).map(gl.random_flip(), gl.normalize(0, 1))
    (batch,) = load(normalized.batch(4, pad_to=32), "cpu")
    loader = DataLoader(normalized.batch(4, layout=layout, pad_to=32), channels_last, targets="list", device="cpu")
    ((images, targets),) = loader
    for place, (image, target) in enumerate(zip(images, targets, strict=True)):
        expected = unpadded(batch, place)
        assert set(target) == set(SAMPLES[0]) - {"image"}
        for name, values in (target | {"image": image}).items():
            assert_same((values.permute(1, 2, 0) if name in ("image", "after") else values).numpy(), expected[name])
    assert (targets[1]["boxes"].shape, targets[1]["labels"].dtype) == ((0, 4), torch.int64)


def test_lists_need_batches_and_take_no_fields():
    for pipeline, options in (RESIZED, {}), (RESIZED.batch(2), {"fields": ["image"]}):
        with pytest.raises(ValueError, match='targets="list"'):
            DataLoader(pipeline, targets="list", **options)


def test_a_label_beside_targets_does_not_hide_them():
    for make in DataLoader, JaxLoader, dataset:
        batch = next(iter(make(RESIZED.batch(2), device="cpu")))
        assert np.asarray(batch["count"]).tolist() == [2, 0] and batch["boxes"].shape == (2, 2, 4)


def test_input_fn_gives_objects_static_shapes():
    batches = input_fn(RESIZED, "NCHW", max_objects=6, device="cpu")({"batch_size": 2})
    assert all(spec.shape.is_fully_defined() for spec in batches.element_spec.values())
    for batch, expected in zip(batches, load(RESIZED.batch(2, layout="NCHW", max_objects=6), "cpu"), strict=True):
        for name, values in expected.items():
            assert_same(batch[name].numpy(), values)
    with pytest.raises(ValueError, match="pass max_objects"):
        input_fn(RESIZED)


def test_ids_that_jax_would_wrap_are_named(small_files, caplog):
    table = {"image": list(map(str, small_files[:2])), "image_id": [1, 20180000001]}
    JaxLoader(gl.image_table(table, label=None, fields=["image_id"]), device="cpu")
    assert "'image_id' has integers that JAX will wrap" in caplog.text
