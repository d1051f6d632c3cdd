"""Reads a mask's values from its file. They are numbers of classes or measurements, so nothing is converted."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gpuloader.codecs import png
from gpuloader.codecs.conversion import Conversion, Doubt, has_16_bit_channels
from gpuloader.codecs.deferred import defer
from gpuloader.codecs.host import blamed_on, decode_with
from gpuloader.codecs.png_metadata import SIGNATURE


def decode_mask(data: bytes, place: int) -> tuple[NDArray[Any], int]:
    """The values, and what makes them upright, or 0 if the file does not say.

    Of a palette, the indices count.
    """
    if data.startswith(np.lib.format.MAGIC_PREFIX):
        with blamed_on(place, data):
            return np.load(io.BytesIO(data), allow_pickle=False), 0
    file = np.frombuffer(data, np.uint8)
    if (found := data.startswith(SIGNATURE) and defer(file, Conversion(), False)) and found.png_header:
        box, opened = (0, found.height, 0, found.width), found.png_header[1]
        if opened.mode in ("L", "P") and (stored := png.decode_box(file.data, *found.png_header, box)) is not None:
            return np.ascontiguousarray(stored[..., 0]), found.orientation if found.orientation > 1 else 0
    values, orientation, _, turned = decode_with(data, place, has_16_bit_channels, _values)
    return values, orientation if max(orientation, turned) > 1 else 0


def _values(image: Image.Image, deep: bool) -> tuple[NDArray[Any], list[Doubt]]:
    if (values := np.asarray(image)).ndim == 2:
        return values, []
    colours = values[..., : 1 if image.mode in ("LA", "PA") else 3]
    if deep or (colours != colours[..., :1]).any():
        raise ValueError(
            f"it has {'16-bit ' * deep}colours, and not one value for each pixel; save it in gray or with a "
            "palette, or turn its colours into numbers in a function before the ops"
        )
    gray, alpha = colours[..., 0], values[..., -1]
    if "A" in image.mode and (alpha < 255).any() and ((alpha > 0) != (gray > 0)).any():
        raise ValueError(
            "it has transparent parts that its gray does not show, so the mask may be its alpha; save one channel, or "
            "pick it in a function before the ops"
        )
    return gray, []
