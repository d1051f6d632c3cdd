"""Turns columns of a band into RGB: libjpeg's "fancy" upsampling and its colour conversion.

A column of the result is BAND red bytes, then green, then blue.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.backends.cpu.planes import BAND, HALF_START, band_start, row_start
from gpuloader.core.jit import helper, i64
from gpuloader.core.simd import Memory, Value, traced

Bytes = NDArray[np.uint8]

COLUMN = 3 * BAND


def _store_rgb(result: Memory, at: Value, luma: Value, blue: Value, red: Value) -> None:
    """libjpeg's 16-bit fractions, rearranged to give the same results in 16-bit lanes."""
    cb, cr = blue - 128, red - 128

    def rounded_product(values: Value, factor: int) -> Value:
        return ((values + values).to(32, signed=True) * factor >> 16).to(16) + 1 >> 1

    green = (cb.to(32, signed=True) * -22554 + cr.to(32, signed=True) * 18734 + 32768 >> 16).to(16) - cr
    offsets = cr + rounded_product(cr, 26345), green, cb + cb + rounded_product(cb, -14942)
    for channel, offset in enumerate(offsets):
        result.store(at + channel * BAND, (luma.to(16) + offset).clamp(0, 255).to(8))


@traced
def _gray(result: Memory, at: Value, planes: Memory, luma: Value) -> None:
    for channel in range(3):
        result.store(at + channel * BAND, planes.load(luma, BAND))


@traced
def _full(result: Memory, at: Value, planes: Memory, luma: Value, near: Value, to_red: Value) -> None:
    blue, red = (planes.load(start, BAND).to(16) for start in (near, near + to_red))
    _store_rgb(result, at, planes.load(luma, BAND), blue, red)


@traced
def _wide(
    result: Memory,
    at: Value,
    planes: Memory,
    luma: Value,
    near: Value,
    far: Value,
    to_red: Value,
    bias: Value,
) -> None:
    def blend(shift: Value | int) -> Value:
        return planes.load(near + shift, BAND).to(16) * 3 + planes.load(far + shift, BAND).to(16) + bias >> 2

    _store_rgb(result, at, planes.load(luma, BAND), blend(0), blend(to_red))


@traced
def _tall(
    result: Memory,
    at: Value,
    planes: Memory,
    luma: Value,
    near: Value,
    far: Value,
    to_red: Value,
    reach: Value,
    even_bias: Value,
    odd_bias: Value,
) -> None:
    half = BAND // 2

    def across(shift: Value) -> Value:
        return planes.load(near + shift, half).to(16) * 3 + planes.load(far + shift, half).to(16)

    def blend(shift: Value) -> Value:
        own = across(shift) * 3
        even, odd = own + across(shift - reach) + even_bias, own + across(shift + reach) + odd_bias
        return even.pick((i // 2 + i % 2 * half for i in range(BAND)), odd) >> 4

    _store_rgb(result, at, planes.load(luma, BAND), blend(reach.like(HALF_START)), blend(to_red + HALF_START))


@helper
def _copy_row(planes: Bytes, target: int, source: int, columns: int) -> None:
    for offset in range(0, columns * BAND, BAND):
        planes[np.uint64(target + offset)] = planes[np.uint64(source + offset)]


@helper
def extend_chroma(planes: Bytes, header: Any, region: Any) -> None:
    """Give each band of half-height chroma its neighbouring rows; the image's edge rows neighbour themselves."""
    if not region.tall:
        return
    half, last, columns = BAND // 2, i64(region.last_chroma_row), region.chroma_size * region.columns
    for component in range(1, 3):
        for band in range(last // half + 1):
            start, below = (
                band_start(header, region, component, band) + HALF_START,
                min((band + 1) * half, last + 1),
            )
            _copy_row(planes, start - 1, row_start(header, region, component, max(band * half - 1, 0)), columns)
            _copy_row(
                planes,
                start + below - band * half,
                row_start(header, region, component, min(below, last)),
                columns,
            )


@helper
def convert(result: Bytes, planes: Bytes, header: Any, region: Any, band: int, first: int, end: int) -> None:
    """The columns from `first` to `end`, at the start of `result`."""
    luma, blue = band_start(header, region, i64(0), band), band_start(header, region, i64(1), band)
    to_red, reach, last = 8 * region.columns * BAND, i64(region.smooth), i64(region.last_chroma_column)
    gray, wide, tall = header.components == 1, region.wide == 1, region.tall == 1
    for x in range(first, end):
        at, own = (x - first) * COLUMN, luma + x * BAND
        # A sample is blended 3:1 with its neighbour on the pixel's side. Rounding alternates, to have no bias.
        near = blue + (x >> wide) * BAND
        if gray:
            _gray(result, at, planes, own)
        elif wide:
            far = blue + min(max((x >> 1) + (2 * (x & 1) - 1) * reach, 0), last) * BAND
            if tall:
                _tall(result, at, planes, own, near, far, to_red, reach, 8 - (x & 1), 8 - (x & 1))
            else:
                _wide(result, at, planes, own, near, far, to_red, 1 + (x & 1))
        elif tall:
            _tall(result, at, planes, own, near, near, to_red, reach, 4, 8)
        else:
            _full(result, at, planes, own, near, to_red)
