"""The op that turns files into pixels."""

from dataclasses import dataclass

from gpuloader.core import checks
from gpuloader.ops.base import Op
from gpuloader.plan.passes import Decode, PassList


@dataclass(frozen=True, repr=False)
class DecodeOp(Op):
    name = "decode"
    exif_orientation: bool

    def declare(self, passes: PassList) -> PassList:
        if passes.decoded:
            raise ValueError("the images are already decoded; remove the second decode()")
        return passes.with_pass(0, Decode(True, self.exif_orientation))


def decode(exif_orientation: bool = True) -> Op:
    """Turn encoded images into RGB pixels, upright unless `exif_orientation` is false."""
    return DecodeOp(checks.flag("decode's exif_orientation", exif_orientation))
