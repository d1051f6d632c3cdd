"""The op that adds a border."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpuloader.core import checks
from gpuloader.core.rng import Keys
from gpuloader.ops.base import Op
from gpuloader.ops.fill import Borders, Fill, accept_padding, borders, outside, padding_of
from gpuloader.plan.passes import PassList
from gpuloader.plan.plan import Plan
from gpuloader.plan.warps import BLACK, Colour, Padding


@dataclass(frozen=True, repr=False)
class Pad(Op):
    name = "pad"
    padding: Borders
    fill: Colour = BLACK.fill
    padding_mode: str = BLACK.mode
    accept = accept_padding

    @property
    def _steps(self) -> list[tuple[tuple[int, int], tuple[int, int], Padding]]:
        """The corner, the growth and the padding of each crop. What is cut off must not show in a reflection."""
        steps = []
        for limit, padding in (min, BLACK), (max, padding_of(self)):
            left, top, right, bottom = widths = [limit(width, 0) for width in self.padding]
            steps += [((-top, -left), (top + bottom, left + right), padding)] * any(widths)
        return steps

    def declare(self, passes: PassList) -> PassList:
        self.require_bytes(passes)
        for _, (rows, columns), padding in self._steps:
            size = passes.store.size and (passes.store.size[0] + rows, passes.store.size[1] + columns)
            if size and min(size) < 1:
                raise ValueError(f"{self} leaves nothing of images of {passes.store.size}; cut off less")
            passes = passes.crop(size, padding)
        return passes

    def edit(self, plan: Plan, keys: Keys) -> None:
        for corner, growth, padding in self._steps:
            if min(growth) < 0:
                plan.require_at_least((1 - growth[0], 1 - growth[1]), lambda: f"so {self} leaves nothing of it")
            plan.crop(plan.for_all(corner), plan.sizes + growth, padding)


def pad(padding: int | Sequence[int], fill: Fill = 0, padding_mode: str = "constant") -> Op:
    """Add a border to each image, as torchvision's `Pad` does.

    Args:
        padding: Its width in pixels: one number for all sides, (left and right, top and bottom), or (left, top, right,
            bottom). A negative number cuts that many pixels off.
        fill: The colour of the padding: one level from 0 to 255, or (red, green, blue).
        padding_mode: "constant" pads with `fill`. "edge" repeats the last pixel. "reflect" mirrors the image about
            that pixel, and "symmetric" mirrors it with that pixel.

    Example:
        >>> row = gl.from_tensors(np.uint8([[[1, 1, 1], [2, 2, 2], [3, 3, 3]]]))
        >>> next(iter(gl.Loader(row.map(gl.pad((2, 0), padding_mode="reflect")))))[0, :, 0].tolist()
        [3, 2, 1, 2, 3, 2, 1]
    """
    return Pad(borders("pad", padding, -checks.MAX_SIDE), *outside("pad", fill, padding_mode))
