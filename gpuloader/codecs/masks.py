"""Reads a mask's values from its file. They are numbers of classes or measurements, so nothing is converted."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.codecs.conversion import has_16_bit_channels
from gpuloader.codecs.host import MAX_PIXELS, blamed_on, open_image, orientation_of


def decode_mask(data: bytes, place: int) -> tuple[NDArray[Any], int]:
    """The values as stored, of shape (height, width), and the EXIF orientation. Of a palette, the indices count."""
    with blamed_on(place, data), open_image(data) as image:
        if image.height * image.width > MAX_PIXELS:
            raise ValueError(f"{image.height}x{image.width} is more than the limit of {MAX_PIXELS:,} pixels")
        deep, values = has_16_bit_channels(image), np.asarray(image)
        if values.ndim == 3:
            colours = values[..., : 1 if image.mode in ("LA", "PA") else 3]
            if deep or (colours != colours[..., :1]).any():
                raise ValueError(
                    f"it has {'16-bit ' * deep}colours, and not one value for each pixel; save it in gray or with a "
                    "palette, or turn its colours into numbers in a function before the ops"
                )
            values = colours[..., 0]
        return values, orientation_of(image)
