"""Draws masks, boxes and keypoints over a picture."""

import colorsys
import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from gpuloader.cli.visible import stretched
from gpuloader.errors import printable

Colour = tuple[int, ...]

_LEAST_SIDE = 256  # smaller pictures are enlarged, to leave room for names
_LONGEST_NAME, _FONT_SIZE = 32, 12
_MOST_CLASSES = 256  # a mask with more values than this holds measurements
_GOLDEN = 0.618034  # as a step in hue, it keeps any few colours far apart


def colour_of(number: int) -> Colour:
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(number * _GOLDEN % 1, 0.75, 1))


class Overlay:
    """Coordinates are in the pixels of the picture that it starts from."""

    def __init__(self, picture: NDArray[np.uint8]) -> None:
        self._zoom = -(-_LEAST_SIDE // max(picture.shape[:2]))
        self._image = Image.fromarray(self._enlarged(picture))
        self._pen = ImageDraw.Draw(self._image)

    @property
    def pixels(self) -> NDArray[np.uint8]:
        return np.asarray(self._image)

    def mask(self, mask: NDArray[Any], fill: float) -> None:
        """Each class but 0 has its tint, and measurements run from blue to red. The fill is striped."""
        filled = np.isnan(mask) if np.isnan(fill) else mask == fill
        values, places = np.unique(mask, return_inverse=True)
        if mask.dtype.kind == "f" or len(values) > _MOST_CLASSES:
            shares = stretched(np.where(filled, np.nan, mask))[..., None]
            self._tint(~filled, shares * (255, 0, -255) + (0, 60, 255))
        else:
            palette = np.array([colour_of(int(value)) for value in values])
            self._tint(~filled & (mask != 0), palette[places.reshape(mask.shape)])
        stripes = np.indices(mask.shape).sum(axis=0)[..., None] // max(4 // self._zoom, 2) % 2
        self._tint(filled, 255 * stripes)

    def object_mask(self, mask: NDArray[Any], colour: Colour) -> None:
        self._tint(mask != 0, np.array(colour))

    def box(self, box: NDArray[Any], colour: Colour) -> None:
        (left, right), (top, bottom) = np.sort(box.reshape(2, 2).T * self._zoom).tolist()
        self._pen.rectangle((left, top, max(right - 1, left), max(bottom - 1, top)), outline=colour, width=2)

    def keypoints(self, points: NDArray[Any], colour: Colour) -> None:
        for x, y in ((points[points[:, 2] > 0, :2] + 0.5) * self._zoom).tolist():
            self._pen.ellipse((x - 3, y - 3, x + 3, y + 3), colour, "black")

    def tag(self, text: str, corner: Sequence[float], colour: Colour) -> None:
        """Above the corner, as far as the picture has room."""
        text = printable(text if len(text) <= _LONGEST_NAME else text[: _LONGEST_NAME - 3] + "...")
        font = _font(text.isascii())
        width, height = font.getlength(text) + 4, _FONT_SIZE + 3
        left = max(min(corner[0] * self._zoom, self._image.width - width), 0)
        top = max(min(corner[1] * self._zoom, self._image.height) - height, 0)
        self._pen.rectangle((left, top, left + width, top + height), colour)
        self._pen.text((left + 2, top), text, "black", font)

    def _tint(self, where: NDArray[np.bool_], colours: NDArray[Any]) -> None:
        layer = np.broadcast_to(colours, (*where.shape, 3)).astype(np.uint8)
        self._image.paste(
            Image.fromarray(self._enlarged(layer)), mask=Image.fromarray(self._enlarged(where * np.uint8(128)))
        )

    def _enlarged(self, values: NDArray[Any]) -> NDArray[Any]:
        return values.repeat(self._zoom, 0).repeat(self._zoom, 1)


@functools.cache
def _font(is_ascii: bool) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Pillow's own font has few other letters, so the system's is tried for them."""
    for name in () if is_ascii else ("DejaVuSans.ttf", "Arial.ttf", "arial.ttf"):
        with contextlib.suppress(OSError):
            return ImageFont.truetype(name, _FONT_SIZE)
    return ImageFont.load_default(_FONT_SIZE)
