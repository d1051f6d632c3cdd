"""The op that turns files into pixels."""

from dataclasses import dataclass

from gpuloader.core import checks
from gpuloader.ops.base import Op
from gpuloader.ops.fill import Fill, colour
from gpuloader.plan.passes import Decode, PassList
from gpuloader.plan.warps import Colour


@dataclass(frozen=True, repr=False)
class DecodeOp(Op):
    name = "decode"
    exif_orientation: bool
    background: Colour | None = None
    as_pillow: bool = False  # only from_dataloader, which has to match a script's Pillow

    def declare(self, passes: PassList) -> PassList:
        if passes.decoded:
            raise ValueError("the images are already decoded; remove the second decode()")
        return passes.with_pass(0, Decode(True, self.exif_orientation, self.as_pillow, self.background))


def decode(exif_orientation: bool = True, background: Fill = None) -> Op:
    """Turn the bytes of an encoded file into uint8 RGB pixels of shape (height, width, 3).

    It equals Pillow's `exif_transpose(image).convert("RGB")` byte for byte, apart from 16-bit grayscale, which is
    scaled to 8 bits where Pillow clips it. The format is detected from the content. A file that cannot be decoded
    raises `SampleError` when its batch is due. If the result misleads, as for a float TIFF that comes out black, one
    warning is logged for each kind of file.

    Args:
        exif_orientation: Whether to turn each image upright, as its EXIF orientation says.
        background: The colour that shows through transparent pixels, as with Pillow's `alpha_composite`: one level from
            0 to 255, or three for red, green and blue. None drops alpha, which shows the colours stored under them.

    Example:
        >>> pipeline = gl.image_folder("gpuloader-demo/images").map(gl.decode())
        >>> pipeline.element_spec["image"].shape
        (None, None, 3)
    """
    behind = None if background is None else colour("decode's background", background)
    return DecodeOp(checks.flag("decode's exif_orientation", exif_orientation), behind)
