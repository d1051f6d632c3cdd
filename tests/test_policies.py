"""Each operation of each policy equals torchvision's on a PIL image, or timm's, given the same parameters."""

import dataclasses
import itertools
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter
from timm.data import auto_augment as timm
from torchvision.transforms import InterpolationMode, autoaugment, v2

import gpuloader as gl
from gpu_rows.references import with_effect
from gpuloader.ops import sub_policies, timm_operations
from gpuloader.ops.policy_table import OPERATIONS
from gpuloader.plan.effects import Kind, effects
from gpuloader.plan.filters import WARP_FILTERS
from support import jpegs
from support.augmenting import Given, augmented, drawn
from support.chains import pillow_operation
from support.reference import assert_same

SIZE, FILL = (37, 50), (124, 116, 104)
PICTURE = jpegs.picture(*SIZE) // 2 + jpegs.noise(*SIZE) // 4 + 9
POLICIES = {
    "RandAugment": (gl.rand_augment(), 31),
    "TrivialAugmentWide": (gl.trivial_augment(), 31),
    "AutoAugment": (gl.auto_augment(), 10),
    "AugMix": (gl.aug_mix(), 10),
}


def assert_records_give(cases, image, interpolation, device):
    """Each case is a note, a record and the right result."""
    notes, records, expected = zip(*cases, strict=True)
    records = np.array(records)
    records["filter"], records["fill"][:, :3] = WARP_FILTERS.index(interpolation), FILL
    for note, result, right in zip(
        notes, augmented([image] * len(notes), [Given(records)], device), expected, strict=True
    ):
        assert_same(result, right, note)


