"""The decoder for everything that is not baseline JPEG: Pillow, on a host thread."""

import functools
import io
import os
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from gpuloader.errors import UnusableImageError


class HostImage(NamedTuple):
    pixels: NDArray[np.uint8]  # RGB as stored, (height, width, 3)
    orientation: int


@functools.cache
def _formats() -> list[str]:
    """Every format but EPS, which is a program that Pillow would hand to Ghostscript."""
    Image.preinit()
    Image.init()
    return [name for name in Image.ID if name != "EPS"]


def decode_on_host(file: NDArray[np.uint8], place: int) -> HostImage:
    if len(file) == 0:
        raise UnusableImageError(place, "the file is empty")
    try:
        with Image.open(io.BytesIO(file.tobytes()), formats=_formats()) as image:
            image.load()
            return HostImage(_rgb(image), _orientation(image))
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


def _rgb(image: Image.Image) -> NDArray[np.uint8]:
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format == "PPM"):
        # Pillow would clip 16-bit gray to white. It reads 16-bit colour by the high byte, as here.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _orientation(image: Image.Image) -> int:
    try:
        value = image.getexif().get(ExifTags.Base.Orientation)
    except Exception:  # unreadable metadata is no reason to lose good pixels
        return 1
    return int(value) if value in range(1, 9) else 1  # type: ignore[arg-type]
