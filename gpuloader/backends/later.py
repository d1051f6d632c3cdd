"""The arrays that the kernels after the geometry take, for one view of a batch."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuloader.plan.effects import EFFECT, ERASURE, normal_values
from gpuloader.plan.outline import Outline
from gpuloader.plan.plan import Plan


class Later(NamedTuple):
    effects: NDArray[Any]  # (steps, batch)
    levels: NDArray[np.float32]
    erasures: NDArray[Any]  # (erasures, batch)
    normals: NDArray[np.float32]
    mix: NDArray[Any]


def later_work(plan: Plan, outline: Outline, batch: int) -> Later:
    effects, erasures = np.empty((len(plan.effects), batch), EFFECT), np.empty((len(plan.erasures), batch), ERASURE)
    for records, steps in (effects, plan.effects), (erasures, plan.erasures):
        for index, step in enumerate(steps):
            records[index] = step
    return Later(effects, outline.levels, erasures, normal_values()[: None if plan.erasures else 0], plan.mix)
