"""How a decoded region lies in memory on the CPU.

A plane is cut into bands of BAND rows, and a band is stored column by column. One vector then holds a column,
which is how the IDCT delivers samples and how the horizontal resize wants them. Chroma at half the vertical
resolution fills half of each column, from HALF_START, between copies of the rows above and below.
"""

from typing import Any

from gpuloader.core.jit import helper

BAND = 32
HALF_START = 8


@helper
def band_count(header: Any, region: Any) -> int:
    return int(-(-8 * header.luma_rows * region.rows // BAND))


@helper
def plane_bytes(header: Any, region: Any) -> int:
    columns = 8 * region.columns * (header.luma_columns + header.components - 1)
    return int(band_count(header, region) * columns * BAND)


@helper
def band_start(header: Any, region: Any, component: int, band: int) -> int:
    """A band has its Y, Cb and Cr columns one after the other."""
    before = band * (header.luma_columns + header.components - 1)
    if component:
        before += header.luma_columns + component - 1
    return int(before * 8 * region.columns * BAND)


@helper
def row_start(header: Any, region: Any, component: int, row: int) -> int:
    """Where a row of a plane has its first column."""
    if component and region.tall:
        return band_start(header, region, component, row // (BAND // 2)) + HALF_START + row % (BAND // 2)
    return band_start(header, region, component, row // BAND) + row % BAND
