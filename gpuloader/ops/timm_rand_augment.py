"""timm's RandAugment."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from gpuloader.core.rng import Keys, uniforms
from gpuloader.ops.base import Op
from gpuloader.ops.effect import EffectOp, Sides
from gpuloader.ops.fill import Fill, colour
from gpuloader.ops.interpolation import warp_filter_name
from gpuloader.ops.timm_operations import DRAWS, OPERATIONS, Operations, kinds_of, parse
from gpuloader.plan.effects import Effects, Kind
from gpuloader.plan.warps import Colour

# With their weights under "tweights". Draws depend on this order.
_USUAL = {"AutoContrast": 0.25, "Equalize": 0.05, "Invert": 0.05, "Rotate": 3, "Posterize": 0.05, "Solarize": 0.05}
_USUAL |= {"SolarizeAdd": 0.05, "Color": 0.25, "Contrast": 0.05, "Brightness": 0.05, "Sharpness": 0.25}
_USUAL |= {"ShearX": 2, "ShearY": 2, "TranslateXRel": 1, "TranslateYRel": 1}
_INCREASING = {(f"{name}Increasing" if f"{name}Increasing" in OPERATIONS else name): _USUAL[name] for name in _USUAL}
_THREE = "SolarizeIncreasing", "Desaturate", "GaussianBlur"
_BESIDE_THREE = {name: 1.0 for name in _INCREASING if not name.startswith(("Solarize", "Translate"))}

# For each set of operations, their weights, or None if they are drawn with replacement and equally often.
SETS: dict[str, dict[str, float] | dict[str, None]] = {
    "rand": dict.fromkeys(_USUAL),
    "inc1": dict.fromkeys(_INCREASING),
    "tweights": _INCREASING,
    "t3a": dict.fromkeys(_THREE),
    "t3aw": dict.fromkeys(_THREE, 6.0) | _BESIDE_THREE | {"Rotate": 3.0, "ShearX": 2.0, "ShearY": 2.0},
}
_DEFAULTS = {"m": 10.0, "n": 2.0, "p": 0.5, "mstd": 0.0, "mmax": 10.0, "inc": 0.0}


@dataclass(frozen=True, repr=False)
class TimmRandAugment(EffectOp):
    name = "timm_rand_augment"
    config: str
    interpolation: str
    fill: Colour

    @property
    def operations(self) -> Operations:
        chosen_set, settings = _settings(self.config)
        deviation = math.inf if settings["mstd"] > 100 else settings["mstd"]
        return Operations(tuple(SETS[chosen_set]), deviation, settings["mmax"] or 10, self.interpolation, self.fill)

    @property
    def steps(self) -> tuple[frozenset[Kind], ...]:
        return (kinds_of(self.operations.names),) * int(_settings(self.config)[1]["n"])

    def draw(self, keys: Keys, size: Sides) -> Effects:
        chosen_set, settings = _settings(self.config)
        weights, count = list(SETS[chosen_set].values()), int(settings["n"])
        races, rest = np.split(uniforms(keys, len(weights) + (1 + DRAWS) * count), [len(weights)])
        draws = rest.reshape(1 + DRAWS, count, len(keys))
        ops = (draws[0] * len(weights)).astype(np.int64)
        if weights[0]:  # without replacement: the first to finish of exponential races
            ops = np.argsort(-np.log1p(-races) / np.array(weights)[:, None], axis=0)[:count]
        return self.operations.drawn(ops, settings["p"], settings["m"], draws[1:], size)


@functools.lru_cache(64)
def _settings(config: str) -> tuple[str, dict[str, float]]:
    head, settings = parse(TimmRandAugment.name, config, ["rand"], _DEFAULTS, ("tweights", "t3a", "t3aw"))
    most = len(SETS[head] if head == "t3aw" else _USUAL)
    if settings["n"] > most or settings["p"] > 1:
        raise ValueError(f"timm_rand_augment's config is {config!r}; keep n at most {most} and p at most 1")
    return "inc1" if head == "rand" and settings["inc"] else head, settings


def timm_rand_augment(config: str, interpolation: str = "random", fill: Fill = 128) -> Op:
    """Apply a few random operations to each image, as timm's `rand_augment_transform` does.

    Args:
        config: "rand" and then any of these settings, joined by hyphens. Those with a number show their default.
            "m10" is the magnitude, "mmax10" its upper limit, and "mstd0" the standard deviation of the noise added
            to it; above 100, the magnitude is instead uniform from 0 to m. "n2" is the number of operations, at
            most 15, and "p0.5" the probability that each is applied. "inc0" set to 1 makes all grow stronger with
            the magnitude. "tweights" draws them with timm's weights, without replacement, and implies "inc1".
            "t3a" draws from solarizing, desaturating and blurring alone, and "t3aw" draws mostly those, by weights.
        interpolation: "nearest", "bilinear" or "bicubic", for shears, translations and rotations. "random" draws one
            of the last two each time.
        fill: The colour of the area that those uncover: one level from 0 to 255, or (red, green, blue).

    Example:
        >>> crops = gl.image_folder("gpuloader-demo/images").map(gl.decode(), gl.random_resized_crop(64))
        >>> pipeline = crops.map(gl.timm_rand_augment("rand-m9-mstd0.5-inc1"), gl.normalize())
    """
    _settings(str(config))
    name = TimmRandAugment.name
    return TimmRandAugment(config, warp_filter_name(name, interpolation), colour(f"{name}'s fill", fill))
