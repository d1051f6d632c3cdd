"""Resizes, padding and warps equal torchvision's on a PIL image, from one pixel up."""

import itertools

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms import functional as v1
from torchvision.transforms.v2 import functional as F

import gpuloader as gl
from gpuloader.ops import perspective
from gpuloader.plan.filters import FILTERS, WARP_FILTERS
from gpuloader.plan.warps import PADDING_MODES
from support import jpegs
from support.augmenting import augmented
from support.chains import Replay
from support.reference import assert_same, resized
from support.running import load

SIZES, FILL = [(1, 1), (1, 6), (2, 2), (5, 1), (3, 4), (33, 33), (30, 47), (66, 35)], (9, 80, 200)
IMAGES = [jpegs.noise(*size) for size in SIZES]


def traced(ops, device, repeats=1):
    """For each of the images, as a PIL image, our result and its trace."""
    samples = load(
        gl.from_sequence([{"image": image} for image in IMAGES]).repeat(repeats).map(*ops), device, trace=True
    )
    return [(Image.fromarray(IMAGES[sample["index"]]), sample) for sample in samples]


@pytest.mark.parametrize("name", FILTERS[3:])
def test_further_filters(device, name):
    for size in (1, 1), (7, 90), (33, 20), (64, 3):
        for image, sample in traced([gl.resize(size, name)], device):
            assert_same(sample["image"], resized(image, size, name), f"{image.size} to {size}")


def test_lanczos_weights_at_many_scales():
    """Ours come from a series, and Pillow's from the C library's sine."""
    row = jpegs.noise(16, 1500)
    images = [row[:, :width] for width in range(1, 1500, 3)]
    (results,) = load(gl.from_sequence(images).map(gl.resize((16, 224), "lanczos")).batch(len(images)), "cpu")
    assert_same(results, [resized(Image.fromarray(image), (16, 224), "lanczos") for image in images])


def test_other_names_of_filters():
    for name in FILTERS:
        constant = Image.Resampling[name.upper()]
        assert {gl.resize(5, each) for each in (constant, int(constant), InterpolationMode(name))} == {
            gl.resize(5, name)
        }
    assert gl.resize(5, InterpolationMode.NEAREST_EXACT) == gl.resize(5, "nearest")
    with pytest.raises(ValueError, match="'lanczos'; pass one of 'nearest', 'bilinear', 'bicubic', 'random'"):
        gl.random_rotation(5, Image.Resampling.LANCZOS)


def test_a_resize_of_the_longer_side():
    for image, sample in traced([gl.resize(None, max_size=40)], "cpu"):
        assert_same(sample["image"], resized(image, F.resize(image, None, max_size=40).size[::-1]))


@pytest.mark.parametrize("mode", PADDING_MODES)
@pytest.mark.parametrize("padding", [0, 1, (2, 9), (70, 0, 3, 41)])
def test_pad(device, padding, mode):
    for image, sample in traced([gl.pad(padding, FILL, mode)], device):
        assert_same(sample["image"], v2.Pad(padding, FILL, mode)(image))


@pytest.mark.parametrize("mode", PADDING_MODES)
def test_negative_padding_cuts_off(device, mode):
    op, image = gl.pad((-3, 4, 40, -9), FILL, mode), IMAGES[-1]
    assert_same(augmented([image], [op], device)[0], v2.Pad((-3, 4, 40, -9), FILL, mode)(Image.fromarray(image)))
    with pytest.raises(gl.SampleError, match=r"1 high and 1 wide, so pad.* leaves nothing"):
        traced([op], device)
    with pytest.raises(ValueError, match=r"leaves nothing of images of \(3, 4\)"):
        gl.from_tensors(IMAGES[4]).map(op)


@pytest.mark.parametrize("mode", PADDING_MODES)
def test_a_padded_crop_is_where_its_trace_says(device, mode):
    for image, sample in traced([gl.random_crop((32, 40), 2, True, FILL, mode), gl.random_flip()], device, 2):
        top, left, *size = sample["crop"].tolist()
        expected = F.crop(F.pad(image, 50, FILL, mode), top + 50, left + 50, *size)
        assert_same(sample["image"], F.hflip(expected) if sample["flipped"] else expected)


