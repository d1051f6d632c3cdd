"""Batches of several shapes in PyTorch, TensorFlow and JAX."""

import numpy as np
import pytest
import tensorflow as tf

import gpuloader as gl
from gpuloader.plugins.jax import DataLoader as JaxLoader
from gpuloader.plugins.tensorflow import dataset
from gpuloader.plugins.torch import DataLoader
from support import jpegs
from support.aspects import SHAPES, drawn_sizes
from support.reference import assert_same
from support.running import load

ELEMENTS = [{"image": jpegs.noise(*size), "label": label} for label, size in enumerate(drawn_sizes(16))]
BATCHES = gl.from_sequence(ELEMENTS).map(gl.normalize()).batch_by_aspect(2, SHAPES, layout="NCHW")


@pytest.mark.parametrize("make", [DataLoader, JaxLoader, dataset])
def test_each_plugin_yields_a_rank_s_batches(make):
    expected = load(BATCHES, "cpu", rank=1, world_size=2)
    assert len({batch["image"].shape for batch in expected}) > 1
    for (images, labels), batch in zip(make(BATCHES, device="cpu", rank=1, world_size=2), expected, strict=True):
        assert_same(np.asarray(images), batch["image"])
        assert np.asarray(labels).tolist() == batch["label"].tolist()


def test_channels_last_keeps_the_shapes():
    for (images, _), batch in zip(DataLoader(BATCHES, True, device="cpu"), load(BATCHES, "cpu"), strict=True):
        assert np.array_equal(images.numpy(), batch["image"])


def test_a_graph_of_tensorflow_gets_every_shape():
    batches = dataset(BATCHES, device="cpu")
    assert batches.element_spec[0].shape.as_list() == [2, 3, None, None]

    @tf.function
    def count():
        total = 0
        for images, _ in batches:
            total += tf.size(images)
        return total

    assert int(count()) == sum(batch["image"].size for batch in load(BATCHES, "cpu"))
