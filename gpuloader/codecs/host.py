"""The decoder for everything that ours do not take: Pillow, on a host thread."""

import contextlib
import errno
import io
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, JpegImagePlugin, UnidentifiedImageError

from gpuloader.codecs import png_metadata
from gpuloader.codecs.conversion import Conversion, Doubt, has_16_bit_channels, to_rgb
from gpuloader.errors import UnusableImageError

MAX_PIXELS = 1 << 28
_MOST_MADE_UP = 1 << 26  # pixels of a JPEG that is too short for its size, where that is accepted
_FIRST_TRANSPOSED = 5

Facts = TypeVar("Facts")

_PLUGIN = "register a Pillow plugin that reads it"
_ADVICE = {
    (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"): (
        "if it is a TIFF with 32-bit colours, 64-bit values or more than four channels, save it with 8 bits a channel"
    ),
    (b"\xff\xd8\xff",): "it is a JPEG whose header is damaged, or of a kind that Pillow lacks, such as 12-bit",
    (b"\xff\x0a", b"\0\0\0\x0cJXL "): f"it is JPEG XL, so {_PLUGIN}",
}


class HostImage(NamedTuple):
    pixels: NDArray[Any]  # as stored, (height, width, channels)
    orientation: int
    doubts: list[Doubt]
    turned: int = 1  # the orientation that the pixels have taken already, as Pillow turns every TIFF


def accepts_damage() -> bool:
    """Pillow's switch, which may be set at any time."""
    return bool(ImageFile.LOAD_TRUNCATED_IMAGES)


def _formats() -> list[str]:
    """Every format registered by now but EPS, which is a program that Pillow would hand to Ghostscript."""
    Image.preinit()
    Image.init()
    return [name for name in Image.ID if name != "EPS"]


def open_image(data: bytes) -> Image.Image:
    """Image.open refuses a 200-megapixel photo, by a limit that could only be changed for the whole process."""
    if data.startswith(b"\xff\xd8\xff"):
        with contextlib.suppress(SyntaxError):
            return JpegImagePlugin.JpegImageFile(io.BytesIO(data))
    return Image.open(io.BytesIO(data), formats=_formats())


def format_of(data: bytes) -> str:
    """Pillow's name for the format of a file that `decode_on_host` takes."""
    if data.startswith(png_metadata.SIGNATURE):
        return "PNG"
    with open_image(data) as image:
        return str(image.format)


def decode_on_host(file: NDArray[np.uint8], place: int, conversion: Conversion, draft: int = 0) -> HostImage:
    """A JPEG is halved `draft` times."""

    def inspect(image: Image.Image) -> bool:
        if draft:
            image.draft(None, (image.width >> draft, image.height >> draft))
        return has_16_bit_channels(image)

    def convert(image: Image.Image, deep: bool) -> tuple[NDArray[Any], list[Doubt]]:
        return to_rgb(image, deep, conversion)

    return decode_with(file.tobytes(), place, inspect, convert, conversion.as_pillow)


def decode_with(
    data: bytes,
    place: int,
    inspect: Callable[[Image.Image], Facts],
    convert: Callable[[Image.Image, Facts], tuple[NDArray[Any], list[Doubt]]],
    as_pillow: bool = False,
) -> HostImage:
    """`inspect` finds what Pillow tells only before an image is loaded, and `convert` then makes the pixels."""

    def decode(data: bytes, info: dict[str, str | bytes]) -> HostImage:
        with open_image(data) as image:
            if image.height * image.width > MAX_PIXELS:
                raise ValueError(f"{image.height}x{image.width} is more than the limit of {MAX_PIXELS:,} pixels")
            require_enough_bytes(image, len(data), as_pillow)
            facts, turned = inspect(image), orientation_of(image) if image.format == "TIFF" else 1
            image.load()
            for key, value in info.items():
                image.info.setdefault(key, value)
            pixels, doubts = convert(image, facts)
            orientation = orientation_of(image)
            return HostImage(pixels, orientation, doubts, turned if orientation == 1 else 1)

    with blamed_on(place, data):
        try:
            return decode(data, {})
        except ValueError as error:
            if as_pillow or not png_metadata.is_too_large(data, error):
                raise
        return decode(*png_metadata.split(data))


def require_enough_bytes(image: Any, length: int, as_pillow: bool) -> None:
    """libjpeg would allocate all that a JPEG claims, and make up what is missing. Each block takes a bit at least."""
    if image.format != "JPEG" or (image.height // 8) * (image.width // 8) <= 8 * length:
        return
    arithmetic = frame_marker(image) > 0xC8  # which can take far less
    if image.height * image.width > _MOST_MADE_UP or not (as_pillow or accepts_damage() or arithmetic):
        raise ValueError(
            f"it claims to be {image.height} high and {image.width} wide, which {length:,} bytes cannot hold"
        )


def frame_marker(image: Any) -> int:
    """Which tells how a JPEG is coded. 0 if junk comes before it."""
    data, position = image.fp.getvalue(), 2
    while position + 4 <= len(data) and data[position] == 0xFF:
        if (marker := data[position + 1]) >> 4 == 0xC and marker not in (0xC4, 0xC8, 0xCC):
            return int(marker)
        position += 1 if marker == 0xFF else 2 + int.from_bytes(data[position + 2 : position + 4])
    return 0


@contextlib.contextmanager
def blamed_on(place: int, data: bytes) -> Iterator[None]:
    """What Pillow raises inside becomes the fault of the image at this place."""
    if not data:
        raise UnusableImageError(place, "the file is empty")
    try:
        yield
    except UnidentifiedImageError as error:
        raise UnusableImageError(place, _unidentified(data[:16])) from error
    except Exception as error:  # Pillow's decoders raise many kinds
        if getattr(error, "errno", None) in (errno.EMFILE, errno.ENFILE, errno.ENOMEM):  # as it imports a plugin
            raise
        raise UnusableImageError(place, str(error) or type(error).__name__) from error


def _unidentified(start: bytes) -> str:
    advice = [text for signatures, text in _ADVICE.items() if start.startswith(signatures)]
    if start[4:].startswith((b"ftyphei", b"ftypmif1")):
        advice.append(f"it is HEIF, so {_PLUGIN}, as pillow_heif.register_heif_opener() does")
    return "; ".join([f"not an image that can be decoded; it starts with {start!r}", *advice])


def stored_size(path: str) -> tuple[int, int] | None:
    """Height and width for a message, or None if the file does not tell."""
    if not os.path.isfile(path):
        return None
    try:
        with Image.open(path, formats=_formats()) as image:
            return image.height, image.width
    except Exception:
        return None


def stored_shape(data: bytes) -> tuple[int, int, int]:
    """The height, the width and the EXIF orientation, from the header where the format allows."""
    with blamed_on(0, data), open_image(data) as image:
        orientation = orientation_of(image)
        if image.format == "TIFF" and orientation >= _FIRST_TRANSPOSED:  # Pillow gives its upright size
            return image.width, image.height, orientation
        return image.height, image.width, orientation


def orientation_of(image: Image.Image, whole_file: bool = True) -> int:
    """For the `whole_file`, Pillow decodes a PNG, as metadata may follow the pixels."""
    try:
        value = (image.getexif() if whole_file else Image.Image.getexif(image)).get(ExifTags.Base.Orientation)
    except Exception:  # unreadable metadata is no reason to lose good pixels
        return 1
    return int(value) if value in range(1, 9) else 1  # type: ignore[arg-type]
