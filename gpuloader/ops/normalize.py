"""The op that turns bytes into floats."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.core import checks
from gpuloader.core.layouts import FLOAT_TYPES, type_name
from gpuloader.core.rng import Keys
from gpuloader.ops.base import Op
from gpuloader.plan.passes import Normalization, PassList
from gpuloader.plan.plan import Plan

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


@dataclass(frozen=True, repr=False)
class Normalize(Op):
    name = "normalize"
    mean: tuple[float, ...]
    std: tuple[float, ...]
    dtype: str
    # The bytes of `levels`, if other arithmetic than ToTensor's and Normalize's is to be reproduced.
    given_levels: bytes = field(default=b"", repr=False)

    @property
    def levels(self) -> NDArray[np.float32]:
        """For each channel and byte, its value before the cast."""
        if self.given_levels:
            return np.frombuffer(self.given_levels, np.float32).reshape(3, 256)
        mean, std = (np.array(values, np.float32)[:, None] for values in (self.mean, self.std))
        return ((np.arange(256, dtype=np.float32) / np.float32(255) - mean) / std).astype(np.float32)

    def declare(self, passes: PassList) -> PassList:
        self.require_decoded(passes)
        if passes.store.normalization:
            raise ValueError("the images are already normalized; remove the second normalize()")
        return passes.with_store(normalization=Normalization(self.levels.tobytes(), self.dtype))

    def edit(self, plan: Plan, keys: Keys) -> None:
        plan.normalized = True


def normalize(
    mean: float | Sequence[float] = IMAGENET_MEAN,
    std: float | Sequence[float] = IMAGENET_STD,
    dtype: Any = "float32",
) -> Op:
    """Turn each uint8 value into (value / 255 - mean) / std, as torchvision's `ToTensor` and `Normalize` do.

    It leaves the order of the axes to the `layout` of `batch`. Without this op, images stay uint8. No crop, resize,
    colour op or policy may follow it; the flips, `random_erasing` and `mixup` may, in that order.

    Args:
        mean: One number, or (red, green, blue), on a scale where white is 1. A mean above 1 is refused.
        std: The same, for the standard deviation. It must not be 0, and one above 10 gets a warning.
        dtype: "float32", "float16" or "bfloat16", or such a dtype of NumPy, PyTorch, TensorFlow or JAX. The last two
            are cast from the float32 result.

    Example:
        >>> pixel = gl.from_tensors(np.uint8([[[0, 255, 255]]]))
        >>> next(iter(gl.Loader(pixel.map(gl.normalize(mean=0.5, std=0.5))))).tolist()
        [[[-1.0, 1.0, 1.0]]]
    """
    means, stds = checks.per_channel("normalize's mean", mean), checks.per_channel("normalize's std", std)
    if 0 in stds:
        raise ValueError(f"normalize's std is {std!r}; pass numbers other than 0")
    if max(means) > 1:
        raise ValueError(f"normalize's mean is {mean!r}, but pixels run from 0 to 1; divide mean and std by 255")
    if max(stds) > 10:  # far above any spread of values from 0 to 1
        logging.getLogger("gpuloader").warning(
            f"gpuloader: normalize's std is {std!r}, but pixels run from 0 to 1, so the results will be tiny; "
            "if it is on a scale where white is 255, divide it by 255"
        )
    return Normalize(means, stds, checks.choice("normalize's dtype", type_name(dtype), FLOAT_TYPES))
