"""The operations of timm's policies, whose magnitudes are continuous and which each apply with some probability."""

import re
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpuloader.ops import maps
from gpuloader.ops.effect import Sides
from gpuloader.plan.effects import BOX_BITS, BOX_PASSES, Effects, Kind, effects
from gpuloader.plan.filters import FILTERS, RANDOM
from gpuloader.plan.warps import Colour

Floats = NDArray[np.float64]
_EXAMPLES = {
    "timm_rand_augment": "rand-m9-mstd0.5-inc1",
    "timm_auto_augment": "v0-mstd0.5",
    "timm_aug_mix": "augmix-m5",
}
DRAWS = 5  # that `drawn` takes for each step


class Strength(NamedTuple):
    level: Floats  # the magnitude divided by 10
    spin: Floats  # uniform from 0 to 1
    size: Sides
    translate: float  # the share of a side that a level of 1 moves by

    def signed(self, most: float) -> Floats:
        return np.where(self.spin > 0.5, -1.0, 1.0) * (self.level * most)


def _box_blur(sigmas: Floats) -> Floats:
    """The box whose passes have this deviation together, in Pillow's float32."""
    variance = sigmas.astype(np.float32) ** 2 / BOX_PASSES
    whole = np.floor((np.sqrt(12.0 * variance.astype(np.float64) + 1.0).astype(np.float32) - 1) / 2)
    radius = whole + (2 * whole + 1) * (whole * (whole + 1) - 3 * variance) / (6 * (variance - (whole + 1) ** 2))
    inner = np.trunc(2**BOX_BITS / (radius * 2 + 1)).astype(np.float64)
    return np.stack([np.trunc(radius), inner, (2**BOX_BITS - (2 * np.trunc(radius) + 1) * inner) // 2], axis=-1)


def _thresholds(strength: Strength) -> Floats:
    return np.minimum(np.trunc(strength.level * 256), 256)


_ENHANCED = {
    "Color": Kind.SATURATION,
    "Contrast": Kind.CONTRAST,
    "Brightness": Kind.BRIGHTNESS,
    "Sharpness": Kind.SHARPNESS,
}
# By timm's name: the kind, and the record's first value, or its first few along a last axis.
OPERATIONS: dict[str, tuple[Kind, Callable[[Strength], Any]]] = {
    "AutoContrast": (Kind.AUTOCONTRAST, lambda s: 0),
    "Equalize": (Kind.EQUALIZE, lambda s: 0),
    "Invert": (Kind.SOLARIZE, lambda s: 0),
    "Posterize": (Kind.POSTERIZE, lambda s: np.minimum(np.trunc(s.level * 4), 8)),
    "PosterizeIncreasing": (Kind.POSTERIZE, lambda s: np.maximum(4 - np.trunc(s.level * 4), 0)),
    "PosterizeOriginal": (Kind.POSTERIZE, lambda s: np.minimum(np.trunc(s.level * 4) + 4, 8)),
    "Solarize": (Kind.SOLARIZE, _thresholds),
    "SolarizeIncreasing": (Kind.SOLARIZE, lambda s: 256 - _thresholds(s)),
    "SolarizeAdd": (Kind.SOLARIZE_ADD, lambda s: np.minimum(np.trunc(s.level * 110), 128)),
    **{name: (kind, lambda s: s.level * 1.8 + 0.1) for name, kind in _ENHANCED.items()},
    **{f"{name}Increasing": (kind, lambda s: np.maximum(0.1, 1.0 + s.signed(0.9))) for name, kind in _ENHANCED.items()},
    "Desaturate": (Kind.SATURATION, lambda s: 1.0 - np.minimum(0.5 + 0.5 * s.level, 1.0)),
    "GaussianBlur": (Kind.BOX_BLUR, lambda s: _box_blur(np.minimum(0.1 + (2.0 - 0.1) * s.level, 2.0))),
    "GaussianBlurRand": (Kind.BOX_BLUR, lambda s: _box_blur(0.1 + (2.0 * np.minimum(s.level, 1.0) - 0.1) * s.spin)),
    "Rotate": (Kind.AFFINE, lambda s: maps.about_centre(maps.rotations(s.signed(30.0)), s.size)),
    "ShearX": (Kind.AFFINE, lambda s: maps.with_entry(maps.SHEAR_X, s.signed(0.3))),
    "ShearY": (Kind.AFFINE, lambda s: maps.with_entry(maps.SHEAR_Y, s.signed(0.3))),
    "TranslateXRel": (Kind.AFFINE, lambda s: maps.with_entry(maps.MOVE_X, s.signed(s.translate) * s.size[1])),
    "TranslateYRel": (Kind.AFFINE, lambda s: maps.with_entry(maps.MOVE_Y, s.signed(s.translate) * s.size[0])),
}


def kinds_of(names: Sequence[str]) -> frozenset[Kind]:
    return frozenset(OPERATIONS[name][0] for name in names)


def at_strength(names: Sequence[str], ops: NDArray[np.int64], strength: Strength) -> Effects:
    """`ops` are places in `names`."""
    records = effects(np.array([OPERATIONS[name][0] for name in names])[ops])
    for index, name in enumerate(names):
        values = np.asarray(OPERATIONS[name][1](strength))
        values = values if values.ndim > ops.ndim else values[..., None]
        np.copyto(records["values"][..., : values.shape[-1]], values, where=(ops == index)[..., None])
    return records


class Operations(NamedTuple):
    """Those that a policy picks from, and the settings that they share."""

    names: tuple[str, ...]
    deviation: float  # of the noise on a magnitude; if infinite, the magnitude is uniform from 0 up to its value
    most: float
    interpolation: str
    fill: Colour
    translate: float = 0.45

    def drawn(self, ops: NDArray[np.int64], p: ArrayLike, magnitudes: Any, draws: Floats, size: Sides) -> Effects:
        chance, first, second, spin, pick = draws
        if np.isinf(self.deviation):
            magnitudes = magnitudes * first
        else:
            magnitudes = magnitudes + self.deviation * np.sqrt(-2 * np.log1p(-first)) * np.cos(2 * np.pi * second)
        strength = Strength(magnitudes.clip(0, self.most) / 10.0, spin, size, self.translate)
        records = at_strength(self.names, ops, strength)
        records["kind"][chance > np.asarray(p)], records["fill"][..., :3] = Kind.NONE, self.fill
        records["filter"] = 1 + (pick < 0.5) if self.interpolation == RANDOM else FILTERS.index(self.interpolation)
        return records


def parse(
    op: str, config: str, heads: Collection[str], defaults: dict[str, float], words: Collection[str] = ()
) -> tuple[str, dict[str, float]]:
    """A config's head, or the last of `words` that it has, and its numbers."""
    (head, *parts), example = str(config).strip().lower().split("-"), f"write one such as {_EXAMPLES[op]!r}"
    if head not in heads:
        others = " and ".join(name for name in _EXAMPLES if name != op)
        starts = " or ".join(map(repr, heads))
        raise ValueError(f"{op}'s config has {head!r}; {example}, starting with {starts}, or see {others}")
    settings = dict(defaults)
    for part in parts:
        if (match := re.fullmatch(r"([a-z]+)(\d+\.?\d*)", part)) and match[1] in defaults:
            settings[match[1]] = float(match[2])
        elif part in words:
            head = part
        else:
            raise ValueError(f"{op}'s config has {part!r}; {example}, with {', '.join([*defaults, *words])}")
    return head, settings
