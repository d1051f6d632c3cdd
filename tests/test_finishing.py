"""Erasing after normalize, MixUp and CutMix, and views."""

import cupy
import ml_dtypes
import numpy as np
import pytest
import torch
from scipy import stats
from torchvision.transforms import v2

import gpuloader as gl
from gpuloader.plugins.torch import DataLoader
from support import jpegs
from support.augmenting import augmented, drawn
from support.reference import assert_same, replay
from support.running import load, on_host

IMAGES = np.random.default_rng(0).integers(0, 256, (5, 21, 34, 3), np.uint8)
SOURCE = gl.from_tensor_slices({"image": IMAGES, "label": np.arange(5)})


@pytest.mark.parametrize("layout", ["NHWC", "NCHW", "HWCN"])
@pytest.mark.parametrize("dtype", [None, "float32", "float16", "bfloat16"])
def test_the_later_kernels_normalize_as_the_fused_one_does(device, layout, dtype):
    # The three channels reach float16's subnormal, ordinary and infinite values.
    scaled = [gl.normalize((0.5, 0.4, 0.1), (3e4, 0.2, 1e-5), dtype)] if dtype else []
    with np.errstate(over="ignore"):
        (expected,) = load(SOURCE.map(gl.random_flip(), *scaled).batch(5, layout=layout), "cpu")
    (batch,) = load(SOURCE.map(gl.random_flip(), gl.random_grayscale(0), *scaled).batch(5, layout=layout), device)
    assert_same(batch["image"], expected["image"])


@pytest.mark.parametrize("normalized", [False, True])
def test_erasing_fills_its_box(device, normalized):
    op, scaled = gl.random_erasing(0.8, value=(1, 2, 3)), [gl.normalize()] if normalized else []
    plan, expected = drawn(op, 5, (21, 34), normalized=True), augmented(IMAGES, [gl.random_flip(0), *scaled], "cpu")
    for image, box in zip(expected, plan.erasures[0], strict=True):
        image[box["top"] : box["bottom"], box["left"] : box["right"]] = 1, 2, 3
    assert plan.erasures[0]["bottom"].any()
    assert_same(augmented(IMAGES, [*scaled, op], device), expected)


def test_noise_is_normal_and_new_for_every_value(device):
    ops = gl.normalize(0, 1), gl.random_erasing(1, value="random"), gl.random_erasing(1, value="random")
    results = augmented(np.zeros((30, 40, 40, 3), np.uint8), ops, device)
    assert_same(results, augmented(np.zeros((30, 40, 40, 3), np.uint8), ops, "cpu"))
    noise = results[results.any(axis=-1)]
    assert stats.kstest(noise.ravel(), "norm").pvalue > 1e-3
    assert np.abs(np.corrcoef(np.hstack([noise[1:], noise[:-1]]).T) - np.eye(6)).max() < 0.04


@pytest.mark.parametrize("layout", ["NCHW", "HWCN"])
def test_mixed_pixels_and_labels_are_torchvision_s(device, layout):
    batches = SOURCE.repeat(12).map(gl.normalize(), gl.random_erasing()).batch(5, layout=layout)
    mixed, kinds = batches.map(gl.mixup(5, 0.8, 1.0)), set()
    assert mixed.element_spec["label"] == ((5, 5), np.float32)
    for batch, plain in zip(load(mixed, device), load(batches, "cpu"), strict=True):
        ours, theirs = (torch.tensor(each["image"]).permute(*map(layout.index, "NCHW")) for each in (batch, plain))
        labels, share = torch.arange(5), float(batch["label"][0, 0])
        changed = (ours != theirs).any(0).any(0).nonzero()
        if ((ours != theirs) & (ours != theirs.roll(1, 0))).any():
            op, settings = v2.MixUp(num_classes=5), {"lam": share}
        else:
            (top, left), (bottom, right) = (changed[0], changed[-1] + 1) if len(changed) else ((0, 0), (0, 0))
            op = v2.CutMix(num_classes=5)
            settings = {
                "box": (left, top, right, bottom),
                "lam_adjusted": 1 - float((bottom - top) * (right - left)) / (21 * 34),
            }
        settings |= {"labels": labels, "batch_size": 5}
        torch.testing.assert_close(ours, op.transform(theirs, settings), rtol=0, atol=1e-6)
        torch.testing.assert_close(torch.tensor(batch["label"]), op.transform(labels, settings), rtol=0, atol=1e-6)
        kinds.add(type(op))
    assert len(kinds) == 2