def test_letterbox(device):
    sizes = [(24, 24), (5, 32), (24, 24), (24, 5), (24, 32), (24, 24), (20, 32), (24, 13)]
    for (image, sample), size in zip(traced([gl.letterbox((24, 32))], device), sizes, strict=True):
        expected = Image.new("RGB", (32, 24), (114,) * 3)
        expected.paste(resized(image, size), ((32 - size[1]) // 2, (24 - size[0]) // 2))
        assert_same(sample["image"], expected)


def test_vertical_flips_and_quarter_turns(device):
    ops = (
        gl.random_vertical_flip(),
        gl.random_rot90(),
        gl.random_vertical_flip(),
        gl.grayscale(),
        gl.random_vertical_flip(),
    )
    for image, sample in traced(ops, device, 3):
        drawn = {name.removeprefix("random_"): int(values[0]) for name, values in sample["drawn"].items()}
        flips = [(-1) ** drawn[f"vertical_flip{suffix}"] for suffix in ("", "_2", "_3")]
        expected = np.rot90(np.asarray(image.convert("L").convert("RGB"))[:: flips[0]], drawn["rot90"])
        assert_same(sample["image"], expected[:: flips[1] * flips[2]])


@pytest.mark.parametrize("name", WARP_FILTERS)
@pytest.mark.parametrize(("expand", "center"), [(False, None), (True, None), (False, (0, 0)), (True, (3, 7.5))])
def test_rotation(device, name, expand, center):
    for degrees in 180, *[(angle, angle) for angle in (0, 45, 90, 180, -90) if device == "cpu" or angle == 90]:
        for image, sample in traced([gl.random_rotation(degrees, name, expand, FILL, center)], device):
            (angle,) = sample["drawn"]["random_rotation"].tolist()
            expected = F.rotate(image, angle, InterpolationMode(name), expand, center, FILL)
            assert_same(sample["image"], expected, f"{image.size} by {angle}")


@pytest.mark.parametrize("name", WARP_FILTERS)
@pytest.mark.parametrize(
    "options",
    [
        {"degrees": 60, "translate": (0.3, 0.2), "scale": (0.4, 2), "shear": (-30, 30, -9, 9)},
        {"degrees": 0, "translate": (0.5, 0.5)},
        {"degrees": 0, "scale": (0.3, 3)},
        {"degrees": (90, 90), "shear": (45, 45), "center": (2, 1)},
    ],
    ids=str,
)
def test_affine(device, name, options):
    for image, sample in traced([gl.random_affine(**options, interpolation=name, fill=FILL)], device, 2):
        angle, x, y, scale, *shear = sample["drawn"]["random_affine"].tolist()
        expected = F.affine(image, angle, [x, y], scale, shear, InterpolationMode(name), FILL, options.get("center"))
        assert_same(sample["image"], expected, f"{image.size} by {sample['drawn']}")


@pytest.mark.parametrize(
    ("size", "arguments"),
    [
        ((6, 33_000), (0.01, [0, 0], 1, [0, 0])),
        ((33_000, 2), (180, [0, 0], 1, [0.001, 0])),
        ((600, 700), (10, [0, 0], 0.01, [0, 0])),
        ((33, 47), (0, [0, 0], 1, [89.99999999999999] * 2)),
    ],
)
def test_nearest_beyond_the_range_of_pillow_s_fixed_point(device, size, arguments):
    (angle, _, scale, (across, down)), image = arguments, jpegs.noise(*size)
    op = gl.random_affine((angle, angle), None, (scale, scale), (across, across, down, down))
    assert_same(augmented([image], [op], device)[0], F.affine(Image.fromarray(image), *arguments, fill=0))


def test_a_padded_crop_decodes_only_what_it_shows(tmp_path, device):
    good = jpegs.encode(jpegs.noise(160, 160))
    source = gl.image_files(jpegs.write(tmp_path, [good, good[:-500] + b"\xff\xd9"]))
    (batch,) = load(source.map(gl.decode(), gl.center_crop((8, 170), padding_mode="reflect")).batch(2), device)
    assert_same(*batch["image"])


@pytest.mark.parametrize("name", WARP_FILTERS)
def test_perspective(device, name):
    for image, sample in traced([gl.random_perspective(1, 0.8, name, FILL)], device, 4):
        coefficients = sample["drawn"]["random_perspective"].tolist()
        assert_same(sample["image"], F.perspective(image, None, None, InterpolationMode(name), FILL, coefficients))


def test_perspective_coefficients_are_torchvision_s():
    rng = np.random.default_rng(0)
    for width, height in itertools.product((9, 224, 6000), repeat=2):
        starts = np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * (width - 1, height - 1)
        ends = np.abs(starts - rng.integers(0, (width // 3, height // 3), (4, 2)))
        (ours,) = perspective._coefficients(ends[..., None].astype(float), starts[2][:, None])
        np.testing.assert_allclose(ours, v1._get_perspective_coeffs(starts.tolist(), ends.tolist()), 2e-4, 1e-9)


def test_a_warp_leaves_the_trace_of_the_crop_before_it(device):
    ops = gl.random_resized_crop(9), gl.random_rotation(0), gl.random_flip()
    for image, sample in traced(ops, device, 2):
        expected = resized(F.crop(image, *sample["crop"].tolist()), (9, 9))
        assert_same(sample["image"], F.hflip(expected) if sample["flipped"] else expected)


def test_only_the_images_that_take_a_branch_must_fit_it(device):
    ops = [gl.random_choice([gl.random_crop(30), gl.pad(-9), gl.resize((4, 4))], [0, 0, 1])]
    pipeline = gl.from_sequence(IMAGES).map(*ops).batch(len(IMAGES))
    expected = [Replay(0, place)(Image.fromarray(image), ops) for place, image in enumerate(IMAGES)]
    assert_same(load(pipeline, device)[0], expected)


def test_branches_after_normalize(device):
    branch = gl.random_apply([gl.random_vertical_flip(1), gl.random_erasing(1, (0.5, 0.6), (1, 1), value=9)])
    pipeline = gl.from_tensors({"image": IMAGES[5]}).repeat(12).map(gl.normalize(0, 1), branch).batch(12)
    (batch,), plain = load(pipeline, device, trace=True), IMAGES[5] / np.float32(255)
    assert 0 < batch["drawn"]["random_apply"].sum() < 12
    for result, (applied,) in zip(batch["image"], batch["drawn"]["random_apply"], strict=True):
        assert (result == 9).any() == applied
        assert ((result == 9) | (result == (plain[::-1] if applied else plain))).all()


def test_the_spec_has_what_is_drawn_in_each_view():
    views = gl.views(
        gl.random_apply(gl.random_affine(9)), gl.random_flip(), [gl.random_rotation((90, 90), expand=True)]
    )
    loader = gl.Loader(gl.from_tensors({"image": IMAGES[6]}).map(views).batch(1), "cpu", trace=True)
    for fields in loader.element_spec, next(iter(loader)):
        shapes = [{name: each.shape for name, each in view.items()} for view in fields["drawn"]]
        assert shapes == [{"random_apply": (1, 1), "random_affine": (1, 6)}, {}, {"random_rotation": (1, 1)}]
        assert fields["image"][2].shape == (1, 47, 30, 3)


def test_the_dtypes_of_frameworks():
    import jax.numpy as jnp
    import tensorflow as tf

    for name, library in itertools.product(("float32", "float16", "bfloat16"), (torch, tf, jnp)):
        assert gl.normalize(dtype=getattr(library, name)) == gl.normalize(dtype=name)
    assert gl.normalize(dtype=np.float16) == gl.normalize(dtype=np.dtype("f2")) == gl.normalize(dtype="float16")
    with pytest.raises(ValueError, match="float64"):
        gl.normalize(dtype=torch.float64)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("gl.pad((1, 2, 3))", "pass 1, 2 or 4 integers"),
        ("gl.pad(1, padding_mode='wrap')", "'constant', 'edge'"),
        ("gl.letterbox(9, fill=300)", "from 0 to 255"),
        ("gl.random_rotation(-5)", "from 0 up"),
        ("gl.random_rotation((9, 1))", "low, high"),
        ("gl.random_affine(0, translate=0.1)", "two numbers"),
        ("gl.random_affine(0, translate=(10, 10))", "from 0 to 1"),
        ("gl.random_affine(0, scale=(0, 1))", "from 0.01 to 100"),
        ("gl.random_affine(0, shear=90)", "between -90 and 90"),
        ("gl.random_perspective(2)", "from 0 to 1"),
        ("gl.random_choice([])", "no ops"),
        ("gl.random_choice([gl.grayscale()], [1, 2])", "pass 1 weights"),
        ("gl.random_apply([gl.normalize()])", "geometry or colours"),
        ("gl.random_apply([np.flipud])", "geometry or colours"),
        ("gl.aug_mix(mixture_width=9)", "from 1 to 8"),
        ("gl.auto_augment('v0')", "'imagenet', 'cifar10', 'svhn'"),
        ("gl.timm_rand_augment('v0')", "timm_auto_augment"),
        ("gl.timm_rand_augment('rand-n15-t3aw')", "at most 14"),
        ("gl.timm_aug_mix('augmix-x3')", "'x3'"),
        ("gl.random_erasing(count=(3, 2))", "low, high"),
    ],
)
def test_wrong_arguments_are_named(call, words):
    with pytest.raises((ValueError, TypeError), match=words):
        eval(call)
