"""A batch as one picture, with a caption under each sample."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

_WIDTH, _GAP, _CAPTION, _SMALLEST = 1500, 6, 22, 96


def contact_sheet(samples: Sequence[Sequence[NDArray[np.uint8]]], captions: list[str]) -> Image.Image:
    """Each sample is its views, which stand side by side."""
    zoom = -(-_SMALLEST // max(view.shape[1] for view in samples[0]))
    widths = [zoom * view.shape[1] + _GAP for view in samples[0]]
    across, down = sum(widths), zoom * max(len(view) for view in samples[0]) + _CAPTION
    # Large pictures make a square sheet, and not one long column.
    columns = min(max(_WIDTH // across, math.isqrt(len(samples) * down // across), 1), len(samples), 8)
    sheet = Image.new("RGB", (columns * across + _GAP, -(-len(samples) // columns) * down + _GAP), "white")
    pen = ImageDraw.Draw(sheet)
    for index, (views, caption) in enumerate(zip(samples, captions, strict=True)):
        left, top = _GAP + index % columns * across, _GAP + index // columns * down
        for number, view in enumerate(views):
            sheet.paste(Image.fromarray(view.repeat(zoom, 0).repeat(zoom, 1)), (left + sum(widths[:number]), top))
        pen.text((left, top + down - _CAPTION + 2), caption, "black", font_size=11)
    return sheet
