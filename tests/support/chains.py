"""Random chains of ops, and what Pillow and torchvision make of an image in their place."""

from collections import Counter

import numpy as np
from PIL import Image
from timm.data import transforms as timm
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms.v2 import functional as F

import gpuloader as gl
from gpu_rows.references import combined, with_effect
from gpuloader.core.rng import Draws, derive, salt
from gpuloader.plan.filters import FILTERS
from gpuloader.plan.plan import Plan
from support.reference import resized


def _size(rng):
    return tuple(rng.integers(1, 70, 2).tolist())


def _method(rng):
    return str(rng.choice(["nearest", "bilinear", "bicubic"]))


def _filter(rng):
    return str(rng.choice([*FILTERS, "random"]))


def _outside(rng):
    modes = "constant", "constant", "edge", "reflect", "symmetric"
    return [0, (9, 80, 200)][rng.integers(2)], modes[rng.integers(len(modes))]


def sizing_op(rng):
    """After it, all images have one size."""
    size, method = _size(rng), _filter(rng)
    ops = [
        gl.resize(size, method),
        gl.center_crop(size),
        gl.center_crop(size, *_outside(rng)),
        gl.random_crop(size, max(size) // 2),
        gl.random_crop(size, (1, 2, 0, 3), True, *_outside(rng)),
        gl.random_resized_crop(size, interpolation=method),
        gl.letterbox(size, interpolation=method),
    ]
    return gl.random_choice(ops[::2], [1, 2, 1, 1]) if rng.random() < 0.1 else ops[rng.integers(len(ops))]


def changing_size_op(rng):
    """After it, images that had one size may not."""
    ops = [
        gl.random_rot90(),
        gl.random_rotation(180, _method(rng), True, fill=7),
        gl.resize_keep_ratio(_size(rng), 1, _filter(rng), 0.5, aspect_p=0.5),
        gl.random_apply([sizing_op(rng), any_op(rng)]),
        gl.random_choice([[], sizing_op(rng), gl.random_apply(gl.random_rot90())]),
    ]
    return ops[rng.integers(len(ops))]


def any_op(rng):
    """After it, images that had one size still do."""
    if rng.random() < 0.1:
        return gl.random_apply([_keeping_size_op(rng) for _ in range(2)], 0.6)
    ops = [
        *(sizing_op(rng) for _ in range(3)),
        gl.resize(int(rng.integers(20, 90)), _filter(rng), max_size=95),
        gl.central_crop(rng.uniform(0.4, 1)),
        gl.pad(rng.integers(0, 9, 4), *_outside(rng)),
    ]
    return ops[rng.integers(len(ops))] if rng.random() < 0.35 else _keeping_size_op(rng)


def _keeping_size_op(rng):
    ops = [
        gl.random_vertical_flip(),
        gl.random_rotation(40, _method(rng), fill=(9, 80, 200)),
        gl.random_affine(30, (0.2, 0.2), (0.5, 2), (-20, 20, -9, 9), _method(rng), fill=99),
        gl.random_perspective(0.7, 0.8, _method(rng), fill=(9, 80, 200)),
        [gl.auto_augment("cifar10", "random"), gl.timm_auto_augment("3a")][rng.integers(2)],
        [gl.aug_mix(9, 2), gl.timm_aug_mix("augmix-m9-d1-b1")][rng.integers(2)],
        *[gl.random_flip()] * 2,
        gl.color_jitter(0.5, 0.5, 0.5, 0.2, p=0.8),
        gl.rand_augment(2, int(rng.integers(31)), interpolation=_method(rng), fill=(9, 80, 200)),
        gl.trivial_augment(interpolation=_method(rng)),
        gl.timm_rand_augment("rand-m9-mstd2-p0.9", _method(rng)),
        gl.gaussian_blur(7, p=0.8),
        gl.random_erasing(0.8, value=(1, 2, 3)),
        [gl.random_grayscale(0.5), gl.random_solarize(99), gl.random_posterize(3)][rng.integers(3)],
        [gl.random_equalize(), gl.random_autocontrast(), gl.random_color_shift()][rng.integers(3)],
    ]
    return ops[rng.integers(len(ops))]


class Replay:
    """Applies ops one at a time to the sample at `position` of a first epoch, in the order of their pipeline."""

    def __init__(self, seed, position):
        self._draws, self._uses = Draws(seed, derive(0, 0), np.array([position])), Counter()

    def __call__(self, image, ops):
        for op in ops:
            image = applied(op, image, self._draws.keys(salt(op.name, self._uses[op.name])))
            self._uses[op.name] += 1
        return image


def applied(op, image, keys):
    # A plan of this op and this image alone tells what was drawn, so no chain or batch can sway it.
    op.edit(plan := Plan(np.array([image.size[::-1]])), keys)
    (box,), (flipped,) = plan.trace()
    drawn = plan.drawn[0][0].tolist() if plan.drawn else None
    match op.name:
        case "random_apply" | "random_choice":
            for branch, inner, own_keys in op.keyed_ops(keys):
                image = applied(inner, image, own_keys) if [branch] == drawn else image
            return image
        case "center_crop":
            return timm.center_crop_or_pad(image, op.size, op.fill, op.padding_mode)
        case "resize":
            size = op.size if isinstance(op.size, tuple) else F.resize(image, op.size, max_size=op.max_size).size[::-1]
            return resized(image, size, _resize_filter(op, plan))
        case "resize_keep_ratio":
            return resized(image, plan.size, _resize_filter(op, plan))
        case "letterbox":
            size = [max(side, 1) for side in timm.ResizeKeepRatio.get_params(image, op.size, 1.0)]
            return timm.center_crop_or_pad(resized(image, size, _resize_filter(op, plan)), op.size, op.fill)
        case "random_resized_crop":
            return resized(F.crop(image, *box.tolist()), op.size, _resize_filter(op, plan))
        case "central_crop":
            return F.crop(image, *box.tolist())
        case "random_crop":
            border = int(np.abs(box).sum())
            return F.crop(
                F.pad(image, border, op.fill, op.padding_mode), *(box + np.array([border, border, 0, 0])).tolist()
            )
        case "pad":
            return F.pad(image, op.padding, op.fill, op.padding_mode)
        case "random_flip":
            return F.horizontal_flip(image) if flipped else image
        case "random_vertical_flip":
            return F.vertical_flip(image) if drawn[0] else image
        case "random_rot90":
            return Image.fromarray(np.rot90(image, drawn[0]))
        case "random_rotation":
            return F.rotate(image, drawn[0], _warp_filter(op, plan), op.expand, op.center, op.fill)
        case "random_affine":
            return F.affine(
                image, drawn[0], drawn[1:3], drawn[3], drawn[4:], _warp_filter(op, plan), op.fill, op.center
            )
        case "random_perspective":
            return F.perspective(image, None, None, _warp_filter(op, plan), op.fill, drawn)
        case "aug_mix" | "timm_aug_mix":
            return Image.fromarray(combined(np.asarray(image), plan.records[1:-1], plan.records[-1].records[0], op))
    for (record,) in plan.records[1:]:
        image = Image.fromarray(with_effect(np.asarray(image), record))
    return image


def _resize_filter(op, plan):
    return FILTERS[plan.records[0][1]["filter"][0, 0]] if op.interpolation == "random" else op.interpolation


def _warp_filter(op, plan):
    drawn = FILTERS[plan.records[1].records["filter"][0]]
    return InterpolationMode(drawn if op.interpolation == "random" else op.interpolation)


def pillow_operation(policy, image, name, magnitude, interpolation, fill):
    """One operation of a v2 policy. Pillow refuses to keep no bits, which AugMix asks for."""
    if (name, magnitude) == ("Posterize", 0):
        return Image.new("RGB", image.size)
    return v2.RandAugment._apply_image_or_video_transform(policy, image, name, magnitude, interpolation, fill)
