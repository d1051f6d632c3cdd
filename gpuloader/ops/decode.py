from dataclasses import dataclass, replace

from gpuloader.core import checks
from gpuloader.ops.base import Op
from gpuloader.plan.outline import Outline


@dataclass(frozen=True, repr=False)
class Decode(Op):
    name = "decode"
    exif_orientation: bool

    def outline(self, before: Outline) -> Outline:
        if before.decoded:
            raise ValueError("the images are already decoded; remove the second decode()")
        return replace(before, decoded=True, decodes=True, exif_orientation=self.exif_orientation)


def decode(exif_orientation: bool = True) -> Op:
    """Turn encoded images into RGB pixels, upright unless `exif_orientation` is false."""
    return Decode(checks.flag("decode's exif_orientation", exif_orientation))
