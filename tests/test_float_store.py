"""The CPU back end writes normalized float32 by arithmetic where that gives the table's values."""

import numpy as np
import pytest

import gpuloader as gl
from gpuloader.backends.cpu.store_floats import formula
from support import jpegs
from support.reference import assert_same
from support.running import load


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize("width", [1, 5, 16, 37, 2100])
def test_rows_of_any_length_and_alignment_equal_numpy(layout, width):
    rng, images = np.random.default_rng(width), np.stack([jpegs.noise(5, width, seed) for seed in range(3)])
    mean, std = rng.uniform(0.1, 1, (2, 3)).astype(np.float32)
    for white in 255, float(rng.uniform(1, 300)):
        op = gl.normalize(mean.tolist(), std.tolist(), white=white)
        pipeline = gl.from_tensor_slices(images).map(op).batch(3, layout=layout)
        expected = (images / np.float32(white) - mean) / std
        assert_same(load(pipeline, "cpu")[0], expected.transpose(*map("NHWC".index, layout)))
        assert white != 255 or len(formula(pipeline._definition.ops.passes.store, layout))
