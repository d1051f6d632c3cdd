"""The op that turns files into pixels."""

from dataclasses import dataclass

from gpuloader.core import checks
from gpuloader.core.layouts import MODES, PIXEL_MODES
from gpuloader.ops.base import Op
from gpuloader.ops.fill import Fill, colour
from gpuloader.plan.passes import Decode, PassList
from gpuloader.plan.warps import Colour


@dataclass(frozen=True, repr=False)
class DecodeOp(Op):
    name = "decode"
    exif_orientation: bool
    background: Colour | None = None
    mode: str = "RGB"
    draft: bool = False
    as_pillow: bool = False  # only from_dataloader, which has to match a script's Pillow

    def declare(self, passes: PassList) -> PassList:
        if passes.decoded:
            advice = "remove the second decode(), or if it is from_torchvision's, pass decode=False to that"
            raise ValueError(f"the images are already decoded; {advice}")
        decoding = Decode(True, self.exif_orientation, self.as_pillow, self.background, self.mode, self.draft)
        return passes.with_pass(0, decoding).with_store(mode=self.mode)


def decode(exif_orientation: bool = True, background: Fill = None, mode: str = "RGB", draft: bool = False) -> Op:
    """Turn the bytes of an encoded file into pixels of shape (height, width, channels), by default uint8 RGB.

    It equals Pillow's `exif_transpose(image).convert("RGB")` byte for byte, apart from 16-bit grayscale, which is
    scaled to 8 bits where Pillow clips it. The format is detected from the content. A file that cannot be decoded
    raises `SampleError` when its batch is due. If the result misleads, as for a float TIFF that comes out black, one
    warning is logged for each kind of file.

    Args:
        exif_orientation: Whether to turn each image upright, as its EXIF orientation says.
        background: The colour that shows through transparent pixels, as with Pillow's `alpha_composite`: one level from
            0 to 255, or three for red, green and blue. None drops alpha, which shows the colours stored under them.
        mode: One of Pillow's modes. "L" is one channel of uint8, "RGBA" four, "I;16" one of uint16 and "F" one of
            float32. The last three keep a file's values, and take geometry and `normalize` but no colour op. With any
            but "RGB", the images may also be arrays of that type.
        draft: Whether to decode a JPEG at 1/2, 1/4 or 1/8 of its size, as Pillow's `draft` does, where the resize that
            follows still shrinks it. That is faster on large photos. It changes the pixels a little, but no size and no
            random draw. It needs the mode "RGB" or "L".

    Example:
        >>> pipeline = gl.image_folder("gpuloader-demo/images").map(gl.decode())
        >>> pipeline.element_spec["image"].shape
        (None, None, 3)
    """
    behind = None if background is None else colour("decode's background", background)
    if (mode := checks.choice("decode's mode", mode, MODES)) in PIXEL_MODES and behind:
        raise ValueError(f'decode\'s background needs the mode "RGB" or "L", not {mode!r}; drop one of the two')
    if checks.flag("decode's draft", draft) and mode in PIXEL_MODES:
        raise ValueError(f'decode\'s draft needs the mode "RGB" or "L", not {mode!r}; drop one of the two')
    return DecodeOp(checks.flag("decode's exif_orientation", exif_orientation), behind, mode, bool(draft))
