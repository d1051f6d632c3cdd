"""Ops, layouts and types against torchvision."""

import ml_dtypes
import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torchvision.transforms import functional

import gpuloader as gl
from gpuloader.plan.plan import Plan
from support import jpegs
from support.reference import assert_same, replay, resized, upright
from support.running import load, outcome, samples


def random_step(rng):
    """An op, and what it does to a Pillow image given the boxes that the plan was cropped to."""
    size = tuple(rng.integers(1, 70, 2).tolist())
    method = str(rng.choice(["nearest", "bilinear", "bicubic"]))

    def shorter_side(image, boxes):
        return resized(image, functional.resize(image, size[0] + 20, max_size=95).size[::-1], method)

    def centre(image, boxes):
        next(boxes)
        return functional.center_crop(image, size)

    steps = [
        (gl.resize(size, method), lambda image, boxes: resized(image, size, method)),
        (gl.resize(size[0] + 20, method, max_size=95), shorter_side),
        (gl.center_crop(size), centre),
        (gl.random_crop(size, max(size) // 2), lambda image, boxes: functional.crop(image, *next(boxes))),
        (
            gl.random_resized_crop(size, interpolation=method),
            lambda image, boxes: resized(functional.crop(image, *next(boxes)), size, method),
        ),
        (gl.random_flip(1), lambda image, boxes: ImageOps.mirror(image)),
    ]
    return steps[rng.integers(len(steps))]


def test_any_chain_of_ops(tmp_path, device, monkeypatch):
    files = [*jpegs.variety(17, seed=3), jpegs.encode(jpegs.noise(41, 30), orientation=5, progressive=True)]
    paths, rng, boxes, crop = jpegs.write(tmp_path, files), np.random.default_rng(0), [], Plan.crop

    def spy(plan, corners, sizes):
        boxes.append(np.hstack([corners, sizes]))
        crop(plan, corners, sizes)

    monkeypatch.setattr(Plan, "crop", spy)
    for seed in range(60):
        steps = [random_step(rng) for _ in range(rng.integers(1, 5))]
        pipeline = gl.image_files(paths).map(gl.decode(), *(op for op, _ in steps))
        size = len(paths) if None not in pipeline.element_spec["image"].shape else 1
        boxes.clear()
        loaded = samples(pipeline.batch(size).prefetch(1), device, seed=seed, host_decoded=1)
        drawn = np.reshape(boxes, (len(paths) // size, -1, size, 4)).swapaxes(1, 2).reshape(len(paths), -1, 4)
        for path, sample, own in zip(paths, loaded, drawn if boxes else [[]] * len(paths), strict=True):
            image, remaining = upright(path), iter(np.asarray(own).tolist())
            for _, apply in steps:
                image = apply(image, remaining)
            assert_same(sample["image"], image, f"{pipeline} on {path.name}")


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