@pytest.mark.parametrize("pairing", ["roll", "flip"])
@pytest.mark.parametrize("dtype", [None, "bfloat16"])
def test_labels_match_the_pixels(device, pairing, dtype):
    shades = np.array([0, 60, 200, 250])
    source = gl.from_tensor_slices((np.ones((4, 9, 13, 3), "u1") * shades.astype("u1")[:, None, None, None], range(4)))
    source = source.map(gl.normalize(0, 1 / 255, dtype)) if dtype else source
    pipeline = source.repeat(20).batch(4).map(gl.mixup(4, 1.0, 1.0, 0.2, p=0.8, pairing=pairing))
    for images, labels in load(pipeline, device):
        assert images.dtype == (ml_dtypes.bfloat16 if dtype else np.uint8)
        shares = (labels - 0.05) / 0.8
        assert np.allclose(images.astype(float).mean(axis=(1, 2, 3)), shares @ shades, atol=0.51)
        assert shares[1, 1] + shares[1, 0 if pairing == "roll" else 2] == pytest.approx(1)


@pytest.mark.parametrize(("alpha", "cutmix_alpha"), [(0.2, 0), (0, 1.0), (0.8, 1.0)])
def test_shares_have_torchvision_s_distribution(alpha, cutmix_alpha):
    torch.manual_seed(0)
    ops = [kind(alpha=value, num_classes=5) for kind, value in ((v2.MixUp, alpha), (v2.CutMix, cutmix_alpha)) if value]
    theirs = [v2.RandomChoice(ops)(torch.zeros(2, 1, 21, 34), torch.arange(2))[1][0, 0] for _ in range(1500)]
    mixed = SOURCE.take(2).repeat(1500).batch(2).map(gl.mixup(5, alpha, cutmix_alpha))
    ours = [batch["label"][0, 0] for batch in gl.Loader(mixed, "cpu")]
    assert stats.ks_2samp(np.round(ours, 4), np.round(theirs, 4), method="asymp").pvalue > 1e-3


def test_mixing_takes_one_hot_labels_and_follows_a_function(device):
    op = gl.mixup(5, 1.0)
    (expected,) = load(SOURCE.batch(5).map(gl.mixup(5, 1.0, smoothing=0.1)), "cpu")
    for pipeline in SOURCE.map(gl.one_hot(5, 0.1)).batch(5).map(op), SOURCE.batch(5).map(dict, gl.one_hot(5, 0.1), op):
        (batch,) = load(pipeline, device)
        assert_same(batch["image"], expected["image"])
        assert_same(batch["label"], expected["label"])


def test_each_view_is_a_crop_of_its_own(tmp_path, device):
    others = [jpegs.encode(jpegs.picture(45, 70), orientation=turn, progressive=True) for turn in (1, 6)]
    paths = jpegs.write(tmp_path, [*jpegs.variety(16, 2, 150), *others])
    sizes = (20, 33), (8, 8), (8, 8), (6, 5)
    crops = [[gl.random_resized_crop(size, (0.02, 0.4)), gl.random_flip()] for size in sizes[:3]]
    pipeline = gl.image_files(paths).map(gl.decode(), gl.views(*crops, gl.random_crop(sizes[3], 40))).batch(18)
    loader = gl.Loader(pipeline, device, trace=True)
    (batch,) = map(on_host, loader)
    assert loader.element_spec["image"] == tuple((view.shape, view.dtype) for view in batch["image"])
    assert not np.array_equal(batch["crop"][1], batch["crop"][2])
    for view, size in enumerate(sizes):
        for place, path in enumerate(paths):
            sample = {name: batch[name][view][place] for name in ("image", "crop", "flipped")}
            assert_same(sample["image"], replay(path, sample, size), f"{view} {path.name}")


