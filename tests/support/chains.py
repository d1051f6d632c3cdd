"""Random chains of ops, and what Pillow and torchvision make of an image in their place."""

from collections import Counter

import numpy as np
from PIL import Image
from torchvision.transforms.v2 import functional as F

import gpuloader as gl
from gpu_rows.references import with_effect
from gpuloader.core.rng import Draws, derive, salt
from gpuloader.plan.plan import Plan
from support.reference import resized


def _size(rng):
    return tuple(rng.integers(1, 70, 2).tolist())


def _method(rng):
    return str(rng.choice(["nearest", "bilinear", "bicubic"]))


def sizing_op(rng):
    """After it, all images have one size."""
    size, method = _size(rng), _method(rng)
    crops = (
        gl.center_crop(size),
        gl.random_crop(size, max(size) // 2),
        gl.random_resized_crop(size, interpolation=method),
    )
    return [gl.resize(size, method), *crops][rng.integers(4)]


def any_op(rng):
    ops = [
        *(sizing_op(rng) for _ in range(3)),
        gl.resize(int(rng.integers(20, 90)), _method(rng), max_size=95),
        gl.central_crop(rng.uniform(0.4, 1)),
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
            # A plan of this op and this image alone tells what was drawn, so no chain or batch can sway it.
            op.edit(plan := Plan(np.array([image.size[::-1]])), self._draws.keys(salt(op.name, self._uses[op.name])))
            self._uses[op.name] += 1
            image = _applied(op, image, plan)
        return image


def _applied(op, image, plan):
    (box,), (flipped,) = plan.trace()
    match op.name:
        case "center_crop":
            return F.center_crop(image, op.size)
        case "resize":
            size = op.size if isinstance(op.size, tuple) else F.resize(image, op.size, max_size=op.max_size).size[::-1]
            return resized(image, size, op.interpolation)
        case "random_resized_crop":
            return resized(F.crop(image, *box.tolist()), op.size, op.interpolation)
        case "random_crop" | "central_crop":
            return F.crop(image, *box.tolist())
        case "random_flip":
            return F.horizontal_flip(image) if flipped else image
    for (record,) in plan.records[1:]:
        image = Image.fromarray(with_effect(np.asarray(image), record))
    return image
