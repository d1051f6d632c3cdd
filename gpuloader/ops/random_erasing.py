"""Random erasing: an effect on bytes, and after normalize() a part of the Store."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpuloader.core import checks
from gpuloader.core.jit import jit
from gpuloader.core.rng import Keys, below, sample_keys, uniform, uniforms
from gpuloader.ops.base import Op, child_keys
from gpuloader.ops.fill import colour
from gpuloader.plan.effects import ERASURE, Kind, effects, normal_values
from gpuloader.plan.passes import PassList
from gpuloader.plan.plan import Plan
from gpuloader.plan.windows import Pairs

_ATTEMPTS, _MOST_BOXES = 10, 16


@dataclass(frozen=True, repr=False)
class RandomErasing(Op):
    name = "random_erasing"
    random = True
    p: float
    scale: tuple[float, float]
    ratio: tuple[float, float]
    value: tuple[float, ...] | str
    count: tuple[int, int] = (1, 1)

    def declare(self, passes: PassList) -> PassList:
        self.require_decoded(passes)
        if passes.store.normalization:
            return passes.with_store(erasures=passes.store.erasures + self.count[1])
        if isinstance(self.value, str):
            raise ValueError(f"{self} draws normal values, which uint8 cannot hold; put it after normalize()")
        colour("before normalize(), random_erasing's value", self.value)
        return functools.reduce(PassList.effect, [frozenset([Kind.ERASE])] * self.count[1], passes)

    def edit(self, plan: Plan, keys: Keys) -> None:
        counts = _draw_counts(keys, self.p, self.count)
        for number in range(self.count[1]):
            own = child_keys(keys, "box", number) if number else keys
            self._erase(plan, own, _draw_boxes(own, plan.sizes, counts, number, self.scale, self.ratio))

    def _erase(self, plan: Plan, keys: Keys, boxes: NDArray[np.int64]) -> None:
        if not plan.normalized:
            records = effects(np.full(len(keys), Kind.ERASE), *boxes)
            records["fill"][:, :3] = self.value
            plan.effect(records)
            return
        records = np.zeros(len(keys), ERASURE)
        records["top"], records["left"], records["bottom"], records["right"] = boxes
        if self.value == "random":
            records["noisy"], records["key"] = 1, sample_keys(np.uint64(0), keys.view(np.int64))
        elif self.value == "random_color":
            shares = uniforms(child_keys(keys, "color"), 3).T
            records["value"] = normal_values()[(shares * len(normal_values())).astype(np.int64)]
        else:
            records["value"] = self.value
        plan.erase(records)


@jit
def _draw_counts(keys: Keys, p: float, count: tuple[int, int]) -> NDArray[np.int64]:
    counts = np.zeros(len(keys), np.int64)
    for place in range(len(keys)):
        if uniform(keys[place], 0) < p:
            counts[place] = count[0] + below(keys[place], 3 + 2 * _ATTEMPTS, count[1] - count[0] + 1)
    return counts


@jit
def _draw_boxes(
    keys: Keys,
    sizes: Pairs,
    counts: NDArray[np.int64],
    number: int,
    scale: tuple[float, float],
    ratio: tuple[float, float],
) -> NDArray[np.int64]:
    """Tops, lefts, bottoms and rights. A box is empty if the image is spared, or if no attempt fits."""
    boxes, flattest, tallest = np.zeros((4, len(keys)), np.int64), math.log(ratio[0]), math.log(ratio[1])
    for place in range(len(keys)):
        key, size = keys[place], sizes[place]
        for attempt in range(_ATTEMPTS if number < counts[place] else 0):
            area = (
                size[0] * size[1] * (scale[0] + (scale[1] - scale[0]) * uniform(key, 3 + 2 * attempt)) / counts[place]
            )
            aspect = math.exp(flattest + (tallest - flattest) * uniform(key, 4 + 2 * attempt))
            height, width = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
            if height < size[0] and width < size[1]:
                top, left = below(key, 1, size[0] - height + 1), below(key, 2, size[1] - width + 1)
                boxes[0, place], boxes[1, place], boxes[2, place], boxes[3, place] = (
                    top,
                    left,
                    top + height,
                    left + width,
                )
                break
    return boxes


def random_erasing(
    p: float = 0.5,
    scale: Sequence[float] = (0.02, 0.33),
    ratio: Sequence[float] = (0.3, 3.3),
    value: float | Sequence[float] | str = 0,
    count: int | Sequence[int] = 1,
) -> Op:
    """Fill a random box of an image, as torchvision's `RandomErasing` does. It may come before or after `normalize`.

    If ten draws give no box that fits, the image is left unchanged.

    Args:
        p: The probability that an image gets a box, from 0 to 1.
        scale: (low, high) of the box's area, as a share of the image's, from 0 to 1.
        ratio: (low, high) of the box's height divided by its width, both above 0.
        value: One number, or (red, green, blue): levels from 0 to 255 before `normalize`, and normalized values after
            it. After `normalize` it may also be "random", which draws each value from 4,096 quantiles of N(0, 1),
            or "random_color", which draws one such value for each channel of a box.
        count: How many boxes an image gets, from 1 to 16, or (low, high) of that number. Their areas are divided by it,
            as in timm.

    Example:
        >>> crops = gl.image_folder("gpuloader-demo/images").map(gl.decode(), gl.random_resized_crop(64))
        >>> pipeline = crops.map(gl.normalize(), gl.random_erasing(p=0.25, value="random"))
    """
    ratios, scales = checks.interval("random_erasing's ratio", ratio), checks.interval("random_erasing's scale", scale)
    if ratios[0] == 0 or scales[1] > 1:
        raise ValueError(f"random_erasing got scale {scale!r} and ratio {ratio!r}; pass scales to 1 and ratios above 0")
    name = "random_erasing's value"
    fill = (
        checks.choice(name, value, ["random", "random_color"])
        if isinstance(value, str)
        else checks.per_channel(name, value)
    )
    counts = [checks.integer("random_erasing's count", each, 1, _MOST_BOXES) for each in checks.items(count)]
    if len(counts) not in (1, 2) or counts[0] > counts[-1]:
        raise ValueError(f"random_erasing's count is {count!r}; pass one number, or (low, high)")
    return RandomErasing(checks.probability("random_erasing's p", p), scales, ratios, fill, (counts[0], counts[-1]))
