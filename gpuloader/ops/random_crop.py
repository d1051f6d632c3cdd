from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpuloader.core import checks
from gpuloader.core.jit import jit
from gpuloader.core.rng import Keys, below
from gpuloader.ops.base import Op
from gpuloader.plan.outline import Outline
from gpuloader.plan.plan import Pairs, Plan


@dataclass(frozen=True, repr=False)
class RandomCrop(Op):
    name = "random_crop"
    reshapes = True
    random = True
    size: tuple[int, int]
    padding: tuple[int, int, int, int]

    @property
    def _smallest_image(self) -> tuple[int, int]:
        left, top, right, bottom = self.padding
        return self.size[0] - top - bottom, self.size[1] - left - right

    def outline(self, before: Outline) -> Outline:
        self.require_bytes(before)
        if before.size and any(side < least for side, least in zip(before.size, self._smallest_image, strict=True)):
            raise ValueError(f"{self} does not fit images of {before.size}; crop less or add padding")
        return replace(before, size=self.size)

    def edit(self, plan: Plan, keys: Keys) -> None:
        left, top, _, _ = self.padding
        corners = plan.for_all((-top, -left)).copy()
        too_small = _add_offsets(corners, plan.sizes, self._smallest_image, keys)
        if too_small >= 0:
            raise plan.refuse(too_small, f"too small for {self}; put resize({max(self.size)}) before it")
        plan.crop(corners, plan.for_all(self.size))


@jit
def _add_offsets(corners: Pairs, sizes: Pairs, smallest: tuple[int, int], keys: Keys) -> int:
    """Returns the place of the first image that is too small, or -1."""
    for place in range(len(sizes)):
        for axis in range(2):
            spare = sizes[place, axis] - smallest[axis]
            if spare < 0:
                return place
            corners[place, axis] += below(keys[place], axis, spare + 1)
    return -1


def random_crop(size: int | Sequence[int], padding: int | Sequence[int] | None = 0) -> Op:
    """Crop at a random place, after adding black `padding`.

    `padding` is one width, (left and right, top and bottom), or (left, top, right, bottom).
    """
    given = checks.items(0 if padding is None else padding)
    if len(given) not in (1, 2, 4):
        raise ValueError(f"random_crop's padding is {padding!r}; pass 1, 2 or 4 integers")
    left, top, right, bottom = (
        checks.integer("random_crop's padding", width, 0, checks.MAX_SIDE) for width in (given * 4)[:4]
    )
    return RandomCrop(checks.size("random_crop's size", size), (left, top, right, bottom))
