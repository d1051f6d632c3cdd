"""Each op equals torchvision on PIL images, or timm, given the same parameters."""

import itertools
import random

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import stats
from timm.data import auto_augment as timm
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms.v2 import functional as F

import gpuloader as gl
from gpuloader.ops import timm_rand_augment
from gpuloader.plan.effects import Kind, effects
from gpuloader.plan.passes import FILTERS
from support import jpegs
from support.augmenting import Given, augmented, drawn_effects
from support.reference import assert_same

SIZE, FILL = (37, 50), (124, 116, 104)
PICTURE = jpegs.picture(*SIZE) // 2 + jpegs.noise(*SIZE) // 4 + 9
IMAGES = [PICTURE, jpegs.noise(*SIZE), np.full((*SIZE, 3), 77, np.uint8), np.where(PICTURE > 99, 200, 3).astype("u1")]
ADJUST = {
    Kind.BRIGHTNESS: F.adjust_brightness,
    Kind.CONTRAST: F.adjust_contrast,
    Kind.SATURATION: F.adjust_saturation,
    Kind.HUE: lambda image, turn: F.adjust_hue(image, (turn + 0.5) / 255 if turn < 128 else (turn - 256.5) / 255),
}


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (gl.random_grayscale(1), v2.RandomGrayscale(1)),
        (gl.random_solarize(100.5, 1), v2.RandomSolarize(100.5, 1)),
        (gl.random_posterize(3, 1), v2.RandomPosterize(3, 1)),
        (gl.random_equalize(1), v2.RandomEqualize(1)),
        (gl.random_autocontrast(1), v2.RandomAutocontrast(1)),
        (gl.random_equalize(0), v2.Identity()),
    ],
    ids=repr,
)
def test_simple_ops(device, ours, theirs):
    for images in IMAGES, [PICTURE[:1, :1]], [PICTURE[:9, :7]]:
        for image, result in zip(images, augmented(images, [ours], device), strict=True):
            assert_same(result, theirs(Image.fromarray(image)))


def test_color_jitter(device):
    op, images = gl.color_jitter(0.8, 0.8, (0, 3), 0.49, p=0.9), IMAGES * 12
    steps = drawn_effects(op, len(images), SIZE)
    for image, result, records in zip(images, augmented(images, [op], device), steps.T, strict=True):
        expected = Image.fromarray(image)
        for record in records[records["kind"] != Kind.NONE]:
            expected = ADJUST[record["kind"]](expected, float(record["values"][0]))
        assert_same(result, expected)


