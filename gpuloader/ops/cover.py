"""The resize and crop that `batch_by_aspect` adds."""

from dataclasses import dataclass, field

from gpuloader.core.rng import Keys
from gpuloader.ops.base import Op
from gpuloader.ops.crops import CenterCrop, RandomCrop
from gpuloader.ops.keep_ratio import ResizeKeepRatio
from gpuloader.plan.filters import RANDOM
from gpuloader.plan.passes import PassList, Size
from gpuloader.plan.plan import Plan


@dataclass(frozen=True, repr=False)
class Cover(Op):
    """Gives each image the plan's `shape`. It may follow `normalize`, which only the Store applies."""

    name = "batch_by_aspect"
    crop: str
    interpolation: str
    size: Size | None = field(default=None, repr=False)  # if every batch has the same

    @property
    def random(self) -> bool:  # type: ignore[override]
        return RANDOM in (self.crop, self.interpolation)

    def declare(self, passes: PassList) -> PassList:
        self.require_decoded(passes)
        return passes.resize(None, self.interpolation).crop(self.size)

    def edit(self, plan: Plan, keys: Keys) -> None:
        shape = self.size or plan.shape
        assert shape
        ResizeKeepRatio(shape, 0.0, self.interpolation).edit(plan, keys)
        (RandomCrop(shape, (0, 0, 0, 0)) if self.crop == RANDOM else CenterCrop(shape)).edit(plan, keys)
