"""Reads a mask's values from its file. They are numbers of classes or measurements, so nothing is converted."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gpuloader.codecs.conversion import Doubt, has_16_bit_channels
from gpuloader.codecs.host import decode_with


def decode_mask(data: bytes, place: int) -> tuple[NDArray[Any], int]:
    """The values as stored, of shape (height, width), and the EXIF orientation. Of a palette, the indices count."""
    return decode_with(data, place, has_16_bit_channels, _values)[:2]


def _values(image: Image.Image, deep: bool) -> tuple[NDArray[Any], list[Doubt]]:
    if (values := np.asarray(image)).ndim == 2:
        return values, []
    colours = values[..., : 1 if image.mode in ("LA", "PA") else 3]
    if deep or (colours != colours[..., :1]).any():
        raise ValueError(
            f"it has {'16-bit ' * deep}colours, and not one value for each pixel; save it in gray or with a "
            "palette, or turn its colours into numbers in a function before the ops"
        )
    return colours[..., 0], []
