"""Random ops draw their parameters as their references do, judged by their results on one image."""

import random

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import stats
from timm.data import auto_augment as timm
from timm.data import random_erasing
from timm.data import transforms as timm_transforms
from torchvision.transforms import AutoAugmentPolicy, v2

import gpuloader as gl
from gpuloader.ops.dirichlet import dirichlet
from support import jpegs
from support.augmenting import augmented, drawn, drawn_effects
from support.chains import pillow_operation

SIZE, COUNT = (20, 24), 2000
PICTURE = (jpegs.picture(37, 50) // 2 + jpegs.noise(37, 50) // 4 + 9)[:20, :24]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0), random.seed(0), np.random.seed(0)


def assert_alike(ours, theirs):
    """Both have a row for each draw."""
    for number, (one, other) in enumerate(zip(np.transpose(ours), np.transpose(theirs), strict=True)):
        assert stats.ks_2samp(one, other, method="asymp").pvalue > 3e-4, f"column {number}"


def features(results):
    results = np.array(results, float)
    changes, edges = np.abs(results - PICTURE), np.abs(np.diff(results, axis=2))
    planes = changes, results[..., :1], results[..., 2:], edges, changes[:, :6, :6], changes[:, 14:, 18:]
    return np.column_stack([np.round(plane.mean(axis=(1, 2, 3)), 1) for plane in planes])


def timm_policy(config):
    if config.startswith("rand"):
        return gl.timm_rand_augment(config), timm.rand_augment_transform(config, {})
    if config.startswith("augmix"):
        return gl.timm_aug_mix(config), timm.augment_and_mix_transform(config, {})
    return gl.timm_auto_augment(config), timm.auto_augment_transform(config, {})


class PillowAugMix(v2.AugMix):
    def _apply_image_or_video_transform(self, image, *arguments, **options):
        result = pillow_operation(self, v2.functional.to_pil_image(image[0]), *arguments, **options)
        return v2.functional.pil_to_tensor(result)[None]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (gl.color_jitter(0.4, 0.4, 0.2, 0.1, p=0.8), v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8)),
        (gl.color_jitter(1.5, saturation=(2, 3)), v2.ColorJitter(1.5, saturation=(2, 3))),
        (gl.random_grayscale(), v2.RandomGrayscale()),
        (gl.gaussian_blur(9, p=0.7), v2.RandomApply([v2.GaussianBlur(9)], 0.7)),
        (gl.rand_augment(), v2.RandAugment()),
        (gl.trivial_augment(), v2.TrivialAugmentWide()),
        (gl.auto_augment("svhn"), v2.AutoAugment(AutoAugmentPolicy.SVHN)),
        (gl.aug_mix(7, alpha=0.6), PillowAugMix(7, alpha=0.6)),
        (gl.aug_mix(9, 1, 1, all_ops=False), PillowAugMix(9, 1, 1, all_ops=False)),
        (gl.random_erasing(value=(9, 0, 255)), v2.RandomErasing(value=(9, 0, 255))),
        (gl.random_vertical_flip(0.3), v2.RandomVerticalFlip(0.3)),
        (gl.random_rotation((-10, 50)), v2.RandomRotation((-10, 50))),
        (gl.random_perspective(0.6, 0.8), v2.RandomPerspective(0.6, 0.8)),
        (
            gl.random_choice([gl.random_invert(0.8), gl.grayscale(), []], [3, 2, 1]),
            v2.RandomChoice([v2.RandomInvert(0.8), v2.Grayscale(3), v2.Identity()], [3, 2, 1]),
        ),
        (
            gl.random_apply([gl.random_invert(), gl.random_flip(), gl.random_invert()], 0.7),
            v2.RandomApply([v2.RandomInvert(), v2.RandomHorizontalFlip(), v2.RandomInvert()], 0.7),
        ),
        *map(timm_policy, ["rand-m9-mstd0.5-inc1", "rand-m7-n3-p0.8-mstd101", "rand-m12-mmax14-mstd2-tweights"]),
        *map(timm_policy, ["rand-m6-n2-t3a-mstd3", "rand-m9-n3-t3aw", "v0r-mstd2", "original", "3a"]),
        *map(timm_policy, ["augmix-m7", "augmix-m5-w2-d2-a0.5-mstd1-b1"]),
    ],
    ids=lambda op: repr(op)[:40],
)
def test_results_have_the_reference_s_distribution(ours, theirs):
    expected = [theirs(Image.fromarray(PICTURE)) for _ in range(COUNT)]
    assert_alike(features(augmented([PICTURE] * COUNT, [ours], "cpu")), features(expected))


