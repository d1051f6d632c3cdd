"""Each op equals torchvision on PIL images, or timm, given the same parameters."""

import itertools

import numpy as np
import pytest
from PIL import Image
from scipy import stats
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F

import gpuloader as gl
from gpuloader.plan.effects import Kind, effects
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
        (gl.random_invert(1), v2.RandomInvert(1)),
        (gl.random_sharpness(2.5, 1), v2.RandomAdjustSharpness(2.5, 1)),
        (gl.random_sharpness(0, 1), v2.RandomAdjustSharpness(0, 1)),
        (gl.grayscale(), v2.Grayscale(3)),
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


def test_every_hue_saturation_and_value_comes_back_as_pillow_s():
    most, least = np.tril_indices(256)
    image = np.uint8([most, least, least]).T.reshape(128, 257, 3)
    turns = np.delete(np.arange(256), 128)  # which no factor up to 0.5 gives
    results = augmented([image] * 255, [Given(effects([Kind.HUE] * 255, turns))], "cpu")
    for turn, result in zip(turns.tolist(), results, strict=True):
        assert_same(result, ADJUST[Kind.HUE](Image.fromarray(image), turn))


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
