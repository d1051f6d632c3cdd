"""What every op has in common."""

import dataclasses
from abc import ABC, abstractmethod
from typing import Any, ClassVar

from gpuloader.core import checks
from gpuloader.core.rng import Keys
from gpuloader.plan.passes import FILTERS, PassList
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

    def require_decoded(self, passes: PassList) -> None:
        if passes.decoded is False:
            raise ValueError(f"{self} needs pixels, but the images are encoded; put gl.decode() before it")

    def require_bytes(self, passes: PassList) -> None:
        self.require_decoded(passes)
        if passes.store.normalization:
            raise ValueError(f"{self} works on uint8 pixels, but follows normalize(); put it before normalize()")

    def __repr__(self) -> str:
        values = ((field.name, getattr(self, field.name)) for field in dataclasses.fields(self))
        return f"{self.name}({', '.join(f'{name}={value!r}' for name, value in values)})"


def filter_name(op: str, interpolation: Any) -> str:
    """Also takes torchvision's InterpolationMode, whose values are these names."""
    return checks.choice(f"{op}'s interpolation", getattr(interpolation, "value", interpolation), FILTERS)
