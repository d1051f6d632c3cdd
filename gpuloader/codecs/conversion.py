"""Turns a Pillow image into 8-bit RGB, and notices where the result gives a misleading picture of the file."""

import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

_DARK = 64  # 14 bits or fewer in 16 stay below this level
_DARK_FLOAT = 16
_RESCALE = (
    'save such files with 8 bits a channel, or keep the values of gray ones with decode(mode="I;16") or "F", or decode '
    "and scale them to uint8 in a function of your own"
)


class Doubt(NamedTuple):
    kind: str
    text: str  # follows the file's name


class Conversion(NamedTuple):
    as_pillow: bool = False  # for a script's own loader: nothing is scaled or mended
    background: tuple[int, int, int] | None = None
    gray: bool = False  # then each channel gets the level of mode L


def has_16_bit_channels(image: Image.Image) -> bool:
    """Only known before it is loaded, since Pillow keeps just the high bytes of colours."""
    arguments = str([tile[3] for tile in (getattr(image, "tile", None) or ())[:1]])
    return bool(re.search(r";16[BLN]", arguments)) or (image.format == "PPM" and "65535" in arguments)


def to_rgb(image: Image.Image, deep: bool, conversion: Conversion) -> tuple[NDArray[np.uint8], list[Doubt]]:
    """`deep` is what `has_16_bit_channels` said."""
    alpha, doubt = alpha_of(image), None
    image.info.pop("transparency", None)  # it changes no colour, but Pillow would warn of it
    if not conversion.as_pillow and (image.mode.startswith("I;16") or (image.mode == "I" and image.format == "PPM")):
        # Pillow would clip 16-bit gray to white. It reads 16-bit colour by the high byte, as here.
        values = np.asarray(image)
        image = Image.fromarray((values >> 8).astype(np.uint8))
        doubt = _dark(int(most) >> 8) if (most := values.max()) else None
    elif image.mode[0] in "IF":
        doubt = _out_of_range(np.asarray(image))
    elif deep:
        doubt = _dark(int(np.asarray(image.convert("RGB")).max()))
    doubts = [doubt] if doubt else []
    rgb = image if image.mode == "RGB" else image.convert("RGB")
    if alpha and conversion.background:
        above = Image.merge("RGBA", (*rgb.split(), alpha))
        rgb = Image.alpha_composite(Image.new("RGBA", rgb.size, conversion.background), above).convert("RGB")
    elif alpha:
        doubts.append(_hidden_colours(conversion))
    return np.asarray(rgb.convert("L").convert("RGB") if conversion.gray else rgb), doubts


def alpha_of(image: Image.Image) -> Image.Image | None:
    """None if every pixel is opaque."""
    try:
        if not image.has_transparency_data:
            return None
        if image.mode.startswith("I"):  # Pillow would compare clipped values
            alpha = Image.fromarray(np.uint8(255) * (np.asarray(image) != image.info["transparency"]))
        else:
            alpha = (image if "A" in image.getbands() else image.convert("RGBA")).getchannel("A")
    except Exception:  # unreadable transparency is no reason to lose good pixels
        return None
    return None if alpha.getextrema()[0] == 255 else alpha


def _hidden_colours(conversion: Conversion) -> Doubt:
    advice = "write decode(background=255) to put such images on white, or give another colour"
    if conversion.as_pillow:
        advice = "the script's own loader does the same, so save such files on a background"
    return Doubt(
        "transparency", f"has transparent pixels, and dropping its alpha shows the colours under them; {advice}"
    )


def _dark(brightest: int) -> Doubt | None:
    if brightest >= _DARK:
        return None
    return Doubt(
        "dark 16-bit",
        f"is a 16-bit image that uses little of its range, as 12-bit data does, so it comes out dark or black: its "
        f"brightest level is {brightest} of 255; {_RESCALE}",
    )


def _out_of_range(values: NDArray[Any]) -> Doubt | None:
    """Pillow takes these values for levels from 0 to 255."""
    least, most = np.fmin.reduce(values, None), np.fmax.reduce(values, None)
    floats = values.dtype.kind == "f"
    if least <= -1 or most >= 256:
        result = "clips them to 0 to 255"
    elif floats and most < _DARK_FLOAT and (least or most):
        result = "takes them for levels from 0 to 255, so it comes out black or nearly so"
    else:
        return None
    kind = f"{8 * values.itemsize}-bit {'float' if floats else 'integer'}"
    return Doubt(kind, f"has {kind} pixels from {least:g} to {most:g}, and conversion to RGB {result}; {_RESCALE}")
