"""What every op has in common."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import MISSING
from typing import ClassVar

import numpy as np

from gpuloader.core.rng import Keys, salt, sample_keys
from gpuloader.core.targets import BOXES, Targets
from gpuloader.plan.passes import PassList
from gpuloader.plan.plan import Plan


@dataclasses.dataclass(frozen=True, repr=False)
class Op(ABC):
    name: ClassVar[str]
    random: ClassVar[bool] = False  # only then does `edit` get keys

    @abstractmethod
    def declare(self, passes: PassList) -> PassList:
        """The passes with this op's added. It is called once, and raises if the op cannot stand here."""

    def edit(self, plan: Plan, keys: Keys) -> None:  # noqa: B027 (some ops only declare)
        """Add this op's part for one batch, by the calls that match those in `declare`.

        A random op draws from its key for each image.
        """

    @property
    def traced(self) -> tuple[tuple[str, int], ...]:
        """For each array that `edit` adds to the plan's `drawn`: its name, and its values for each image."""
        return ()

    def accept(self, targets: Targets) -> None:  # noqa: B027 (most ops take any)
        """Raises if the op has no meaning for the fields that follow the image, or lacks one."""

    def require_boxes(self, targets: Targets) -> None:
        if not targets.of(BOXES):
            raise ValueError(
                f'{self} needs boxes; say which field has them before the ops, as in .targets(boxes="boxes")'
            )

    def refuse_targets(self, targets: Targets, kinds: Sequence[str], reason: str) -> None:
        if names := targets.of(*kinds):
            raise ValueError(
                f"{self} {reason}, which has no meaning for the {targets.kinds[names[0]]} in {names[0]!r}; change the "
                f"op, or leave that field behind with .targets({names[0]}=None)"
            )

    def require_decoded(self, passes: PassList) -> None:
        if passes.decoded is False:
            raise ValueError(f"{self} needs pixels, but the images are encoded; put gl.decode() before it")

    def require_bytes(self, passes: PassList) -> None:
        self.require_decoded(passes)
        if passes.store.normalization:
            raise ValueError(f"{self} works on uint8 pixels, but follows normalize(); put it before normalize()")

    def __repr__(self) -> str:
        values = ((field, getattr(self, field.name)) for field in dataclasses.fields(self) if field.repr)
        shown = (
            f"{field.name}={value!r}" for field, value in values if field.default is MISSING or value != field.default
        )
        return f"{self.name}({', '.join(shown)})"


def child_keys(keys: Keys, name: str, ordinal: int = 0) -> Keys:
    """Keys for a part of an op, whose draws are independent of the op's own."""
    return sample_keys(np.uint64(salt(name, ordinal)), keys.view(np.int64))