@pytest.mark.parametrize("turn", [0, 77])
def test_hue_of_every_colour(device, turn):
    colours = np.arange(0, 2**24, 1 if device == "cpu" else 61, dtype="<u4")
    image = colours[: len(colours) // 512 * 512].view(np.uint8).reshape(-1, 512, 4)[..., :3]
    (result,) = augmented([image], [Given(effects([Kind.HUE], turn))], device)
    assert_same(result, ADJUST[Kind.HUE](Image.fromarray(image), turn))


@pytest.mark.parametrize(
    ("kernel_size", "sigma"), [(23, 0.1), (23, 2.0), ((5, 9), 4.0), (31, 6.0), (1, 1.0), (51, 3.5)]
)
def test_gaussian_blur_is_within_one_level(device, kernel_size, sigma):
    op = gl.gaussian_blur(kernel_size, sigma)
    results = augmented(IMAGES, [op], device)
    expected = [v2.GaussianBlur(kernel_size, sigma)(Image.fromarray(image)) for image in IMAGES]
    differences = np.abs(results.astype(int) - np.array(expected))
    assert differences.max() <= 1
    assert differences.mean() < 0.01
    assert_same(results, augmented(IMAGES, [op], "cpu"))
    assert_same(augmented([IMAGES[2][:2, :1]], [op], device)[0], IMAGES[2][:2, :1])


@pytest.mark.parametrize("interpolation", FILTERS)
@pytest.mark.parametrize("name", ["RandAugment", "TrivialAugmentWide"])
def test_every_choice_of_torchvision_s_policies(device, name, interpolation):
    ours = {"RandAugment": gl.rand_augment}.get(name, gl.trivial_augment)(interpolation=interpolation, fill=FILL)
    table = ours.chosen(*np.indices((14, 31, 2)), np.array(SIZE))
    theirs, expected, bins = getattr(v2, name)(fill=FILL), [], slice(None, None, 1 if device == "cpu" else 5)
    for op, (magnitudes, signed) in theirs._AUGMENTATION_SPACE.items():
        levels = magnitudes(31, *SIZE)
        for index, sign in itertools.product(range(31)[bins], (1, -1 if signed else 1)):
            magnitude, mode = 0.0 if levels is None else sign * float(levels[index]), InterpolationMode(interpolation)
            image = theirs._apply_image_or_video_transform(Image.fromarray(PICTURE), op, magnitude, mode, theirs._fill)
            expected.append((f"{op} {magnitude}", image))
    results = augmented([PICTURE] * len(expected), [Given(table[:, bins].ravel())], device)
    for result, (note, image) in zip(results, expected, strict=True):
        assert_same(result, image, note)


@pytest.mark.parametrize("interpolation", FILTERS)
@pytest.mark.parametrize("increasing", [False, True])
def test_every_op_of_timm_s(device, increasing, interpolation, monkeypatch):
    names = timm._RAND_INCREASING_TRANSFORMS if increasing else timm._RAND_TRANSFORMS
    cases = list(itertools.product(range(15), (0, 0.4, 5, 8.37, 9, 10, 14), (1.0, -1.0)))
    records = timm_rand_augment.at_magnitudes(*map(np.array, zip(*cases, strict=True)), increasing, SIZE)
    records["filter"], records["fill"][:, :3] = FILTERS.index(interpolation), FILL
    settings = {"img_mean": FILL, "interpolation": Image.Resampling[interpolation.upper()], "magnitude_max": 20}
    for result, (op, level, sign) in zip(
        augmented([PICTURE] * len(cases), [Given(records)], device), cases, strict=True
    ):
        monkeypatch.setattr(timm, "_randomly_negate", lambda value, sign=sign: sign * value)
        expected = timm.AugmentOp(names[op], 1, level, settings)(Image.fromarray(PICTURE))
        assert_same(result, expected, f"{names[op]} {level} {sign}")


def test_colour_shift_is_inception_s_within_one_level(device):
    op = gl.random_color_shift()
    shifts = drawn_effects(op, 3000, SIZE)[0]["values"][:, :3]
    luma, chroma = shifts @ [0.299, 0.587, 0.114], (shifts[:, 0] - shifts @ [0.299, 0.587, 0.114]) / 1.402
    assert stats.kstest(luma, "uniform", (-32, 64)).pvalue > 1e-3 < stats.kstest(chroma, "uniform", (-25.5, 51)).pvalue
    assert_same(augmented(IMAGES, [op], device), (IMAGES + shifts[:4, None, None]).clip(0, 255).astype(np.uint8))


@pytest.mark.parametrize("fraction", [0.875, 0.5, 0.33, 1])
def test_central_crop_is_tensorflow_s(device, fraction):
    import tensorflow as tf  # here, since a GPU machine may lack it

    for image in PICTURE, PICTURE[:16, :31], PICTURE[:1, :3]:
        expected = tf.image.central_crop(image, fraction).numpy()
        assert_same(augmented([image], [gl.central_crop(fraction)], device)[0], expected)


def test_a_nearest_warp_that_only_scales(device):
    rng, image = np.random.default_rng(0), jpegs.noise(90, 130)
    scales = [0.1, 1 / 3, 0.5, 0.7, 1, 1.1, 1.2, 2, 3, -1, -0.3, *rng.uniform(0.2, 3, 9)]
    shifts = [0, 0.5, -0.05, 0.35, -7, 60.25, 0.5 - 2**-50]
    maps = [(a, 0, c, 0, rng.choice(scales), rng.choice(shifts)) for a, c in itertools.product(scales, shifts)]
    records = effects(np.full(len(maps), Kind.AFFINE), *np.transpose(maps))
    records["fill"][:, :3] = FILL
    for result, own in zip(augmented([image] * len(maps), [Given(records)], device), maps, strict=True):
        assert_same(
            result, Image.fromarray(image).transform((130, 90), Image.Transform.AFFINE, own, fillcolor=FILL), own
        )


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (gl.color_jitter(0.4, 0.4, 0.2, 0.1, p=0.8), v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8)),
        (gl.color_jitter(1.5, saturation=(2, 3)), v2.ColorJitter(1.5, saturation=(2, 3))),
        (gl.random_grayscale(), v2.RandomGrayscale()),
        (gl.gaussian_blur(9, p=0.7), v2.RandomApply([v2.GaussianBlur(9)], 0.7)),
        (gl.rand_augment(), v2.RandAugment()),
        (gl.trivial_augment(), v2.TrivialAugmentWide()),
        (gl.random_erasing(value=(9, 0, 255)), v2.RandomErasing(value=(9, 0, 255))),
        *(
            (gl.timm_rand_augment(config), timm.rand_augment_transform(config, {}))
            for config in ("rand-m9-mstd0.5-inc1", "rand-m7-n3-p0.8-mstd101", "rand-m12-mmax14-mstd2-tweights")
        ),
    ],
    ids=lambda op: repr(op)[:40],
)
def test_results_have_the_reference_s_distribution(ours, theirs):
    torch.manual_seed(0), random.seed(0), np.random.seed(0)
    image, count = PICTURE[:20, :24], 2500
    mine, other = augmented([image] * count, [ours], "cpu"), [theirs(Image.fromarray(image)) for _ in range(count)]

    def features(results):
        results = np.array(results, int)
        changes, edges = np.abs(results - image), np.abs(np.diff(results, axis=2))
        planes = changes, results[..., :1], results[..., 2:], edges, changes[:, :6, :6], changes[:, 14:, 18:]
        return [np.round(plane.mean(axis=(1, 2, 3)), 1) for plane in planes]

    for one, another in zip(features(mine), features(other), strict=True):
        assert stats.ks_2samp(one, another, method="asymp").pvalue > 1e-3


def test_color_jitter_takes_every_order():
    kinds = drawn_effects(gl.color_jitter(0.1, 0.1, 0.1, 0.1), 2400, SIZE)["kind"]
    _, counts = np.unique(kinds, axis=1, return_counts=True)
    assert len(counts) == 24
    assert stats.chisquare(counts).pvalue > 1e-3
