"""Files that the host decodes only once the crop is known, since that saves time or memory."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gpuloader.codecs import png
from gpuloader.codecs.conversion import Conversion, Doubt, to_rgb
from gpuloader.codecs.host import (
    MAX_PIXELS,
    decode_on_host,
    frame_marker,
    open_image,
    orientation_of,
    require_enough_bytes,
)
from gpuloader.codecs.png_metadata import SIGNATURE
from gpuloader.errors import UnusableImageError

LARGE_BYTES = 3 << 19  # a batch holds no more of an image than this, if less will do
# Those whose header tells the size and orientation for certain.
_FORMATS = "JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP", "PPM", "JPEG2000"
_WITH_DCT = 0xC0, 0xC1, 0xC2, 0xC9, 0xCA  # lossless JPEG cannot be scaled


class Deferred(NamedTuple):
    height: int  # as stored
    width: int
    orientation: int
    has_drafts: bool
    png_header: tuple[png.Chunks, Image.Image] | None = None


def defer(file: NDArray[np.uint8], conversion: Conversion, draft: bool) -> Deferred | None:
    """None if the file is to be decoded at once, which also says what is wrong with a bad one."""
    view, chunks = file.data, None
    if view[: len(SIGNATURE)] == SIGNATURE and not (chunks := png.find_chunks(view)):
        return None
    try:
        image = open_image(bytes(view[: chunks and chunks.header_bytes]))
        require_enough_bytes(image, len(file), conversion.as_pillow)
    except Exception:
        return None
    pixels, drafts = image.height * image.width, draft and image.format == "JPEG" and frame_marker(image) in _WITH_DCT
    gains = chunks or drafts or 3 * pixels > LARGE_BYTES
    if not gains or image.format not in _FORMATS or pixels > MAX_PIXELS:
        return None
    orientation = orientation_of(image, whole_file=not chunks)
    if image.format == "TIFF" and orientation > 1:  # Pillow turns it itself
        return None
    return Deferred(image.height, image.width, orientation, drafts, chunks and (chunks, image))


def decode_box(
    file: NDArray[np.uint8], place: int, deferred: Deferred, conversion: Conversion, box: png.Box, draft: int
) -> tuple[NDArray[np.uint8], list[Doubt]]:
    """The RGB pixels of a box of the stored image, after a JPEG was halved `draft` times."""
    top, bottom, left, right = box
    if deferred.png_header and (values := png.decode_box(file.data, *deferred.png_header, box)) is not None:
        opened = deferred.png_header[1]
        if opened.mode == "RGB" and not (conversion.gray or "transparency" in opened.info):
            return values, []
        if opened.mode != "P" or opened.palette:
            return to_rgb(png.as_image(values, opened), False, conversion)
    pixels, _, doubts, _ = decode_on_host(file, place, conversion, draft)
    if pixels.shape[:2] != (-(-deferred.height >> draft), -(-deferred.width >> draft)):
        raise UnusableImageError(place, "its size is not the one that its header gives")
    return pixels[top:bottom, left:right], doubts
