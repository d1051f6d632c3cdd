"""timm's AugMix."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.core import checks
from gpuloader.core.rng import Keys, uniforms
from gpuloader.ops.aug_mix import ChainMix, Shares, chain_settings
from gpuloader.ops.base import Op
from gpuloader.ops.effect import Sides
from gpuloader.ops.fill import Fill, colour
from gpuloader.ops.interpolation import warp_filter_name
from gpuloader.ops.timm_operations import DRAWS, Operations, parse
from gpuloader.ops.timm_rand_augment import SETS
from gpuloader.plan.effects import Effects

NAMES = tuple(name for name in SETS["inc1"] if name not in ("Invert", "SolarizeAdd"))
_DEFAULTS = {"m": 3.0, "w": 3.0, "d": -1.0, "a": 1.0, "b": 0.0, "mstd": math.inf}


@dataclass(frozen=True, repr=False)
class TimmAugMix(ChainMix):
    name = "timm_aug_mix"
    config: str
    magnitude: float
    blended: bool
    operations: Operations

    @property
    def in_turn(self) -> bool:
        return self.blended

    def draw(self, keys: Keys, steps: int, size: Sides) -> Effects:
        draws = uniforms(keys, (1 + DRAWS) * steps).reshape(1 + DRAWS, steps, len(keys))
        return self.operations.drawn((draws[0] * len(NAMES)).astype(np.int64), 1.0, self.magnitude, draws[1:], size)

    def fill_in(self, records: NDArray[Any], weights: Shares, shares: Shares) -> None:
        if not self.blended:
            records["share"], records["weights"][:, : self.mixture_width] = shares[:, 1], weights
            return
        # Each blend thins out the earlier ones, so those start stronger.
        left = np.ones(len(records), np.float32)
        for chain in reversed(range(self.mixture_width)):
            share = np.divide(weights[:, chain] * shares[:, 1], left, np.zeros_like(left), where=left > 0)
            records["weights"][:, chain], left = share, left * (1 - share)

    def __repr__(self) -> str:
        _, _, _, interpolation, fill, translate = self.operations
        return f"{self.name}(config={self.config!r}, {interpolation=}, {fill=}, {translate=})"


def timm_aug_mix(config: str, interpolation: str = "random", fill: Fill = 128, translate: float = 0.45) -> Op:
    """Mix each image with several augmented copies of itself, as timm's `augment_and_mix_transform` does.

    Args:
        config: "augmix" and then any of these settings, joined by hyphens. Those with a number show their default.
            "m3" is the magnitude. It is drawn uniformly from 0 up to that, unless "mstd" gives the standard deviation
            of noise to add instead. "w3" is the number of copies, at most 8. "d" is how many operations each gets, at
            most 8; without it, 1, 2 or 3. "a1" is the parameter of the weights' distributions. "b0" set to 1 blends
            the copies in one after the other.
        interpolation: "nearest", "bilinear" or "bicubic", for shears, translations and rotations. "random" draws one
            of the last two each time.
        fill: The colour of the area that those uncover: one level from 0 to 255, or (red, green, blue).
        translate: The share of a side that a translation of magnitude 10 moves by. timm's `create_transform` uses 0.3.

    Example:
        >>> crops = gl.image_folder("gpuloader-demo/images").map(gl.decode(), gl.random_resized_crop(64))
        >>> pipeline = crops.map(gl.timm_aug_mix("augmix-m5-w4-d2"), gl.normalize())
    """
    name = TimmAugMix.name
    _, settings = parse(name, config, ["augmix"], _DEFAULTS)
    shared = warp_filter_name(name, interpolation), colour(f"{name}'s fill", fill)
    return TimmAugMix(
        *chain_settings(name, int(settings["w"]), int(settings["d"]), settings["a"]),
        config,
        settings["m"],
        bool(settings["b"]),
        Operations(NAMES, settings["mstd"], 10, *shared, checks.probability(f"{name}'s translate", translate)),
    )
