"""Transforms become ops that give their tensors, or are named."""

import inspect
import itertools
import re
import warnings

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from timm.data import auto_augment, create_transform
from torchvision import models, transforms, tv_tensors
from torchvision.transforms import v2

import gpuloader as gl
from gpuloader.plugins.torch_transforms import from_torchvision, translate
from support import ROOT, jpegs
from support.reference import assert_same, upright
from support.running import load

MEAN, STD = gl.IMAGENET_MEAN, gl.IMAGENET_STD
VERSIONS = pytest.mark.parametrize("T", [transforms, v2], ids=["v1", "v2"])
pytestmark = pytest.mark.filterwarnings("ignore:The transform `ToTensor")
with warnings.catch_warnings(action="ignore"):
    TO_TENSOR = v2.ToTensor()


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    files = jpegs.encode(jpegs.noise(61, 90), orientation=6), jpegs.encode(jpegs.picture(333, 251), "4:2:0")
    return jpegs.write(tmp_path_factory.mktemp("transforms"), files)


@pytest.fixture(autouse=True)
def pillow_resizes_horizontally_first(monkeypatch):
    resize = Image.Image.resize
    monkeypatch.setattr(
        Image.Image,
        "resize",
        lambda image, size, resample: resize(resize(image, (size[0], image.height), resample), size, resample),
    )


def both(transform, paths, device="cpu"):
    """Our result and the transform's for each file, as HWC arrays."""
    for path, ours in zip(paths, load(gl.image_files(paths).map(*from_torchvision(transform)), device), strict=True):
        theirs = transform(Image.open(path).convert("RGB"))
        if isinstance(theirs, torch.Tensor):
            assert str(theirs.dtype) == f"torch.{ours['image'].dtype}"
            theirs = theirs.float().permute(1, 2, 0)
        yield ours["image"].astype(np.float32), np.asarray(theirs).astype(np.float32)


def assert_equal_results(transform, paths, device="cpu"):
    for ours, theirs in both(transform, paths, device):
        assert_same(ours, theirs, repr(transform))


def test_the_transforms_of_all_classification_weights(paths, caplog):
    every = [weights.transforms() for name in models.list_models(models) for weights in models.get_model_weights(name)]
    distinct = {repr(transform): transform for transform in every}
    assert len(every) > 100 and len(distinct) > 20
    for transform in distinct.values():
        assert_equal_results(transform, paths)
    assert "PIL" not in caplog.text


def test_timm_s_configurations(paths):
    """One for each pair of a crop mode and an interpolation that has weights, and for each shape of input."""
    names = "crop_mode", "interpolation", "input_size", "crop_pct", "mean", "std"
    configs = [timm.models.get_pretrained_cfg(name).to_dict() for name in timm.list_pretrained()]
    distinct = {(*map(each.get, names[:2]), each["input_size"][1] / each["input_size"][2]): each for each in configs}
    assert len(distinct) > 5
    for config in distinct.values():
        assert_equal_results(create_transform(**{name: config[name] for name in names}), paths)


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic", "lanczos", "box", "hamming"])
@pytest.mark.parametrize("crop_mode", ["center", "squash", "border"])
def test_every_crop_mode_of_timm_s(paths, device, crop_mode, interpolation):
    for size, options in (48, {}), ((3, 35, 52), {"crop_pct": 1.15, "crop_border_pixels": 4, "use_prefetcher": True}):
        assert_equal_results(
            create_transform(size, crop_mode=crop_mode, interpolation=interpolation, **options), paths, device
        )


@pytest.mark.parametrize(
    "steps",
    [
        [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD), v2.ToPureTensor()],
        [v2.ToImage(), v2.ToDtype(torch.float32), v2.Normalize([123.7, 116.3, 103.5], [58.4, 57.1, 57.4], True)],
        [v2.PILToTensor(), v2.ToDtype(torch.bfloat16, scale=True), v2.Normalize([0.5], [0.25])],
        [v2.RGB(), v2.ToImage(), v2.ToDtype({tv_tensors.Image: torch.float16, "others": None}, scale=True)],
        [transforms.ToTensor(), transforms.Normalize(0.5, 0.5), transforms.Normalize(MEAN, STD)],
        [transforms.ToTensor(), transforms.Normalize(MEAN, STD), transforms.ConvertImageDtype(torch.float16)],
        [transforms.ToTensor(), transforms.Pad(3, 1.0), transforms.Normalize(MEAN, STD), v2.RandomVerticalFlip(1)],
        [transforms.PILToTensor(), v2.RandomSolarize(99, 1), v2.RandomEqualize(1), transforms.ToPILImage()],
        [transforms.Grayscale(), v2.RGB(), torch.nn.Identity(), torch.nn.Sequential(v2.CenterCrop(70), v2.Identity())],
        [v2.Resize(None, max_size=50), v2.Pad(2, {Image.Image: (1, 2, 3), "others": 9})],
    ],
    ids=lambda steps: " ".join(type(step).__name__ for step in steps),
)
def test_conversions_keep_their_own_arithmetic(paths, device, steps, caplog):
    assert_equal_results(transforms.Compose(steps), paths, device)
    assert "PIL" not in caplog.text


