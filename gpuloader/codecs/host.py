"""The decoder for everything that is not baseline JPEG: Pillow, on a host thread."""

import contextlib
import functools
import io
import os
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, JpegImagePlugin, UnidentifiedImageError

from gpuloader.errors import UnusableImageError

MAX_PIXELS = 1 << 28


class HostImage(NamedTuple):
    pixels: NDArray[np.uint8]  # RGB as stored, (height, width, 3)
    orientation: int


@functools.cache
def _formats() -> list[str]:
    """Every format but EPS, which is a program that Pillow would hand to Ghostscript."""
    Image.preinit()
    Image.init()
    return [name for name in Image.ID if name != "EPS"]


def _open(data: bytes) -> Image.Image:
    """Image.open refuses a 200-megapixel photo, by a limit that could only be changed for the whole process."""
    if data.startswith(b"\xff\xd8\xff"):
        with contextlib.suppress(SyntaxError):
            return JpegImagePlugin.JpegImageFile(io.BytesIO(data))
    return Image.open(io.BytesIO(data), formats=_formats())


def decode_on_host(file: NDArray[np.uint8], place: int, clips: bool) -> HostImage:
    if len(file) == 0:
        raise UnusableImageError(place, "the file is empty")
    try:
        with _open(file.tobytes()) as image:
            if image.height * image.width > MAX_PIXELS:
                raise ValueError(f"{image.height}x{image.width} is more than the limit of {MAX_PIXELS:,} pixels")
            image.load()
            return HostImage(_rgb(image, clips), _orientation(image))
    except UnidentifiedImageError as error:
        cause = f"not an image that can be decoded; it starts with {file[:16].tobytes()!r}"
        raise UnusableImageError(place, cause) from error
    except Exception as error:  # Pillow's decoders raise many kinds
        raise UnusableImageError(place, str(error) or type(error).__name__) from error


def stored_size(path: str) -> tuple[int, int] | None:
    """Height and width for a message, or None if the file does not tell."""
    if not os.path.isfile(path):
        return None
    try:
        with Image.open(path, formats=_formats()) as image:
            return image.height, image.width
    except Exception:
        return None


def _rgb(image: Image.Image, clips: bool) -> NDArray[np.uint8]:
    if not clips and (image.mode.startswith("I;16") or (image.mode == "I" and image.format == "PPM")):
        # Pillow would clip 16-bit gray to white. It reads 16-bit colour by the high byte, as here.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _orientation(image: Image.Image) -> int:
    try:
        value = image.getexif().get(ExifTags.Base.Orientation)
    except Exception:  # unreadable metadata is no reason to lose good pixels
        return 1
    return int(value) if value in range(1, 9) else 1  # type: ignore[arg-type]