def test_affine_parameters():
    arguments = (5, 40), (0.3, 0.1), (0.7, 1.9), (-9, 3, 4, 20)
    theirs = (v2.RandomAffine(*arguments).make_params([Image.fromarray(PICTURE)]) for _ in range(COUNT))
    expected = [(each["angle"], *each["translate"], each["scale"], *each["shear"]) for each in theirs]
    assert_alike(drawn(gl.random_affine(*arguments), COUNT, SIZE).drawn[0], expected)


def test_the_place_of_a_crop_that_pads_as_needed():
    theirs = (v2.RandomCrop((29, 20), (1, 2), True).make_params([Image.fromarray(PICTURE)]) for _ in range(COUNT))
    expected = [(each["top"] - each["padding"][1], each["left"] - each["padding"][0]) for each in theirs]
    assert_alike(drawn(gl.random_crop((29, 20), (1, 2), True), COUNT, SIZE).trace()[0][:, :2], expected)
    expected = [timm_transforms.RandomCropOrPad.get_params(Image.fromarray(PICTURE), (29, 20)) for _ in range(COUNT)]
    assert_alike(drawn(gl.random_crop((29, 20), 0, True), COUNT, SIZE).trace()[0][:, :2], expected)


@pytest.mark.parametrize("area", [False, True])
def test_the_sizes_of_a_resize_that_keeps_the_ratio(area):
    jitter, image = (0.6, (0.5, 1.2), area, 0.4, (0.6, 1.3)), Image.fromarray(PICTURE)
    expected = [timm_transforms.ResizeKeepRatio.get_params(image, (200, 150), 0.3, *jitter) for _ in range(COUNT)]
    assert_alike(drawn(gl.resize_keep_ratio((200, 150), 0.3, "bilinear", *jitter), COUNT, SIZE).sizes, expected)


@pytest.mark.parametrize(("mode", "value"), [("const", 0), ("rand", "random_color"), ("pixel", "random")])
def test_erasing_several_boxes_as_timm_does(mode, value):
    ours = gl.normalize(0, 1 / 255), gl.random_erasing(0.7, (0.02, 1 / 3), (0.3, 1 / 0.3), value, (1, 3))
    theirs, tensor = random_erasing.RandomErasing(0.7, mode=mode, max_count=3, device="cpu"), torch.tensor(PICTURE)
    expected = [theirs(tensor.permute(2, 0, 1).float()).permute(1, 2, 0).numpy() for _ in range(COUNT)]
    results = augmented([PICTURE] * COUNT, ours, "cpu")
    assert_alike(features(results), features(expected))
    assert_alike(*(np.min(each, axis=(1, 2)).round(2) for each in (results, expected)))


def test_turns_filters_and_orders_are_equally_likely():
    turns = drawn(gl.random_rot90(), 2400, SIZE).drawn[0].T
    resizes = drawn(gl.random_resized_crop(9, interpolation="random"), 2400, SIZE).records[0][1]["filter"].T
    warps = drawn_effects(gl.rand_augment(interpolation="random"), 2400, SIZE)["filter"]
    orders = drawn_effects(gl.color_jitter(0.1, 0.1, 0.1, 0.1), 2400, SIZE)["kind"]
    assert set(resizes.ravel()) == set(warps.ravel()) == {1, 2}
    for draws, outcomes in (turns, 4), (resizes, 2), (warps, 4), (orders, 24):
        _, counts = np.unique(draws, axis=1, return_counts=True)
        assert len(counts) == outcomes
        assert stats.chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize("alpha", [0.3, 1, 40])
def test_mixing_weights(alpha):
    shares = dirichlet(np.arange(COUNT, dtype=np.uint64), 3, alpha)
    assert_alike(shares, np.random.default_rng(0).dirichlet([alpha] * 3, COUNT))