@VERSIONS
def test_random_transforms_that_have_one_outcome(paths, device, T):
    bicubic = transforms.InterpolationMode.BICUBIC
    steps = [
        T.Resize(40, bicubic, max_size=50),
        T.RandomResizedCrop((30, 36), (2, 2), (1, 1)),
        T.RandomCrop((36, 40), (1, 2, 3, 4), fill=(5, 6, 7)),
        T.RandomRotation((20, 20), bicubic, True, fill=9),
        T.RandomAffine((7, 7), None, (1.3, 1.3), (5, 5, 8, 8), bicubic, 40, (9, 20)),
        T.RandomApply([T.Pad((1, 2), padding_mode="symmetric"), T.RandomHorizontalFlip(1)], 1),
        T.RandomChoice([T.RandomInvert(1), T.Compose([T.RandomVerticalFlip(1), T.RandomPerspective(p=0)])], [0, 1]),
        T.RandomOrder([T.RandomInvert(1), T.RandomHorizontalFlip(1)]),
        T.ColorJitter(hue=(0.2, 0.2)),
        *(T.RandomAdjustSharpness(3, 1), T.RandomAutocontrast(1), T.RandomEqualize(1), T.RandomPosterize(6, 1)),
        *(T.RandomSolarize(200.5, 1), T.RandomGrayscale(0), T.Grayscale(3), T.ToTensor(), T.Normalize(MEAN, STD)),
    ]
    for end in 9, len(steps):
        assert_equal_results(T.Compose(steps[:end]), paths, device)


@VERSIONS
def test_random_transforms_keep_their_arguments(T):
    cifar, bilinear, erasing = (
        transforms.AutoAugmentPolicy.CIFAR10,
        transforms.InterpolationMode.BILINEAR,
        (0.3, (0.1, 0.2), (1, 2)),
    )
    pairs = [
        (T.RandomResizedCrop(9, (0.2, 0.9), (1, 2)), gl.random_resized_crop(9, (0.2, 0.9), (1, 2))),
        (T.RandomCrop(9, 2, True, 7), gl.random_crop(9, 2, True, 7)),
        (T.RandomAffine(9, (0.1, 0.2), (1, 2), 5), gl.random_affine(9, (0.1, 0.2), (1, 2), 5)),
        (T.RandomPerspective(0.2, 0.9, fill=3), gl.random_perspective(0.2, 0.9, fill=3)),
        (T.ColorJitter(0.1, 0.2, 0.3, 0.4), gl.color_jitter(0.1, 0.2, 0.3, 0.4)),
        (T.GaussianBlur((3, 5), (1, 2)), gl.gaussian_blur((3, 5), (1, 2))),
        (T.RandAugment(3, 4, 20, bilinear, 5), gl.rand_augment(3, 4, 20, "bilinear", 5)),
        (T.TrivialAugmentWide(20), gl.trivial_augment(20)),
        (T.AutoAugment(cifar, fill=[1, 2, 3]), gl.auto_augment("cifar10", fill=(1, 2, 3))),
        (T.AugMix(5, 2, 1, 0.5, False), gl.aug_mix(5, 2, 1, 0.5, False)),
        (T.RandomApply(torch.nn.ModuleList([T.RandomInvert(0.1)]), 0.3), gl.random_apply(gl.random_invert(0.1), 0.3)),
        (T.ToTensor(), None),
        (T.RandomErasing(*erasing, value=1), gl.random_erasing(*erasing, value=255)),
        (T.Normalize(MEAN, STD), gl.normalize()),
        (T.RandomErasing(*erasing), gl.random_erasing(*erasing)),
        (T.RandomApply([T.RandomErasing(value="random")]), gl.random_apply(gl.random_erasing(value="random"))),
    ]
    ops = from_torchvision(T.Compose([step for step, _ in pairs]))
    assert list(map(repr, ops)) == [repr(gl.decode(False)), *(repr(op) for _, op in pairs if op)]
    assert {op.v1 for op in ops if hasattr(op, "v1")} == {T is transforms}


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ("rand-m9-mstd0.5-inc1", "timm_rand_augment('rand-inc1-m9-n2-p0.5-mstd0.5-mmax10', 'random', (124, 116, 104))"),
        ("rand-m7-n3-p0.9-mstd200-mmax12", "timm_rand_augment('rand-m7-n3-p0.9-mstd101-mmax12', fill=(124, 116, 104))"),
        *(
            (f"rand-{name}", f"timm_rand_augment('rand-{name}-m10-n2-p0.5-mstd0-mmax10', fill=(124, 116, 104))")
            for name in ("tweights", "t3a", "t3aw")
        ),
        *(
            (name, f"timm_auto_augment({name!r}, fill=(124, 116, 104))")
            for name in ("v0", "v0r", "original-mstd0.5", "originalr", "3a")
        ),
        ("augmix-m5-w4-d2", "timm_aug_mix('augmix-m5-w4-d2-a1-b0', fill=(124, 116, 104), translate=0.3)"),
        ("augmix-mstd2-b1", "timm_aug_mix('augmix-m3-w3-a1-b1-mstd2', fill=(124, 116, 104), translate=0.3)"),
    ],
)
def test_timm_s_policy_strings(config, expected):
    options = {"auto_augment": config, "interpolation": "random", "color_jitter": None, "hflip": 0}
    ops = from_torchvision(create_transform(32, is_training=True, **options), decode=False)
    assert ops[:2] == [gl.random_resized_crop(32, interpolation="random"), eval(f"gl.{expected}")]
    assert len(ops) == 3


