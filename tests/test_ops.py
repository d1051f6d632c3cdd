"""Ops, layouts and types against torchvision."""

import ml_dtypes
import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms import functional

import gpuloader as gl
from support import jpegs
from support.reference import assert_same, replay, resized, upright
from support.running import load, outcome, samples


@pytest.mark.parametrize("method", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize(("stored", "size"), [((3, 5000), (2, 1)), ((2100, 9), (1, 300)), ((1, 1), (70, 33))])
def test_extreme_scales(tmp_path, device, stored, size, method):
    (path,) = jpegs.write(tmp_path, [jpegs.encode(jpegs.noise(*stored))])
    assert_same(outcome(path, [gl.decode(), gl.resize(size, method)], device), resized(upright(path), size, method))


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_normalize_equals_torchvision_for_every_byte(tmp_path, device, dtype):
    image = Image.fromarray(
        np.dstack([np.roll(np.arange(256, dtype=np.uint8), by).reshape(16, 16) for by in (0, 9, 99)])
    )
    image.save(tmp_path / "levels.png")
    for mean, std in (gl.IMAGENET_MEAN, gl.IMAGENET_STD), (0.5, 0.5), (0, 1):
        result = outcome(tmp_path / "levels.png", [gl.decode(), gl.normalize(mean, std, dtype)], device)
        expected = functional.normalize(functional.to_tensor(image), mean, std).to(getattr(torch, dtype))
        assert result.dtype == (ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)
        assert_same(result.astype(np.float32), expected.permute(1, 2, 0).float())


@pytest.mark.parametrize("dtype", [None, "float32", "float16", "bfloat16"])
def test_layouts_are_transposes_of_nhwc(small_files, device, dtype):
    pipeline = gl.image_files(small_files).repeat(7).map(gl.decode(), gl.random_resized_crop((37, 45)))
    pipeline = pipeline.map(gl.normalize(dtype=dtype)) if dtype else pipeline
    expected = load(pipeline.batch(38), "cpu")
    for layout in "NHWC", "NCHW", "HWCN":
        batched = pipeline.batch(38, layout=layout)
        for batch, nhwc in zip(load(batched, device), expected, strict=True):
            assert batch["image"].flags.c_contiguous
            assert batch["image"].dtype == batched.element_spec["image"].dtype
            assert_same(batch["image"], nhwc["image"].transpose(["NHWC".index(axis) for axis in layout]), layout)


def test_trace_follows_crops_and_flips_in_any_order(small_files, device):
    ops = gl.decode(), gl.random_flip(), gl.random_crop(28, (1, 2, 3, 4)), gl.random_flip(), gl.center_crop((9, 20))
    for sample in samples(gl.image_files(small_files).repeat(4).map(*ops).batch(44), device):
        path = small_files[sample["index"]]
        assert_same(sample["image"], replay(path, sample))


def test_trace_of_a_crop_after_a_resize_is_in_the_upright_image(tmp_path):
    paths = jpegs.write(tmp_path, [jpegs.encode(jpegs.picture(400, 200), orientation=6)])
    (sample,) = samples(gl.image_files(paths).map(gl.decode(), gl.resize(50), gl.center_crop(40)).batch(1), "cpu")
    assert sample["crop"].tolist() == [20, 120, 160, 160]
