"""What `from_torchvision` makes of the transforms that only keep boxes and keypoints within the image."""

from dataclasses import dataclass

import numpy as np

from gpuloader.core.rng import Keys
from gpuloader.core.targets import KEYPOINTS, Targets
from gpuloader.ops.base import Op
from gpuloader.plan.passes import PassList
from gpuloader.plan.plan import Plan
from gpuloader.plan.points import Floats
from gpuloader.plan.target_plan import TargetPlan
from gpuloader.plan.windows import Pairs


def _fields(plan: Plan, axes: int) -> list[tuple[Floats, Pairs]]:
    """Those of boxes, which have 2 axes, or of keypoints; with the width and height of each object's image."""
    if not isinstance(plan, TargetPlan):
        return []
    sides = plan.sizes[plan.objects.owners][:, ::-1]
    return [(values, sides) for values in plan.objects.points.values() if values.ndim == axes]


def _clamp(plan: Plan, values: Floats, limits: Pairs) -> None:
    assert isinstance(plan, TargetPlan)
    chosen = slice(None) if plan.active is None else plan.active[plan.objects.owners]
    values[chosen] = values.clip(0, limits)[chosen]


@dataclass(frozen=True, repr=False)
class ObjectsOp(Op):
    def declare(self, passes: PassList) -> PassList:
        self.require_decoded(passes)
        return passes


@dataclass(frozen=True, repr=False)
class ClampBoxes(ObjectsOp):
    name = "clamp_boxes"

    def edit(self, plan: Plan, keys: Keys) -> None:
        for boxes, sides in _fields(plan, 2):
            _clamp(plan, boxes, np.tile(sides, 2))


@dataclass(frozen=True, repr=False)
class ClampKeypoints(ObjectsOp):
    """A point that an op has moved out of the image stays invisible."""

    name = "clamp_keypoints"

    def edit(self, plan: Plan, keys: Keys) -> None:
        for points, sides in _fields(plan, 3):
            _clamp(plan, points[..., :2], sides[:, None] - 1)


@dataclass(frozen=True, repr=False)
class SanitizeKeypoints(ObjectsOp):
    """Drops each object that has a keypoint outside the image. Of several such fields, the first decides."""

    name = "sanitize_keypoints"

    def accept(self, targets: Targets) -> None:
        if not targets.of(KEYPOINTS):
            raise ValueError(
                f"{self} needs keypoints; say which field has them before the ops, as in "
                '.targets(keypoints="keypoints")'
            )

    def edit(self, plan: Plan, keys: Keys) -> None:
        for points, sides in _fields(plan, 3)[:1]:
            assert isinstance(plan, TargetPlan)
            places = points[..., :2].astype(np.float32)  # as they are delivered
            plan.keep(np.asarray(((places >= 0) & (places < sides[:, None])).all(axis=(1, 2))))
