"""The op of each timm transform that changes geometry or colours."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

import gpuloader as gl
from gpuloader.ops import sub_policies, timm_aug_mix, timm_auto_augment, timm_rand_augment
from gpuloader.ops.base import Op
from gpuloader.plugins.torch_transforms._torchvision import OnTensors, Rule, fill_of, interpolation_of
from gpuloader.plugins.torch_transforms._values import Values

_NO_CONFIG = "it has operations or settings that none of timm's config strings gives; build it from such a string"


def _shared(values: Iterable[Any]) -> Any:
    first, *others = values
    if any(other != first for other in others):
        raise ValueError(_NO_CONFIG)
    return first


def _config(head: str, **numbers: float | None) -> str:
    given = {name: number for name, number in numbers.items() if number is not None}
    return "-".join([head, *(name + np.format_float_positional(given[name], trim="-") for name in given)])


def _settings(operations: Iterable[Any]) -> tuple[float, float, float, dict[str, Any]]:
    """The deviation and the limit of the magnitudes, the share of a translation, and the op's arguments."""
    deviation, most, translate, given = _shared(
        (op.magnitude_std, op.magnitude_max or 10, op.hparams.get("translate_pct", 0.45), op.kwargs)
        for op in operations
    )
    mode = given["resample"]
    if isinstance(mode, tuple | list) and sorted(mode) == [2, 3]:
        mode = "random"
    if not isinstance(given["fillcolor"], tuple):  # Pillow takes one number for a packed colour
        raise ValueError(_NO_CONFIG)
    return deviation, most, translate, {"interpolation": mode, "fill": given["fillcolor"]}


def _rand_augment(step: Any, _: Values) -> Op:
    deviation, most, translate, arguments = _settings(step.ops)
    names, weights = [op.name for op in step.ops], step.choice_weights
    for head, known in timm_rand_augment.SETS.items():
        if sorted(known) != sorted(names) or (weights is None) != (known[names[0]] is None):
            continue
        ours = np.array([known[name] or 1 for name in names])
        if (
            (weights is None or np.allclose(weights, ours / ours.sum()))
            and translate == 0.45
            and not 100 < deviation < math.inf
        ):
            magnitude, p = _shared((op.magnitude, op.prob) for op in step.ops)
            start = "rand" if head == "rand" else f"rand-{head}"
            config = _config(start, m=magnitude, n=step.num_layers, p=p, mstd=min(deviation, 101), mmax=most)
            return gl.timm_rand_augment(config, **arguments)
    raise ValueError(_NO_CONFIG)


def _auto_augment(step: Any, _: Values) -> Op:
    deviation, most, translate, arguments = _settings(op for each in step.policy for op in each)
    theirs = [[(op.name, op.prob, op.magnitude if op.level_fn else 0) for op in each] for each in step.policy]
    for head, (policy, posterize) in timm_auto_augment.POLICIES.items():
        ours = [
            [(posterize if name == "Posterize" else name, p, magnitude) for name, p, magnitude in each]
            for each in sub_policies.sub_policies(policy)
        ]
        if theirs == ours and (most, translate) == (10, 0.45) and deviation < math.inf:
            return gl.timm_auto_augment(_config(head, mstd=deviation or None), **arguments)
    raise ValueError(_NO_CONFIG)


def _aug_mix(step: Any, _: Values) -> Op:
    deviation, most, translate, arguments = _settings(step.ops)
    magnitude, p = _shared((op.magnitude, op.prob) for op in step.ops)
    if sorted(op.name for op in step.ops) != sorted(timm_aug_mix.NAMES) or (most, p) != (10, 1):
        raise ValueError(_NO_CONFIG)
    depth, noise = step.depth if step.depth > 0 else None, deviation if deviation < math.inf else None
    config = _config("augmix", m=magnitude, w=step.width, d=depth, a=step.alpha, b=float(step.blended), mstd=noise)
    return gl.timm_aug_mix(config, **arguments, translate=translate)


def _keep_ratio(step: Any, values: Values) -> Op:
    scaling = step.random_scale_prob, step.random_scale_range, step.random_scale_area
    stretching = step.random_aspect_prob, step.random_aspect_range
    return gl.resize_keep_ratio(step.size, step.longest, interpolation_of(step, values), *scaling, *stretching)


RULES: dict[str, Rule] = {
    "RandomResizedCropAndInterpolation": (
        OnTensors.CLOSE,
        lambda t, v: gl.random_resized_crop(t.size, t.scale, t.ratio, interpolation_of(t, v)),
    ),
    "ResizeKeepRatio": (OnTensors.CLOSE, _keep_ratio),
    "CenterCropOrPad": (OnTensors.SAME, lambda t, v: gl.center_crop(t.size, fill_of(t, v), t.padding_mode)),
    "RandomCropOrPad": (OnTensors.SAME, lambda t, v: gl.random_crop(t.size, 0, True, fill_of(t, v), t.padding_mode)),
    "TrimBorder": (OnTensors.SAME, lambda t, _: gl.pad(-t.border_size)),
    "RandAugment": (OnTensors.CLOSE_IF_PLAIN, _rand_augment),
    "AutoAugment": (OnTensors.CLOSE_IF_PLAIN, _auto_augment),
    "AugMixAugment": (OnTensors.CLOSE_IF_PLAIN, _aug_mix),
}


def erasing_arguments(step: Any) -> dict[str, Any]:
    return {
        "p": step.probability,
        "scale": (step.min_area, step.max_area),
        "ratio": np.exp(step.log_aspect_ratio),
        "value": "random" if step.per_pixel else "random_color" if step.rand_color else 0,
        "count": (step.min_count, step.max_count),
    }
