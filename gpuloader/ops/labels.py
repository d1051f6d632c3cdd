"""Ops that turn labels into class probabilities."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.core import checks
from gpuloader.core.rng import Keys
from gpuloader.core.targets import KINDS, Targets
from gpuloader.errors import UnusableImageError
from gpuloader.ops.base import Op
from gpuloader.plan.effects import FLIP, MIX, ROLL, partners
from gpuloader.plan.passes import PassList
from gpuloader.plan.plan import Plan

_PAIRINGS = {"roll": ROLL, "flip": FLIP}


@dataclass(frozen=True, repr=False)
class OneHot:
    """Unlike other ops it has no part in the pixels. It runs on the host, a batch at a time."""

    num_classes: int
    smoothing: float

    def encode(self, labels: NDArray[Any]) -> NDArray[np.float32]:
        """The first axis is the batch."""
        self.require_integers(labels.dtype)
        if len(wrong := np.argwhere((labels < 0) | (labels >= self.num_classes))):
            label = labels[tuple(wrong[0])]
            raise UnusableImageError(wrong[0, 0], f"its label is {label}, but {self} takes 0 to {self.num_classes - 1}")
        floor = self.smoothing / self.num_classes
        rows = np.full((labels.size, self.num_classes), floor, np.float32)
        rows[np.arange(labels.size), labels.ravel().astype(np.int64)] = 1 - self.smoothing + floor
        return rows.reshape(len(labels), *self.shape(labels.shape[1:]))

    def shape(self, label: tuple[Any, ...]) -> tuple[Any, ...]:
        """Of one sample's result. A label of shape (1,) is a scalar."""
        return *(() if label == (1,) else label), self.num_classes

    def require_integers(self, dtype: np.dtype[Any]) -> None:
        if dtype.kind not in "iub":
            raise TypeError(f"{self} got labels of {dtype}; pass class numbers")

    def __repr__(self) -> str:
        return f"one_hot(num_classes={self.num_classes}, smoothing={self.smoothing})"


def one_hot(num_classes: int, smoothing: float = 0.0) -> OneHot:
    """Turn each integer label into a row of float32 class probabilities.

    Args:
        num_classes: The length of a row. A label outside 0 to `num_classes - 1` raises `SampleError`.
        smoothing: The share of the probability that is spread evenly over all classes, from 0 to 1, as PyTorch's
            `label_smoothing` is.

    Example:
        >>> labels = gl.from_tensor_slices([2]).map(gl.one_hot(4, smoothing=0.5))
        >>> next(iter(gl.Loader(labels))).tolist()
        [0.125, 0.125, 0.625, 0.125]
    """
    return OneHot(checks.integer("num_classes", num_classes, 1, 1 << 24), checks.probability("smoothing", smoothing))


@dataclass(frozen=True, repr=False)
class MixUp(Op):
    name = "mixup"
    random = True
    num_classes: int
    alpha: float
    cutmix_alpha: float
    smoothing: float
    p: float
    switch_p: float
    pairing: str

    def accept(self, targets: Targets) -> None:
        self.refuse_targets(targets, KINDS, "mixes two images")

    def declare(self, passes: PassList) -> PassList:
        self.require_decoded(passes)
        return passes.with_store(mixed_classes=self.num_classes)

    def edit(self, plan: Plan, keys: Keys) -> None:
        rng, (height, width), mix = np.random.default_rng(keys[0]), plan.size, np.zeros(1, MIX)
        plan.mix, mix["pairing"], share = mix, _PAIRINGS[self.pairing], 1.0
        if rng.random() < self.p:
            if self.cutmix_alpha and (not self.alpha or rng.random() < self.switch_p):
                reach = 0.5 * math.sqrt(1 - rng.beta(self.cutmix_alpha, self.cutmix_alpha))
                y, x = int(rng.integers(height)), int(rng.integers(width))
                down, across = int(reach * height), int(reach * width)
                top, bottom = max(y - down, 0), min(y + down, height)
                left, right = max(x - across, 0), min(x + across, width)
                mix["top"], mix["left"], mix["bottom"], mix["right"] = top, left, bottom, right
                share = 1 - (bottom - top) * (right - left) / (height * width)
            else:
                # Rounded, since a GPU would flush the products of a vanishing share to zero, and the CPU would not.
                share = round(rng.beta(self.alpha, self.alpha), 12)
                mix["own"], mix["other"] = share, 1 - share
        plan.relabel = functools.partial(self._mixed_labels, share)

    def _mixed_labels(self, share: float, labels: NDArray[Any]) -> NDArray[np.float32]:
        if labels.ndim == 1 and labels.dtype.kind == "f":
            raise TypeError(f"{self} got labels of {labels.dtype}; pass class numbers or rows of probabilities")
        if labels.ndim == 1:
            labels = OneHot(self.num_classes, self.smoothing).encode(labels)
        elif labels.shape[1:] != (self.num_classes,) or self.smoothing:
            raise ValueError(
                f"{self} got labels of shape {labels.shape[1:]}; pass class numbers, or without smoothing "
                f"{self.num_classes} probabilities"
            )
        rows = labels.astype(np.float32, copy=False)
        return rows[partners(len(rows), _PAIRINGS[self.pairing])] * np.float32(1 - share) + rows * np.float32(share)


def mixup(
    num_classes: int,
    alpha: float,
    cutmix_alpha: float = 0.0,
    smoothing: float = 0.0,
    p: float = 1.0,
    switch_p: float = 0.5,
    pairing: str = "roll",
) -> Op:
    """Mix each image of a batch with another, as torchvision's `MixUp` or `CutMix` does.

    The labels become float32 probabilities, in proportion to the pixels that were mixed. All images of a batch share
    one draw. It must follow `batch` and be the last op, and cannot be combined with `pad=True` or `views`.

    Args:
        num_classes: The length of each label's row of probabilities.
        alpha: MixUp's weight is drawn from Beta(alpha, alpha). 0 turns MixUp off.
        cutmix_alpha: The same, for the area of CutMix's box. At least one of the two must be above 0.
        smoothing: Label smoothing, from 0 to 1, as in `one_hot`. It must be 0 if the labels are one-hot already.
        p: The probability that a batch is mixed, from 0 to 1. The labels become probabilities either way.
        switch_p: The probability of CutMix rather than MixUp, from 0 to 1, if both are on.
        pairing: "roll" mixes each image with the one before it, as torchvision does. "flip" mixes the batch with the
            reversed batch, as timm does.

    Example:
        >>> crops = gl.image_folder("gpuloader-demo/images").map(gl.decode(), gl.center_crop(64), gl.normalize())
        >>> crops.batch(32).map(gl.mixup(4, alpha=0.2, cutmix_alpha=1.0)).element_spec["label"].shape
        (32, 4)
    """
    alphas = checks.number("mixup's alpha", alpha), checks.number("mixup's cutmix_alpha", cutmix_alpha)
    if min(alphas) < 0 or not any(alphas):
        raise ValueError(f"mixup's alphas are {alphas}; pass none below 0, and at least one above")
    labels = one_hot(num_classes, smoothing)
    chances = checks.probability("mixup's p", p), checks.probability("mixup's switch_p", switch_p)
    return MixUp(labels.num_classes, *alphas, labels.smoothing, *chances, checks.choice("pairing", pairing, _PAIRINGS))