@pytest.mark.parametrize("interpolation", WARP_FILTERS)
@pytest.mark.parametrize("name", POLICIES)
def test_every_choice_of_torchvision_s_policies(device, name, interpolation):
    (ours, bins), theirs, cases = POLICIES[name], getattr(v2, name)(fill=FILL), []
    table, mode = ours.chosen(*np.indices((len(OPERATIONS), bins, 2)), np.array(SIZE)), InterpolationMode(interpolation)
    for op, (magnitudes, signed) in theirs._AUGMENTATION_SPACE.items():
        levels = magnitudes(bins, *SIZE)
        for index, sign in itertools.product(range(0, bins, 1 if device == "cpu" else bins // 3), range(1 + signed)):
            magnitude = 0.0 if levels is None else (-1) ** sign * float(levels[index])
            image = pillow_operation(theirs, Image.fromarray(PICTURE), op, magnitude, mode, theirs._fill)
            cases.append((f"{op} {magnitude}", table[OPERATIONS.index(op), index, sign], image))
    assert_records_give(cases, PICTURE, interpolation, device)


@pytest.mark.parametrize("name", ["RandAugment", "TrivialAugmentWide", "AutoAugment"])
def test_every_choice_of_the_first_version_s(name):
    """Its thresholds for Solarize round otherwise."""
    (ours, bins), cases, image = POLICIES[name], [], jpegs.noise(*SIZE)
    table = dataclasses.replace(ours, v1=True).chosen(*np.indices((len(OPERATIONS), bins, 2)), np.array(SIZE))
    space = getattr(autoaugment, name)()._augmentation_space(bins, *[SIZE] * (name != "TrivialAugmentWide"))
    for (op, (levels, signed)), index, sign in itertools.product(space.items(), range(bins), range(2)):
        magnitude = (-1) ** (sign * signed) * float(levels[index]) if levels.ndim else 0.0
        result = autoaugment._apply_op(Image.fromarray(image), op, magnitude, InterpolationMode.BILINEAR, FILL)
        cases.append((f"{op} {magnitude}", table[OPERATIONS.index(op), index, sign], result))
    assert_records_give(cases, image, "bilinear", "cpu")


@pytest.mark.parametrize("policy", autoaugment.AutoAugmentPolicy)
def test_the_learned_policies_are_torchvision_s(policy):
    theirs = [[(name, p, level or 0) for name, p, level in each] for each in v2.AutoAugment(policy)._policies]
    assert sub_policies.sub_policies(gl.auto_augment(policy).policy) == theirs


@pytest.mark.parametrize("interpolation", WARP_FILTERS)
def test_every_operation_of_timm_s(device, interpolation, monkeypatch):
    names, cases = tuple(timm_operations.OPERATIONS), []
    assert set(timm.NAME_TO_OP) - set(names) == {"TranslateX", "TranslateY"}  # no config string has those
    settings = {"img_mean": FILL, "interpolation": Image.Resampling[interpolation.upper()], "magnitude_max": 20}
    for op, level, spin in itertools.product(range(len(names)), (0, 0.4, 5, 8.37, 9, 10, 14), (0.31, 0.97)):
        monkeypatch.setattr(timm.random, "random", lambda spin=spin: spin)
        monkeypatch.setattr(timm.random, "uniform", lambda low, high, spin=spin: low + (high - low) * spin)
        strength = timm_operations.Strength(np.array([level / 10]), np.array([spin]), np.array(SIZE), 0.3)
        expected = timm.AugmentOp(names[op], 1, level, settings | {"translate_pct": 0.3})(Image.fromarray(PICTURE))
        cases.append(
            (f"{names[op]} {level}", timm_operations.at_strength(names, np.array([op]), strength)[0], expected)
        )
    assert_records_give(cases, PICTURE, interpolation, device)


@pytest.mark.parametrize("size", [(1, 1), (1, 9), (2, 3), (33, 65), (70, 31)])
def test_pillow_s_blur(device, size):
    image, sigmas = jpegs.noise(*size), np.r_[np.random.default_rng(0).uniform(0, 2, 12), 1e-4, 2**0.5, 2, 4.6]
    records = effects(np.full(len(sigmas), Kind.BOX_BLUR), *timm_operations._box_blur(sigmas).T)
    expected = [Image.fromarray(image).filter(ImageFilter.GaussianBlur(sigma)) for sigma in sigmas.tolist()]
    assert_records_give(zip(sigmas, records, expected, strict=True), image, "nearest", device)
    assert_same(with_effect(image, records[0]), expected[0])


@dataclass
class Replayed:
    """Stands for the one operation of each of a reference's chains, and applies a whole chain of ours."""

    chains: list

    def __call__(self, image):
        pixels = np.asarray(image)
        for record in self.chains.pop(0):
            pixels = with_effect(pixels, record)
        return Image.fromarray(pixels)


def mixes(op, image, device, monkeypatch):
    """For each sample: our result, its chains, and the two draws of weights that it was mixed by."""
    draws, fill_in = [], type(op).fill_in
    monkeypatch.setattr(type(op), "fill_in", lambda *given: draws.append(given[2:]) or fill_in(*given))
    steps = np.array(drawn(op, 12, image.shape[:2]).records[1:-1]).T.reshape(12, op.mixture_width, -1)
    return zip(augmented([image] * 12, [op], device), (Replayed(list(each)) for each in steps), *draws[0], strict=True)


@pytest.mark.parametrize("image", [PICTURE, PICTURE[:1, :1]], ids=np.shape)
@pytest.mark.parametrize("width", [1, 3, 8])
def test_aug_mix_mixes_as_torchvision_does(device, monkeypatch, width, image):
    for result, chains, weights, shares in mixes(gl.aug_mix(8, width), image, device, monkeypatch):
        theirs, draws = v2.AugMix(mixture_width=width, chain_depth=1), [shares, weights]
        theirs._sample_dirichlet = lambda _, draws=draws: torch.tensor(draws.pop(0))[None].clamp(max=1 - 2**-24)
        theirs._apply_image_or_video_transform = lambda *_, chains=chains, **__: v2.functional.to_image(chains(image))
        assert_same(result, theirs(Image.fromarray(image)))


@pytest.mark.parametrize("config", ["augmix-m8", "augmix-m8-w4-d2-a0.3-b1"])
def test_timm_aug_mix_mixes_as_timm_does(device, monkeypatch, config):
    for result, chains, weights, shares in mixes(op := gl.timm_aug_mix(config), PICTURE, device, monkeypatch):
        theirs = timm.AugMixAugment([chains], depth=1)
        apply = theirs._apply_blended if op.blended else theirs._apply_basic
        assert_same(result, apply(Image.fromarray(PICTURE), weights, shares[1]))