def test_ops_before_views_are_shared_and_those_after_apply_to_each(device):
    twice = SOURCE.map(gl.random_crop(9), gl.views([], [gl.resize(4), gl.resize(7)]), gl.normalize())
    (batch,) = load(twice.batch(5, layout="HWCN"), device)
    for view, ops in zip(batch["image"], ([], [gl.resize(4), gl.resize(7)]), strict=True):
        alone = SOURCE.map(gl.random_crop(9), *ops, gl.normalize()).batch(5, layout="HWCN")
        assert_same(view, load(alone, "cpu")[0]["image"])


def test_views_of_bare_images_and_through_functions():
    twice = gl.views(gl.center_crop(9), gl.center_crop(7))
    loader = DataLoader(gl.from_tensor_slices(IMAGES).map(twice).batch(5, pad=True), channels_last=True, device="cpu")
    assert [field.shape for field in next(iter(loader))] == [(5, 3, 9, 9), (5, 3, 7, 7), (5,)]
    swapped = SOURCE.map(twice, lambda one, other: (other, one))
    assert [view.shape for view in load(swapped.batch(5, layout="NCHW"), "cpu")[0]["image"]] == [
        (5, 3, 7, 7),
        (5, 3, 9, 9),
    ]
    for pipeline in swapped, SOURCE.map(twice).batch(5).map(dict):
        with pytest.raises(ValueError, match="put it before that function"):
            pipeline.map(gl.normalize())


def test_a_whole_chain_may_follow_a_function_on_the_batch(device):
    ops = gl.normalize(), gl.random_erasing(), gl.mixup(5, 1.0)
    (batch,), (expected,) = load(SOURCE.batch(5).map(dict, *ops), device), load(SOURCE.batch(5).map(*ops), "cpu")
    assert_same(batch["image"], expected["image"])


@pytest.mark.emulator
def test_launches_are_fixed_and_views_decode_once(small_files):
    def launches(size):
        view = [gl.random_resized_crop(8), gl.rand_augment(), gl.gaussian_blur(3)]
        pipeline = gl.image_files(small_files * 3).take(size).map(gl.decode(), gl.views(view, view)).batch(size)
        cupy.emulation.log.clear()
        load(pipeline, "cuda")
        names = [name for kind, name in cupy.emulation.log if kind == "launch"]
        assert names == [
            line.split()[0] for line in pipeline.explain().split("batch\n")[1].split("\nOutput")[0].split("\n")
        ]
        return names

    assert launches(1) == launches(33)
    assert launches(1).count("huffman_decode") == 1


@pytest.mark.emulator
def test_effects_keep_to_a_memory_cap(small_files):
    ops = gl.decode(), gl.random_resized_crop(24), gl.trivial_augment(), gl.normalize(), gl.random_erasing()
    pipeline = gl.image_files(small_files, range(11)).map(*ops).batch(11).map(gl.mixup(11, 1.0))
    with pytest.raises(ValueError, match="at least") as refusal:
        gl.Loader(pipeline, "cuda", max_memory=0)
    least = int(str(refusal.value).split("at least ")[1].split()[0])
    for cap in least, least + 60_000:
        assert_same(load(pipeline, "cuda", None, max_memory=cap)[0]["image"], load(pipeline, "cpu")[0]["image"])


def test_mixup_refuses_fractions_in_its_own_name(small_files):
    crops = gl.image_files(small_files[:2], [0.5, 1.5]).map(gl.decode(), gl.center_crop(8), gl.normalize())
    with pytest.raises(TypeError, match=r"^mixup.*float32; pass class numbers or rows of probabilities"):
        load(crops.batch(2).map(gl.mixup(2, 1.0)), "cpu")
