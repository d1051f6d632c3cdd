"""timm's AutoAugment, and its 3-Augment."""

from dataclasses import dataclass

import numpy as np

from gpuloader.core.rng import Keys, uniforms
from gpuloader.ops import sub_policies
from gpuloader.ops.base import Op
from gpuloader.ops.effect import EffectOp, Sides
from gpuloader.ops.fill import Fill, colour
from gpuloader.ops.interpolation import warp_filter_name
from gpuloader.ops.timm_operations import DRAWS, Operations, kinds_of, parse
from gpuloader.plan.effects import Effects, Kind
from gpuloader.plan.warps import Colour

# By timm's name: the table, and what its Posterize stands for.
POLICIES = {
    "v0": ("v0", "Posterize"),
    "v0r": ("v0", "PosterizeIncreasing"),
    "original": ("imagenet", "PosterizeOriginal"),
    "originalr": ("imagenet", "PosterizeIncreasing"),
    "3a": ("3a", "Posterize"),
}


@dataclass(frozen=True, repr=False)
class TimmAutoAugment(EffectOp):
    name = "timm_auto_augment"
    config: str
    interpolation: str
    fill: Colour

    @property
    def steps(self) -> tuple[frozenset[Kind], ...]:
        table, operations = self._policy()
        return (kinds_of(operations.names),) * len(table.T)

    def draw(self, keys: Keys, size: Sides) -> Effects:
        table, operations = self._policy()
        draws = uniforms(keys, 1 + DRAWS * table.shape[1])
        steps = table[(draws[0] * len(table)).astype(np.int64)].T
        rest = draws[1:].reshape(DRAWS, *steps.shape)
        return operations.drawn(steps["operation"], steps["p"], steps["magnitude"], rest, size)

    def _policy(self) -> tuple[np.ndarray, Operations]:
        head, settings = parse(self.name, self.config, POLICIES, {"mstd": 0.0})
        policy, posterize = POLICIES[head]
        listed = tuple(dict.fromkeys(step[0] for each in sub_policies.sub_policies(policy) for step in each))
        names = tuple(posterize if name == "Posterize" else name for name in listed)
        return sub_policies.table(policy, listed), Operations(
            names, settings["mstd"], 10, self.interpolation, self.fill
        )


def timm_auto_augment(config: str, interpolation: str = "random", fill: Fill = 128) -> Op:
    """Apply one of a fixed policy's lists of operations to each image, as timm's `auto_augment_transform` does.

    Args:
        config: "original", "originalr", "v0", "v0r", or "3a" for DeiT III's solarizing, desaturating or blurring.
            "-mstd0.5" after it adds noise of that standard deviation to the magnitudes.
        interpolation: "nearest", "bilinear" or "bicubic", for shears, translations and rotations. "random" draws one
            of the last two each time.
        fill: The colour of the area that those uncover: one level from 0 to 255, or (red, green, blue).

    Example:
        >>> crops = gl.image_folder("gpuloader-demo/images").map(gl.decode(), gl.random_resized_crop(64))
        >>> pipeline = crops.map(gl.timm_auto_augment("original-mstd0.5"), gl.normalize())
    """
    name = TimmAutoAugment.name
    parse(name, config, POLICIES, {"mstd": 0.0})
    return TimmAutoAugment(config, warp_filter_name(name, interpolation), colour(f"{name}'s fill", fill))
