"""A batch as one picture, with a caption under each image."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

_COLUMNS, _GAP, _CAPTION = 8, 6, 22


def contact_sheet(images: NDArray[np.uint8], captions: list[str]) -> Image.Image:
    """`images` is NHWC."""
    count, height, width, _ = images.shape
    across, down = width + _GAP, height + _CAPTION
    sheet = Image.new("RGB", (min(count, _COLUMNS) * across + _GAP, -(-count // _COLUMNS) * down + _GAP), "white")
    pen = ImageDraw.Draw(sheet)
    for index, (image, caption) in enumerate(zip(images, captions, strict=True)):
        left, top = _GAP + index % _COLUMNS * across, _GAP + index // _COLUMNS * down
        sheet.paste(Image.fromarray(image), (left, top))
        pen.text((left, top + height + 2), caption, "black", font_size=13)
    return sheet