@pytest.mark.parametrize("mode", ["rkrc", "rkrr"])
def test_timm_s_other_training_steps(paths, device, mode):
    options = {"vflip": 0.2, "color_jitter_prob": 0.7, "grayscale_prob": 0.1, "re_prob": 0.5, "re_count": 2}
    transform = create_transform(32, is_training=True, train_crop_mode=mode, re_mode="rand", **options)
    ops = from_torchvision(transform)
    assert ops[1] == gl.resize_keep_ratio(32, 0, "bilinear", 0.5, (0.8, 1), True, 0.5, (0.9, 1 / 0.9))
    assert ops[2] == (gl.center_crop(32, 0, "reflect") if mode == "rkrc" else gl.random_crop(32, 0, True, 0, "reflect"))
    assert (ops[-1].value, ops[-1].count, len(ops)) == ("random_color", (1, 2), 9)
    pipeline = gl.image_files(paths).repeat(6).map(*ops).batch(12)
    assert_same(load(pipeline, device)[0]["image"], load(pipeline, "cpu")[0]["image"])


@pytest.mark.parametrize(
    ("steps", "named", "levels"),
    [
        ([v2.ToImage(), v2.Resize((40, 30)), v2.ToDtype(torch.float32, scale=True)], "Resize", 1),
        ([TO_TENSOR, v2.Normalize([0.0], [1.0]), v2.Resize((40, 30))], "Resize", 1),
        ([TO_TENSOR, v2.RandomSolarize(0.5, 1), v2.RandomInvert(1)], "RandomInvert", 0.01),
        ([v2.GaussianBlur(5, 1.0), TO_TENSOR], "GaussianBlur", 1),
    ],
)
def test_what_is_only_close_is_named(paths, caplog, steps, named, levels):
    for ours, theirs in both(v2.Compose(steps), paths):
        assert np.abs(ours - theirs).max() * 255 <= levels * 1.01
    assert named in caplog.text


class Preset:
    def __init__(self, inner):
        self.inner = inner

    def __call__(self, picture):
        """As in torchvision's reference scripts."""
        return self.inner(picture)


class Twice(Preset):
    def __call__(self, picture):
        return [self.inner(picture), self.inner(picture)]


def test_steps_that_scripts_write_themselves(paths):
    steps = [v2.Grayscale(), transforms.Lambda(lambda x: x.convert("RGB")), lambda picture: picture.convert("RGB")]
    steps += [v2.Resize(32), TO_TENSOR, v2.Normalize(MEAN, STD), v2.CenterCrop(32)]
    assert_equal_results(Preset(transforms.Compose(steps)), paths)


