"""Which MCUs of a JPEG a crop needs. An MCU is the blocks of all components that cover one patch."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.jit import helper, i64, jit
from gpuloader.plan.axes import FIRST_TRANSPOSED, move_origins, read_span

REGION = np.dtype(
    [
        (name, np.int32)
        for name in (
            *("top", "left", "rows", "columns"),  # of the region, in MCUs
            *("image_columns", "image_mcus", "mcu_blocks"),
            "needed_blocks",  # in scan order, up to and with the region's last
            "interval_blocks",  # between restart markers
            "intervals",
            *("last_chroma_row", "last_chroma_column"),  # that belong to the image, not to its padding
            "smooth",  # whether upsampling blends
            *("tall", "wide"),  # whether chroma is to be upsampled down and across
            *("luma_size", "chroma_size"),  # the side of a decoded block: 8, or less in a draft
        )
    ]
)


@helper
def _span(read: tuple[int, int], side: int, margin: int, size: int) -> tuple[int, int]:
    """The first MCU and their count. Upsampling blends in the neighbouring chroma sample."""
    first = max(read[0] - margin, 0) // side
    return first, (min(read[1] + margin, size) - 1) // side + 1 - first


@jit
def find_regions(headers: NDArray[Any], axes: NDArray[Any], firsts: NDArray[np.int64]) -> NDArray[Any]:
    """Zeros where nothing is to be decoded. Afterwards the rows `firsts` of `axes` count from each region's corner."""
    regions = np.zeros(len(headers), REGION)
    for place in range(len(headers)):
        header, region = headers[place], regions[place]
        turned = i64(header.orientation >= FIRST_TRANSPOSED)
        vertical, horizontal = read_span(axes, firsts, place, turned), read_span(axes, firsts, place, 1 - turned)
        if not ((header.baseline or header.progressive) and vertical[1]):
            continue
        # Where it can, libjpeg decodes a draft's chroma twice as large instead of upsampling it.
        size, doubled = 8 >> header.draft, i64(header.draft > 0 and header.luma_rows * header.luma_columns == 4)
        tall, wide = header.luma_rows - 1 - doubled, header.luma_columns - 1 - doubled
        region.tall, region.wide, region.luma_size, region.chroma_size = tall, wide, size, size << doubled
        height, width = -(-header.height >> header.draft), -(-header.width >> header.draft)
        region.top, region.rows = _span(vertical, size * header.luma_rows, tall, height)
        region.left, region.columns = _span(horizontal, size * header.luma_columns, wide, width)
        region.image_columns = -(-header.width // (8 * header.luma_columns))
        region.image_mcus = region.image_columns * -(-header.height // (8 * header.luma_rows))
        region.mcu_blocks = header.luma_rows * header.luma_columns + header.components - 1
        last_row = region.top + region.rows - 1
        region.needed_blocks = (last_row * region.image_columns + region.left + region.columns) * region.mcu_blocks
        interval = min(header.restart_interval or region.image_mcus, region.image_mcus)
        region.interval_blocks = interval * region.mcu_blocks
        region.intervals = -(-region.image_mcus // interval)
        chroma_height, chroma_width, side = -(-height >> tall), -(-width >> wide), size << doubled
        region.last_chroma_row = min(chroma_height - side * region.top, side * region.rows) - 1
        region.last_chroma_column = min(chroma_width - side * region.left, side * region.columns) - 1
        # libjpeg repeats samples instead of blending them when a row has only one or two, or a block only one.
        region.smooth = (not wide or chroma_width > 2) and size > 1
        top, left = size * header.luma_rows * region.top, size * header.luma_columns * region.left
        move_origins(axes, firsts, place, (left, top) if turned else (top, left))
    return regions


def region_box(header: Any, region: Any) -> tuple[int, int, int, int]:
    """The top, bottom, left and right of a region's pixels. The last MCUs may reach past the image."""
    top, left, rows, columns = region.item()[:4]
    down, across = (int(region["luma_size"] * header[name]) for name in ("luma_rows", "luma_columns"))
    return top * down, (top + rows) * down, left * across, (left + columns) * across
