"""The op that drops objects of which too little is left."""

from dataclasses import dataclass

import numpy as np

from gpuloader.core import checks
from gpuloader.core.rng import Keys
from gpuloader.ops.base import Op
from gpuloader.plan.passes import PassList
from gpuloader.plan.plan import Plan
from gpuloader.plan.target_plan import TargetPlan


@dataclass(frozen=True, repr=False)
class SanitizeBoxes(Op):
    name = "sanitize_boxes"
    accept = Op.require_boxes
    min_size: float
    min_area: float = 0.0

    def declare(self, passes: PassList) -> PassList:
        self.require_decoded(passes)
        return passes

    def edit(self, plan: Plan, keys: Keys) -> None:
        assert isinstance(plan, TargetPlan)
        boxes = plan.objects.boxes
        np.clip(boxes, 0, plan.sizes[plan.objects.owners][:, [1, 0, 1, 0]], out=boxes)
        left, top, right, bottom = boxes.astype(np.float32).T  # as they are delivered
        shorter, area = np.minimum(right - left, bottom - top), (right - left) * (bottom - top)
        plan.keep((shorter >= self.min_size) & (shorter > 0) & (area >= self.min_area))


def sanitize_boxes(min_size: float = 1, min_area: float = 0) -> Op:
    """Clamp the boxes to the image, and drop each object whose box is then too small from all its fields at once.

    It equals torchvision's `ClampBoundingBoxes` and `SanitizeBoundingBoxes`. No other op drops an object: one that a
    crop cuts off stays as a box with no area. So put it after the last crop, and also between a crop and a rotation,
    which would give that box an area again.

    Args:
        min_size: The least width and height in pixels, from 0 up. A box with no area is always dropped.
        min_area: The least area in square pixels, from 0 up.

    Example:
        >>> boxes = [[0, 0, 2, 2], [3, 3, 7, 7]]
        >>> sample = gl.from_tensors({"image": np.zeros((8, 8, 3), np.uint8), "boxes": boxes, "labels": [1, 2]})
        >>> cropped = sample.targets(boxes="boxes").map(gl.center_crop(4), gl.sanitize_boxes())
        >>> [(each["boxes"].tolist(), each["labels"].tolist()) for each in gl.Loader(cropped)]
        [([[1.0, 1.0, 4.0, 4.0]], [2])]
    """
    least = checks.number("sanitize_boxes' min_size", min_size), checks.number("sanitize_boxes' min_area", min_area)
    if min(least) < 0:
        raise ValueError(f"sanitize_boxes got min_size {min_size} and min_area {min_area}; pass numbers from 0 up")
    return SanitizeBoxes(*least)