def hooked(step):
    step.register_forward_hook(lambda _, __, image: image.rotate(90))
    return step


def replaced(step):
    step.forward = lambda image: image.rotate(90)
    return step


class Bigger(v2.Resize):
    def transform(self, image, params):
        return image.resize((99, 99))


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ([v2.ElasticTransform()], "ElasticTransform has no op; .*pass it to map"),
        ([v2.RandomApply([v2.Lambda(abs)])], "Lambda has no op"),
        ([lambda image: image], "<lambda> has no op"),
        ([lambda image: image.convert("L")], "<lambda> has no op"),
        ([Twice(v2.RandomInvert())], "Twice has no op"),
        ([hooked(v2.Resize(5))], "Resize has a hook"),
        (hooked(v2.Compose([v2.Resize(5)])), "Compose has a hook"),
        ([replaced(transforms.Resize(5))], "Resize has a hook or a method"),
        ([v2.Resize(20), TO_TENSOR, v2.Normalize(MEAN, STD), v2.CenterCrop(21)], "CenterCrop.*may pad"),
        ([Bigger(5)], "Bigger has no op"),
        (transforms.ToTensor, "ToTensor is a class; call it"),
        ([v2.MixUp(num_classes=3)], "MixUp has no op.*gl.mixup"),
        (models.ResNet18_Weights.DEFAULT.transforms, r"weights.transforms\(\)"),
        ([v2.Grayscale(), TO_TENSOR], r"Grayscale\(3\)"),
        ([v2.GaussianBlur(99, 20)], "GaussianBlur is not translated.*at most 31"),
        ([v2.Normalize(MEAN, STD)], "Normalize is not translated.*PIL"),
        ([v2.ToImage(), v2.Resize(9, antialias=False)], "Resize.*without antialiasing"),
        ([v2.ToImage(), v2.ToDtype(torch.float64, scale=True)], "float64"),
        ([TO_TENSOR, v2.Normalize(MEAN, STD), v2.ColorJitter(0.1)], "ColorJitter.*before ToTensor"),
        ([TO_TENSOR, v2.Normalize(MEAN, STD), v2.RandomRotation(9)], "RandomRotation.*fills with 0"),
        ([TO_TENSOR, v2.RandomErasing(value="random"), v2.Normalize(MEAN, STD)], "Normalize.*RandomErasing"),
        ([TO_TENSOR, v2.RandomErasing(value=0.5), v2.CenterCrop(9)], "CenterCrop.*follows RandomErasing"),
        ([v2.RandomApply([v2.Grayscale()])], "RandomApply.*only some"),
        ([auto_augment.rand_augment_transform("rand-m9", {}, ["Rotate"])], "RandAugment.*config string"),
        ([auto_augment.auto_augment_transform("v0", {"translate_pct": 0.1})], "AutoAugment.*config string"),
    ],
)
def test_what_has_no_op_is_refused_in_one_line(steps, words):
    with pytest.raises(ValueError, match=words) as refusal:
        from_torchvision(steps)
    assert "\n" not in str(refusal.value)


def test_the_orientation_is_ignored_as_torchvision_does(paths):
    (ours, _) = load(gl.image_files(paths).map(*from_torchvision(None)), "cpu")
    assert_same(ours["image"], Image.open(paths[0]))
    assert ours["image"].shape[:2] == upright(paths[0]).size


def test_what_a_transform_returns():
    steps = [[], [v2.ToImage()], [v2.Grayscale(), TO_TENSOR], [timm.data.transforms.ToNumpy()]]
    assert [translate(each)[1:3] for each in steps] == [("pil", 3), ("image", 3), ("tensor", 1), ("array", 3)]


def test_the_manual_lists_every_transform():
    modules = transforms, v2, timm.data.transforms, timm.data.naflex_transforms, timm.data.random_erasing, auto_augment
    members = itertools.chain.from_iterable(inspect.getmembers(module, inspect.isclass) for module in modules)
    names = {name for name, each in members if re.match("torchvision.transforms|timm", each.__module__)}
    names -= {"Transform", "InterpolationMode", "AutoAugmentPolicy", "AugmentOp"}
    assert names - set(re.findall(r"`(\w+)", (ROOT / "docs" / "migrating.md").read_text())) == set()
