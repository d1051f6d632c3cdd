"""The op of each torchvision transform that changes geometry, colours or objects."""

import dataclasses
import math
from collections.abc import Callable
from enum import Enum, auto
from typing import Any

import numpy as np

import gpuloader as gl
from gpuloader.ops.base import Op
from gpuloader.ops.bounds import ClampBoxes, ClampKeypoints, SanitizeKeypoints
from gpuloader.plugins.torch_transforms._values import Values


class OnTensors(Enum):
    """How a transform's result on a tensor compares to that on a PIL image, which our ops give."""

    SAME = auto()
    CLOSE = auto()
    SAME_IF_PLAIN = auto()  # these three change colours, and so cannot be moved before Normalize
    SAME_ON_BYTES = auto()
    CLOSE_IF_PLAIN = auto()
    NO_PIXELS = auto()  # it changes only boxes or keypoints, so it may stand anywhere


Rule = tuple[OnTensors, Callable[[Any, Values], Op | list[Op]]]


def is_v2(step: Any) -> bool:
    return ".v2." in type(step).__module__


def fill_of(step: Any, values: Values) -> Any:
    fill = step.fill
    if isinstance(fill, dict):
        fill = fill.get(type(values.image), fill.get("others"))
    if getattr(step, "padding_mode", "constant") != "constant":
        return 0
    if values.are_bytes:
        return fill
    if (levels := values.levels_of(0 if fill is None else fill, 1e-6)) is None:
        raise ValueError(f"it fills with {fill}, which is no level of a byte there; put it before ToTensor")
    return levels


def interpolation_of(step: Any, values: Values) -> Any:
    """Of a resize."""
    mode = step.interpolation
    if isinstance(mode, tuple | list):  # timm's
        if sorted(each.value for each in mode) != ["bicubic", "bilinear"]:
            raise ValueError("it draws from other filters than bilinear and bicubic; pick one")
        return "random"
    name = getattr(mode, "value", mode)
    if (
        values.kind != "pil"
        and name != "nearest-exact"
        and (name in ("nearest", 0) or not getattr(step, "antialias", 1))
    ):
        raise ValueError("it resizes a tensor without antialiasing, which no op does; put it before the conversion")
    return mode


def _random_crop(step: Any, values: Values) -> list[Op]:
    padding, mode = step.padding, step.padding_mode
    fill = fill_of(step, values) if padding or step.pad_if_needed else 0
    if padding and is_v2(step):
        left, right, top, bottom = padding
        padding = left, top, right, bottom
    elif padding and step.pad_if_needed and mode != "constant":  # v1 pads twice, and so reflects its own padding
        return [gl.pad(padding, fill, mode), gl.random_crop(step.size, 0, True, fill, mode)]
    return [gl.random_crop(step.size, padding, step.pad_if_needed, fill, mode)]


def _solarize(step: Any, values: Values) -> Op:
    level = (
        math.ceil(step.threshold) if values.are_bytes else np.searchsorted(values.table[0], np.float32(step.threshold))
    )
    return gl.random_solarize(min(max(int(level), 0), 256), step.p)


def _iou_crop(step: Any, _: Values) -> Op:
    scale, ratio = (step.min_scale, step.max_scale), (step.min_aspect_ratio, step.max_aspect_ratio)
    return gl.random_iou_crop(scale, ratio, np.clip(step.options, 0, 1).tolist(), step.trials)


def _box_format(step: Any, _: Values) -> list[Op]:
    if (name := str(getattr(step.format, "value", step.format)).upper()) != "XYXY":
        raise ValueError(
            f"boxes are always XYXY here, not {name}; remove it, and call torchvision.ops.box_convert on each batch's"
        )
    return []


def _clamping_mode(step: Any, _: Values) -> list[Op]:
    """Both "soft" and "hard" are our way, as they differ only for rotated boxes."""
    if step.clamping_mode is None:
        raise ValueError("every op that moves boxes clamps them to the image; remove it")
    return []


def _policy(function: Callable[..., Op], *names: str) -> Rule:
    def rule(step: Any, values: Values) -> Op:
        op = function(*(getattr(step, name) for name in names), step.interpolation, fill_of(step, values))
        return dataclasses.replace(op, v1=not is_v2(step)) if hasattr(op, "v1") else op  # type: ignore[call-arg]

    return OnTensors.CLOSE_IF_PLAIN, rule


