"""What every op has in common."""

import dataclasses
from abc import ABC, abstractmethod
from dataclasses import MISSING
from typing import ClassVar

import numpy as np

from gpuloader.core.rng import Keys, salt, sample_keys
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
