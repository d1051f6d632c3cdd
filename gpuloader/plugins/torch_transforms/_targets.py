"""Where a v2 step treats targets otherwise than its op does. Only the pipeline knows whether it has such targets."""

import copy
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import torch

from gpuloader.core.targets import BOXES, KEYPOINTS, MASK, MASK_FILL, MASKS, Targets
from gpuloader.ops.base import Op
from gpuloader.ops.crops import CenterCrop, RandomCrop
from gpuloader.ops.pad import Pad

_WARPS = "RandomRotation", "RandomAffine", "RandomPerspective", "RandomZoomOut"
_TYPES = {MASK: "Mask", MASKS: "Mask", BOXES: "BoundingBoxes", KEYPOINTS: "KeyPoints"}


def _warn(text: str) -> None:
    logging.getLogger("gpuloader").warning("gpuloader: %s", text)


@dataclass(frozen=True)
class MaskFill:
    step: str
    fill: float
    asked: bool  # as opposed to torchvision's default, which gives way to a mask_fill that the user has chosen

    def check(self, targets: Targets) -> None:
        said = f"the step {self.step} fills new area of a mask with {self.fill:g}"
        for name in targets.of(MASKS) if self.fill else ():
            raise ValueError(f"{said}, but the objects' masks in {name!r} always get 0; {_other_fill(0)}")
        for name in targets.of(MASK):
            if (ours := targets.mask_fills.get(name, MASK_FILL)) == self.fill:
                continue
            text = f"{said}, but {name!r} gets {ours:g}; put .targets(mask_fill={self.fill:g}) before the ops"
            if self.asked:
                raise ValueError(f"{text}, or {_other_fill(ours)}")
            if name not in targets.mask_fills:
                _warn(f"{text} for the same, or mask_fill={ours:g} to keep that")


def _other_fill(fill: float) -> str:
    return f'give the step fill={{tv_tensors.Mask: {fill:g}, "others": ...}}'


@dataclass(frozen=True)
class Cast:
    kind: str
    dtype: torch.dtype

    def check(self, targets: Targets) -> None:
        for name in targets.of(self.kind):
            _warn(
                f"the step ToDtype makes {name!r} {self.dtype}, but no op changes a target's type; write "
                f".to({self.dtype}) on that field of each batch, and take it out of the step's dict"
            )


@dataclass(frozen=True)
class WholeObjects:
    def check(self, targets: Targets) -> None:
        if others := targets.of(BOXES, MASKS):
            _warn(
                f"the step SanitizeKeyPoints keeps all rows of {others[0]!r}, but its op drops an object from all its "
                "fields; remove the step to keep them, since a keypoint outside the image is marked as not visible"
            )


Condition = MaskFill | Cast | WholeObjects


def mask_fill(step: Any, ops: Sequence[Op]) -> list[Condition]:
    """For a v2 step and its ops."""
    from torchvision import tv_tensors

    if type(step).__name__ not in _WARPS and not any(map(_pads, ops)):
        return []
    fill = getattr(step, "fill", None)
    if by_type := isinstance(fill, dict):
        fill = fill.get(tv_tensors.Mask, fill.get("others"))
    if not isinstance(fill, Real | None):
        if np.size(fill) > 1:  # torchvision cannot fill a mask with a colour, so there is nothing to differ from
            return []
        (fill,) = fill
    return [MaskFill(type(step).__name__, float(fill or 0), fill is not None and (by_type or bool(fill)))]


def _pads(op: Op) -> bool:
    if not isinstance(op, Pad | RandomCrop | CenterCrop) or op.padding_mode != "constant":
        return False
    return isinstance(op, CenterCrop) or max(op.padding) > 0 or (isinstance(op, RandomCrop) and op.pad_if_needed)


def casts(step: Any) -> list[Condition]:
    """For a `ToDtype`. Boxes and keypoints are float32 already."""
    from torchvision import tv_tensors

    if not isinstance(step.dtype, dict):
        return []
    wanted = {
        kind: step.dtype.get(getattr(tv_tensors, name, None), step.dtype.get("others")) for kind, name in _TYPES.items()
    }
    return [
        Cast(kind, dtype)
        for kind, dtype in wanted.items()
        if dtype is not None and (kind in (MASK, MASKS) or dtype != torch.float32)
    ]


@dataclass(frozen=True)
class _Accept:
    op: Op
    conditions: tuple[Condition, ...]

    def __call__(self, targets: Targets) -> None:
        self.op.accept(targets)
        for condition in self.conditions:
            condition.check(targets)


def checking(ops: Sequence[Op], conditions: tuple[Condition, ...]) -> list[Op]:
    """The first op also checks these in `map`. An op of their own would show in pipelines that have no targets."""
    if ops and conditions:
        object.__setattr__(first := copy.copy(ops[0]), "accept", _Accept(ops[0], conditions))
        return [first, *ops[1:]]
    for condition in conditions:  # no op will see the targets, so any may come
        condition.check(Targets({kind: kind for kind in _TYPES}))
    return list(ops)
