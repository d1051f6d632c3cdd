"""AugMix: an image mixed with the results of several random chains of operations on it."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.core import checks
from gpuloader.core.rng import Keys, uniforms
from gpuloader.core.targets import BOXES, KEYPOINTS, MASK, MASKS, Targets
from gpuloader.ops import policy_table
from gpuloader.ops.auto_augment import finished
from gpuloader.ops.base import Op, child_keys
from gpuloader.ops.dirichlet import dirichlet
from gpuloader.ops.effect import Sides
from gpuloader.ops.fill import Fill, colour
from gpuloader.ops.interpolation import warp_filter_name
from gpuloader.ops.policy_table import KINDS, OPERATIONS, Indexes, Magnitudes
from gpuloader.plan.combines import COMBINE, MAX_CHAINS
from gpuloader.plan.effects import Effects, Kind
from gpuloader.plan.passes import PassList
from gpuloader.plan.plan import Plan
from gpuloader.plan.warps import Colour

Shares = NDArray[np.float32]

_RANDOM_DEPTH, _MOST_DEPTH = 3, 8
_ALL = np.arange(1, OPERATIONS.index("Invert"))
_PARTIAL = np.array([op for op in _ALL if OPERATIONS[op] not in ("Brightness", "Color", "Contrast", "Sharpness")])


@dataclass(frozen=True, repr=False)
class ChainMix(Op):
    """What torchvision's and timm's have in common."""

    random = True
    mixture_width: int
    chain_depth: int
    alpha: float

    @property
    def in_turn(self) -> bool:
        return False

    @abstractmethod
    def draw(self, keys: Keys, steps: int, size: Sides) -> Effects:
        """An operation for each step and image."""

    @abstractmethod
    def fill_in(self, records: NDArray[Any], weights: Shares, shares: Shares) -> None:
        """From each chain's weight among the chains, and the shares of the image and of the chains together."""

    def accept(self, targets: Targets) -> None:
        self.refuse_targets(targets, (MASK, BOXES, KEYPOINTS, MASKS), "blends copies that are warped differently")

    def declare(self, passes: PassList) -> PassList:
        self.require_bytes(passes)
        return passes.combine([[KINDS] * self._depth] * self.mixture_width, self.in_turn)

    def edit(self, plan: Plan, keys: Keys) -> None:
        width, depth, records = self.mixture_width, self._depth, np.zeros(len(keys), COMBINE)
        steps = self.draw(keys, width * depth, plan.sizes.T)
        if self.chain_depth < 0:
            lasts = (uniforms(child_keys(keys, "depth"), width) * depth).astype(np.int64)
            steps["kind"][(np.arange(depth)[:, None] > lasts[:, None]).reshape(steps.shape)] = Kind.NONE
        weights = dirichlet(child_keys(keys, "weights"), width, self.alpha)
        self.fill_in(records, weights, dirichlet(child_keys(keys, "shares"), 2, self.alpha))
        plan.combine(steps, records)

    @property
    def _depth(self) -> int:
        return self.chain_depth if self.chain_depth > 0 else _RANDOM_DEPTH


def chain_settings(op: str, width: Any, depth: Any, alpha: Any) -> tuple[int, int, float]:
    if not 0.001 <= checks.number(f"{op}'s alpha", alpha) <= 1e6:
        raise ValueError(f"{op}'s alpha is {alpha}; pass one from 0.001 to 1,000,000, such as 1")
    width = checks.integer(f"{op}'s mixture_width", width, 1, MAX_CHAINS)
    return width, checks.integer(f"{op}'s chain_depth", depth, -1, _MOST_DEPTH) or -1, float(alpha)


@dataclass(frozen=True, repr=False)
class AugMix(ChainMix):
    name = "aug_mix"
    severity: int
    all_ops: bool
    interpolation: str
    fill: Colour

    def draw(self, keys: Keys, steps: int, size: Sides) -> Effects:
        among = _ALL if self.all_ops else _PARTIAL
        shape = len(among), self.severity, 2
        ops, bins, signs = np.unravel_index((uniforms(keys, steps) * np.prod(shape)).astype(np.int64), shape)
        return finished(self, self.chosen(among[ops], bins, signs, size), keys)

    def chosen(self, ops: Indexes, bins: Indexes, signs: Indexes, size: Sides) -> Effects:
        return policy_table.chosen(Magnitudes(10, bits=(4, 0)), ops, bins, signs, size, size / 3.0)

    def fill_in(self, records: NDArray[Any], weights: Shares, shares: Shares) -> None:
        records["own"], records["share"] = shares[:, 0], 1
        # PyTorch keeps a weight below 1, which decides how the sum is cut off if there is one chain.
        records["weights"][:, : self.mixture_width] = np.minimum(weights, np.float32(1 - 2**-24)) * shares[:, 1:]


def aug_mix(
    severity: int = 3,
    mixture_width: int = 3,
    chain_depth: int = -1,
    alpha: float = 1.0,
    all_ops: bool = True,
    interpolation: str = "bilinear",
    fill: Fill = None,
) -> Op:
    """Mix each image with several augmented copies of itself, as torchvision's `AugMix` does.

    The operations are Pillow's, as in torchvision's other policies. torchvision's `AugMix` runs them on a tensor, which
    rounds otherwise and softens the edge of the fill.

    Args:
        severity: How many of the 10 magnitudes an operation draws from, starting at the weakest; from 1 to 10.
        mixture_width: The number of copies, from 1 to 8.
        chain_depth: How many operations each copy gets, from 1 to 8. -1 draws 1, 2 or 3.
        alpha: The parameter of the Dirichlet distributions that the weights are drawn from, at least 0.001.
        all_ops: Whether brightness, colour, contrast and sharpness are among the operations.
        interpolation: "nearest", "bilinear" or "bicubic", for shears, translations and rotations. "random" draws one
            of the last two each time.
        fill: The colour of the area that those uncover: one level from 0 to 255, or (red, green, blue). None is black.

    Example:
        >>> crops = gl.image_folder("gpuloader-demo/images").map(gl.decode(), gl.random_resized_crop(64))
        >>> pipeline = crops.map(gl.aug_mix(severity=5), gl.normalize())
    """
    return AugMix(
        *chain_settings("aug_mix", mixture_width, chain_depth, alpha),
        checks.integer("aug_mix's severity", severity, 1, 10),
        checks.flag("aug_mix's all_ops", all_ops),
        warp_filter_name("aug_mix", interpolation),
        colour("aug_mix's fill", fill),
    )
