"""timm's RandAugment, whose magnitudes are continuous and whose ops each apply only with some probability."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpuloader.core import checks
from gpuloader.core.rng import Keys, uniforms
from gpuloader.ops import warps
from gpuloader.ops.base import Op
from gpuloader.ops.effect import EffectOp, Sides
from gpuloader.plan.effects import Effects, Kind, effects
from gpuloader.plan.passes import FILTERS

Floats = NDArray[np.float64]

# In timm's order: each op's kind, and its weight under "tweights".
OPS = {
    "AutoContrast": (Kind.AUTOCONTRAST, 0.25),
    "Equalize": (Kind.EQUALIZE, 0.05),
    "Invert": (Kind.SOLARIZE, 0.05),
    "Rotate": (Kind.AFFINE, 3),
    "Posterize": (Kind.POSTERIZE, 0.05),
    "Solarize": (Kind.SOLARIZE, 0.05),
    "SolarizeAdd": (Kind.SOLARIZE_ADD, 0.05),
    "Color": (Kind.SATURATION, 0.25),
    "Contrast": (Kind.CONTRAST, 0.05),
    "Brightness": (Kind.BRIGHTNESS, 0.05),
    "Sharpness": (Kind.SHARPNESS, 0.25),
    "ShearX": (Kind.AFFINE, 2),
    "ShearY": (Kind.AFFINE, 2),
    "TranslateXRel": (Kind.AFFINE, 1),
    "TranslateYRel": (Kind.AFFINE, 1),
}
_KINDS, _WEIGHTS = (np.array(column) for column in zip(*OPS.values(), strict=True))
_DEFAULTS = {"m": 10.0, "n": 2.0, "p": 0.5, "mstd": 0.0, "mmax": 10.0, "inc": 0.0}
_DRAWS_A_STEP = 6


@dataclass(frozen=True, repr=False)
class TimmRandAugment(EffectOp):
    name = "timm_rand_augment"
    config: str
    interpolation: str
    fill: warps.Colour

    @property
    def steps(self) -> tuple[frozenset[Kind], ...]:
        return (frozenset(map(Kind, _KINDS)),) * int(_settings(self.config)["n"])

    def draw(self, keys: Keys, size: Sides) -> Effects:
        settings, count = _settings(self.config), len(self.steps)
        draws = uniforms(keys, (_DRAWS_A_STEP * count) + len(OPS))
        choice, chance, first, second, sign, pick = draws[len(OPS) :].reshape(_DRAWS_A_STEP, count, len(keys))
        ops = (choice * len(OPS)).astype(np.int64)
        if "weights" in settings:  # without replacement: the first to finish of exponential races
            ops = np.argsort(-np.log1p(-draws[: len(OPS)]) / _WEIGHTS[:, None], axis=0)[:count]
        magnitudes = settings["m"] + settings["mstd"] * np.sqrt(-2 * np.log1p(-first)) * np.cos(2 * np.pi * second)
        magnitudes = (settings["m"] * first if settings["mstd"] > 100 else magnitudes).clip(0, settings["mmax"] or 10)
        increasing = bool(settings["inc"]) or "weights" in settings
        records = at_magnitudes(ops, magnitudes, np.where(sign > 0.5, -1.0, 1.0), increasing, size)
        records["kind"][chance > settings["p"]], records["fill"][..., :3] = Kind.NONE, self.fill
        records["filter"] = 1 + (pick < 0.5) if self.interpolation == "random" else FILTERS.index(self.interpolation)
        return records


def at_magnitudes(ops: NDArray[np.int64], magnitudes: Floats, signs: Floats, increasing: bool, size: Sides) -> Effects:
    records, levels = effects(_KINDS[ops]), magnitudes / 10.0
    bits, threshold = np.trunc(levels * 4), np.minimum(np.trunc(levels * 256), 256)
    factors = np.maximum(0.1, 1.0 + signs * (levels * 0.9)) if increasing else levels * 1.8 + 0.1
    firsts = dict.fromkeys(("Color", "Contrast", "Brightness", "Sharpness"), factors) | {
        "Posterize": (4 - bits if increasing else bits).clip(0, 8),
        "Solarize": 256 - threshold if increasing else threshold,
        "SolarizeAdd": np.minimum(np.trunc(levels * 110), 128),
    }
    maps = {
        "Rotate": warps.about_centre(warps.rotations(signs * (levels * 30.0)), size),
        "ShearX": warps.with_entry(warps.SHEAR_X, signs * (levels * 0.3)),
        "ShearY": warps.with_entry(warps.SHEAR_Y, signs * (levels * 0.3)),
        "TranslateXRel": warps.with_entry(warps.MOVE_X, signs * (levels * 0.45) * size[1]),
        "TranslateYRel": warps.with_entry(warps.MOVE_Y, signs * (levels * 0.45) * size[0]),
    }
    for index, name in enumerate(OPS):
        if name in maps:
            np.copyto(records["values"], maps[name], where=(ops == index)[..., None])
        elif name in firsts:
            np.copyto(records["values"][..., 0], firsts[name], where=ops == index)
    return records


def _settings(config: str) -> dict[str, float]:
    head, *parts = str(config).strip().lower().split("-")
    settings = dict(_DEFAULTS)
    for part in parts if head == "rand" else [head]:
        if (match := re.fullmatch(r"([a-z]+)(\d+\.?\d*)", part)) and match[1] in _DEFAULTS:
            settings[match[1]] = float(match[2])
        elif part == "tweights":
            settings["weights"] = 1
        else:
            raise ValueError(
                f"timm_rand_augment's config has {part!r}; write one such as 'rand-m9-mstd0.5-inc1', with "
                f"{', '.join(_DEFAULTS)} or tweights"
            )
    if settings["n"] > len(OPS) or settings["p"] > 1:
        raise ValueError(f"timm_rand_augment's config is {config!r}; keep n at most {len(OPS)} and p at most 1")
    return settings


def timm_rand_augment(config: str, interpolation: str = "random", fill: float | Sequence[float] = 128) -> Op:
    """Apply a few random operations to each image, as timm's `rand_augment_transform` does.

    Args:
        config: "rand" and then any of these settings, joined by hyphens. Those with a number show their default.
            "m10" is the magnitude, "mmax10" its upper limit, and "mstd0" the standard deviation of the noise added
            to it; above 100, the magnitude is instead uniform from 0 to m. "n2" is the number of operations, at
            most 15, and "p0.5" the probability that each is applied. "inc0" set to 1 makes all grow stronger with
            the magnitude. "tweights" draws them with timm's weights, without replacement, and implies "inc1".
        interpolation: "nearest", "bilinear" or "bicubic", for shears, translations and rotations. "random" draws one
            of the last two each time.
        fill: The colour of the area that those uncover: one level from 0 to 255, or (red, green, blue).

    Example:
        >>> crops = gl.image_folder("gpuloader-demo/images").map(gl.decode(), gl.random_resized_crop(64))
        >>> pipeline = crops.map(gl.timm_rand_augment("rand-m9-mstd0.5-inc1"), gl.normalize())
    """
    _settings(config)
    name = checks.choice("timm_rand_augment's interpolation", interpolation, (*FILTERS, "random"))
    return TimmRandAugment(config, name, warps.colour("timm_rand_augment's fill", fill))
