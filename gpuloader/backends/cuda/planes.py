"""How a decoded region lies in memory: a Y plane, then Cb and Cr, each at its own resolution.

A draft fills only the top left of each.
"""

from typing import Any

import numpy as np

from gpuloader.core.jit import helper

RGB = 0  # in place of a component count, for pixels that are already RGB

LAYOUT = np.dtype(
    [
        (name, np.int32)
        for name in (
            *("components", "transposed", "pitch"),
            *("cb", "cr", "chroma_pitch", "luma_rows", "luma_columns"),
            *("last_chroma_row", "last_chroma_column", "smooth"),
        )
    ]
)


@helper
def describe_planes(layout: Any, header: Any, region: Any) -> None:
    layout.components = header.components
    layout.luma_rows, layout.luma_columns = 1 + region.tall, 1 + region.wide
    layout.chroma_pitch = 8 * region.columns
    layout.pitch = layout.chroma_pitch * layout.luma_columns
    layout.cb = layout.chroma_pitch * 8 * region.rows * header.luma_rows * header.luma_columns
    layout.cr = layout.cb + layout.chroma_pitch * 8 * region.rows
    layout.last_chroma_row, layout.last_chroma_column = region.last_chroma_row, region.last_chroma_column
    layout.smooth = region.smooth
