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
    white: float | None = None

    @property
    def levels(self) -> NDArray[np.float32]:
        """For each channel and byte, its value before the cast."""
        if self.given_levels:
            return np.frombuffer(self.given_levels, np.float32).reshape(3, 256)
        mean, std = (np.array(values[:3], np.float32)[:, None] for values in (self.mean, self.std))
        return ((np.arange(256, dtype=np.float32) / np.float32(self.white or 255) - mean) / std).astype(np.float32)

    def declare(self, passes: PassList) -> PassList:
        self.require_decoded(passes)
        if passes.store.normalization:
            raise ValueError("the images are already normalized; remove the second normalize()")
        channels = passes.store.channels
        if any(len(values) != channels and len(set(values)) > 1 for values in (self.mean, self.std)):
            raise ValueError(
                f"{self} does not fit the {channels} channel{'s' * (channels > 1)} of the mode {passes.store.mode!r}; "
                "pass one mean and one std, or one for each channel"
            )
        mean, std = ((values * 2)[:channels] for values in (self.mean, self.std))
        return passes.with_store(normalization=Normalization(self.levels.tobytes(), self.dtype, mean, std, self.white))

    def edit(self, plan: Plan, keys: Keys) -> None:
        plan.normalized = True


def normalize(
    mean: float | Sequence[float] = IMAGENET_MEAN,
    std: float | Sequence[float] = IMAGENET_STD,
    dtype: Any = "float32",
    *,
    white: float | None = None,
) -> Op:
    """Turn each value into (value / white - mean) / std, as torchvision's `ToTensor` and `Normalize` do.

    It leaves the order of the axes to the `layout` of `batch`. Without this op, images keep their type. No crop,
    resize, colour op or policy may follow it; the flips, `random_erasing` and `mixup` may, in that order.

    Args:
        mean: One number, or one for each channel. A mean above 1 is refused unless `white` is given.
        std: The same, for the standard deviation. It must not be 0, and one above 10 then gets a warning.
        dtype: "float32", "float16" or "bfloat16", or such a dtype of NumPy, PyTorch, TensorFlow or JAX. The last two
            are cast from the float32 result.
        white: The value that counts as 1, such as 4095 for 12-bit data. None is 255 for uint8, 65535 for the mode
            "I;16" and 1 for "F".

    Example:
        >>> pixel = gl.from_tensors(np.uint8([[[0, 255, 255]]]))
        >>> next(iter(gl.Loader(pixel.map(gl.normalize(mean=0.5, std=0.5))))).tolist()
        [[[-1.0, 1.0, 1.0]]]
    """
    means, stds = _per_channel("normalize's mean", mean), _per_channel("normalize's std", std)
    if white is not None and (white := checks.number("normalize's white", white)) <= 0:
        raise ValueError(f"normalize's white is {white}; pass a number above 0")
    if 0 in stds:
        raise ValueError(f"normalize's std is {std!r}; pass numbers other than 0")
    if max(means) > 1 and not white:
        raise ValueError(
            f"normalize's mean is {mean!r}, but pixels run from 0 to 1; divide mean and std by 255, or pass "
            "white=1 to take them in the pixels' own units"
        )
    if max(stds) > 10 and not white:  # far above any spread of values from 0 to 1
        logging.getLogger("gpuloader").warning(
            f"gpuloader: normalize's std is {std!r}, but pixels run from 0 to 1, so the results will be tiny; "
            "if it is on a scale where white is 255, divide it by 255"
        )
    return Normalize(means, stds, checks.choice("normalize's dtype", type_name(dtype), FLOAT_TYPES), white=white)


def _per_channel(name: str, value: Any) -> tuple[float, ...]:
    given = checks.items(value)
    return tuple(checks.number(name, each) for each in given) if len(given) == 4 else checks.per_channel(name, value)