RULES: dict[str, Rule] = {
    "RandomHorizontalFlip": (OnTensors.SAME, lambda t, _: gl.random_flip(t.p)),
    "RandomVerticalFlip": (OnTensors.SAME, lambda t, _: gl.random_vertical_flip(t.p)),
    "CenterCrop": (OnTensors.SAME, lambda t, _: gl.center_crop(t.size)),
    "RandomCrop": (OnTensors.SAME, _random_crop),
    "Pad": (OnTensors.SAME, lambda t, v: gl.pad(t.padding, fill_of(t, v), t.padding_mode)),
    "Resize": (OnTensors.CLOSE, lambda t, v: gl.resize(t.size, interpolation_of(t, v), t.max_size)),
    "RandomResizedCrop": (
        OnTensors.CLOSE,
        lambda t, v: gl.random_resized_crop(t.size, t.scale, t.ratio, interpolation_of(t, v)),
    ),
    "RandomRotation": (
        OnTensors.CLOSE,
        lambda t, v: gl.random_rotation(t.degrees, t.interpolation, t.expand, fill_of(t, v), t.center),
    ),
    "RandomAffine": (
        OnTensors.CLOSE,
        lambda t, v: gl.random_affine(
            t.degrees, t.translate, t.scale, t.shear, t.interpolation, fill_of(t, v), t.center
        ),
    ),
    "RandomPerspective": (
        OnTensors.CLOSE,
        lambda t, v: gl.random_perspective(t.distortion_scale, t.p, t.interpolation, fill_of(t, v)),
    ),
    "RandomIoUCrop": (OnTensors.SAME, _iou_crop),
    "RandomZoomOut": (OnTensors.SAME, lambda t, v: gl.random_zoom_out(fill_of(t, v), t.side_range, t.p)),
    "ScaleJitter": (
        OnTensors.CLOSE,
        lambda t, v: gl.scale_jitter((t.target_size[1], t.target_size[0]), t.scale_range, interpolation_of(t, v)),
    ),
    "RandomShortestSize": (
        OnTensors.CLOSE,
        lambda t, v: gl.random_shortest_size(t.min_size, t.max_size, interpolation_of(t, v)),
    ),
    "RandomResize": (OnTensors.CLOSE, lambda t, v: gl.random_resize(t.min_size, t.max_size, interpolation_of(t, v))),
    "SanitizeBoundingBoxes": (OnTensors.NO_PIXELS, lambda t, _: gl.sanitize_boxes(t.min_size, t.min_area)),
    "ClampBoundingBoxes": (
        OnTensors.NO_PIXELS,
        lambda t, _: ClampBoxes() if getattr(t, "clamping_mode", "auto") else [],
    ),
    "ConvertBoundingBoxFormat": (OnTensors.NO_PIXELS, _box_format),
    "SetClampingMode": (OnTensors.NO_PIXELS, _clamping_mode),
    "SanitizeKeyPoints": (OnTensors.NO_PIXELS, lambda t, _: SanitizeKeypoints()),
    "ClampKeyPoints": (OnTensors.NO_PIXELS, lambda t, _: ClampKeypoints()),
    "RandomChannelPermutation": (OnTensors.SAME_IF_PLAIN, lambda t, _: gl.random_channel_permutation()),
    "RandomPhotometricDistort": (
        OnTensors.CLOSE_IF_PLAIN,
        lambda t, _: gl.random_photometric_distort(t.brightness, t.contrast, t.saturation, t.hue, t.p),
    ),
    "RandomInvert": (OnTensors.SAME_ON_BYTES, lambda t, _: gl.random_invert(t.p)),
    "RandomSolarize": (OnTensors.SAME_ON_BYTES, _solarize),
    "RandomPosterize": (OnTensors.SAME_ON_BYTES, lambda t, _: gl.random_posterize(t.bits, t.p)),
    "RandomEqualize": (OnTensors.SAME_ON_BYTES, lambda t, _: gl.random_equalize(t.p)),
    "RandomAutocontrast": (OnTensors.CLOSE_IF_PLAIN, lambda t, _: gl.random_autocontrast(t.p)),
    "RandomAdjustSharpness": (OnTensors.CLOSE_IF_PLAIN, lambda t, _: gl.random_sharpness(t.sharpness_factor, t.p)),
    "Grayscale": (OnTensors.CLOSE_IF_PLAIN, lambda t, _: gl.grayscale()),
    "RandomGrayscale": (OnTensors.CLOSE_IF_PLAIN, lambda t, _: gl.random_grayscale(t.p)),
    "ColorJitter": (
        OnTensors.CLOSE_IF_PLAIN,
        lambda t, _: gl.color_jitter(t.brightness, t.contrast, t.saturation, t.hue),
    ),
    "GaussianBlur": (OnTensors.CLOSE, lambda t, _: gl.gaussian_blur(t.kernel_size, t.sigma)),
    "RandAugment": _policy(gl.rand_augment, "num_ops", "magnitude", "num_magnitude_bins"),
    "TrivialAugmentWide": _policy(gl.trivial_augment, "num_magnitude_bins"),
    "AutoAugment": _policy(gl.auto_augment, "policy"),
    "AugMix": _policy(gl.aug_mix, "severity", "mixture_width", "chain_depth", "alpha", "all_ops"),
}

# What torchvision computes on a tensor even if it is given a PIL image.
NOTES = {
    "GaussianBlur": "is reproduced to within one level of 255",
    "AugMix": "gets Pillow's operations, which round otherwise than torchvision's on tensors",
}

_CROPS = "crop in a function after batch(), or write gl.views(...) for random crops"
_ON_BATCHES = "do it in a function after batch(), which gets the images on the device"
_MIX = "write .batch(size).map(gl.mixup(...)), or keep it in the collate_fn"
_PAD_AND_CROP = (
    "v2.RandomCrop(size, pad_if_needed=True, fill=...) is the nearest, which puts a small image anywhere on the fill"
)
ADVICE = {
    "FiveCrop": _CROPS,
    "TenCrop": _CROPS,
    "LinearTransformation": _ON_BATCHES,
    "GaussianNoise": _ON_BATCHES,
    # The classes of torchvision's reference scripts.
    "FixedSizeCrop": _PAD_AND_CROP,
    "PadIfSmaller": _PAD_AND_CROP,
    "MixUp": _MIX,
    "CutMix": _MIX,
    "Mixup": _MIX,
    "partial": "if it is a weights object's transforms, call it: weights.transforms()",
}
