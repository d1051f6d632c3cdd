"""Decodes a file to RGBA, I;16 or F. Values are kept, and where the mode cannot hold them there is a doubt."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from gpuloader.codecs.conversion import Doubt, alpha_of, has_16_bit_channels
from gpuloader.codecs.host import HostImage, decode_with
from gpuloader.core.layouts import MODES

Decoded = tuple[NDArray[Any], list[Doubt]]

_UNSIGNED, _SIGNED = 1, 2  # TIFF's sample formats
_LEVEL_STEPS = {"1": 255, "L;2": 85, "L;4": 17}  # by which Pillow stretches such pixels to 8 bits

_DEEP_COLOUR = Doubt(
    "16-bit colour",
    "has more than 8 bits a channel, of which Pillow reads only 8 unless the file is plain gray; save each channel as "
    "a gray file, or decode such files in a function of your own",
)
_DEEP_GRAY = Doubt("16-bit gray", 'has 16-bit values, of which RGBA keeps the high 8 bits; mode="I;16" keeps them all')
_SHALLOW = Doubt(
    "8-bit", 'has 8-bit levels, which mode="I;16" keeps from 0 to 255, so it is nearly black beside a 16-bit file'
)
_COLOUR = Doubt("colour", "has colours, of which a mode with one channel keeps only the brightness")
_TRANSPARENCY = Doubt("transparency", "has transparent pixels, and dropping its alpha shows the values under them")


class _Stored(NamedTuple):
    """What Pillow tells of a file only before it is loaded."""

    deep: bool  # more than 8 bits a channel
    white: int  # the largest value that a PGM or PPM declares, or 0
    level_step: int


def decode_in_mode(data: bytes, place: int, mode: str) -> HostImage:
    """The pixels are as stored, of shape (height, width, channels), in the type that MODES gives."""
    return decode_with(data, place, _stored, functools.partial(_convert, mode))


def _convert(mode: str, image: Image.Image, stored: _Stored) -> Decoded:
    _match_transparency(image, stored)
    pixels, doubts = _rgba(image, stored) if mode == "RGBA" else _one_channel(image, stored, mode)
    if stored.deep and image.mode[0] not in "IF":
        doubts.append(_DEEP_COLOUR)
    return pixels.reshape(image.height, image.width, -1), doubts


def _stored(image: Image.Image) -> _Stored:
    tiles = getattr(image, "tile", None)
    decoder, _, _, arguments = tiles[0] if tiles else ("", None, None, None)
    white = arguments[-1] if decoder in ("ppm", "ppm_plain") and image.mode != "1" else 0  # type: ignore[index]
    level_step = _LEVEL_STEPS.get(str(arguments), 1) if image.format == "PNG" else 1
    return _Stored(has_16_bit_channels(image) or white > 255, white, level_step)


def _match_transparency(image: Image.Image, stored: _Stored) -> None:
    """Pillow brings a PNG's pixels to 8 bits, but not the colour that is transparent."""
    key = image.info.get("transparency")
    if stored.deep and isinstance(key, tuple):
        image.info["transparency"] = tuple(level >> 8 for level in key)
    elif isinstance(key, int) and key * stored.level_step <= 255:
        image.info["transparency"] = key * stored.level_step


def _rgba(image: Image.Image, stored: _Stored) -> Decoded:
    if image.mode[0] not in "IF":
        return np.asarray(image if image.mode == "RGBA" else image.convert("RGBA")), []
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format == "PPM"):
        gray, doubts = (np.asarray(image) >> 8).astype(np.uint8), [_DEEP_GRAY]  # Pillow would clip it to white
    else:
        gray, doubts = _fitted(_numbers(image, stored), "RGBA")
    return np.dstack([gray, gray, gray, np.asarray(alpha_of(image) or np.full_like(gray, 255))]), doubts


def _one_channel(image: Image.Image, stored: _Stored, mode: str) -> Decoded:
    doubts = [_TRANSPARENCY] if alpha_of(image) else []
    image.info.pop("transparency", None)  # it changes no value, but Pillow would warn of it
    if image.mode[0] in "IF" or image.mode == "L":
        values = _numbers(image, stored)
    else:
        colours = np.asarray(rgb := image.convert("RGB"))
        doubts += [_COLOUR] if (colours != colours[..., :1]).any() else []
        values = np.asarray(rgb.convert("F" if mode == "F" else "L"))
    doubts += [_SHALLOW] if mode == "I;16" and values.dtype == np.uint8 else []
    pixels, changes = _fitted(values, mode)
    return pixels, doubts + changes


def _numbers(image: Image.Image, stored: _Stored) -> NDArray[Any]:
    """The values in a gray file, also where Pillow shows others."""
    values = np.asarray(image)
    if stored.white > 255:  # Pillow stretches them to 65535
        return np.array(np.rint(values * (stored.white / 65535)), np.uint16)
    if tags := getattr(image, "tag_v2", None):  # Pillow has no unsigned 32-bit mode, and no signed 8-bit one
        kind = tags.get(ExifTags.Base.BitsPerSample, (1,))[0], tags.get(ExifTags.Base.SampleFormat, (_UNSIGNED,))[0]
        return values.view({(32, _UNSIGNED): np.uint32, (8, _SIGNED): np.int8}.get(kind, values.dtype))
    return values


def _fitted(values: NDArray[Any], mode: str) -> Decoded:
    """To the nearest value that the mode has."""
    dtype = MODES[mode][0]
    if np.can_cast(values.dtype, dtype):
        return values.astype(dtype, copy=False), []
    if mode == "F":
        pixels, change = values.astype(dtype), "rounds them to 24 significant bits"
    else:
        most = np.iinfo(dtype).max
        pixels = np.rint(np.nan_to_num(values.astype(np.float64)).clip(0, most)).astype(dtype)
        change = f'holds only whole numbers from 0 to {most}, so they are rounded and clipped; use mode="F"'
    if (pixels == values).all():
        return pixels, []
    kind = "float" if values.dtype.kind == "f" else "integer"
    span = f"from {np.fmin.reduce(values, None):g} to {np.fmax.reduce(values, None):g}"
    return pixels, [Doubt(f"{kind} values", f"has {kind} pixels {span}, and mode {mode} {change}")]
