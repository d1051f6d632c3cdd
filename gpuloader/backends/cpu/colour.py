"""Turns columns of a band into RGB: libjpeg's "fancy" upsampling and its colour conversion.

A column of the result is BAND red bytes, then green, then blue.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.backends.cpu.planes import BAND, HALF_START, band_start, row_start
from gpuloader.core.jit import helper, i64
from gpuloader.core.simd import Memory, Value, do_while, dot, interleave, pack, traced

Bytes = NDArray[np.uint8]

COLUMN = 3 * BAND


def _store_rgb(result: Memory, at: Value, luma: Value, blue: Value, red: Value) -> None:
    """libjpeg's 16-bit fractions, rearranged to give the same results in 16-bit lanes."""
    cb, cr = blue - 128, red - 128

    def rounded_product(values: Value, factor: int) -> Value:
        return ((values + values).to(32, signed=True) * factor >> 16).to(16) + 1 >> 1

    green = pack(*(dot(pairs, (-22554, 18734)) + 32768 >> 16 for pairs in interleave(cb, cr, 16))) - cr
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


def _column(planes: Memory, start: Value, reach: Value, tall: bool) -> Value:
    """A column of chroma at the luma's height, times 4. Each sample is blended 3:1 with the one on the pixel's side."""
    if not tall:
        return planes.load(start, BAND).to(16) << 2
    own, above, below = (planes.load(at + HALF_START, BAND // 2) for at in (start, start - reach, start + reach))
    alternating = [index // 2 + index % 2 * BAND // 2 for index in range(BAND)]
    return own.pick(alternating).to(16) * 3 + above.pick(alternating, below).to(16)


@traced
def _tall(result: Memory, at: Value, planes: Memory, luma: Value, near: Value, to_red: Value, reach: Value) -> None:
    blue, red = (_column(planes, start, reach, True) for start in (near, near + to_red))
    _store_rgb(result, at, planes.load(luma, BAND), blue + blue.like((1, 2)) >> 2, red + red.like((1, 2)) >> 2)


def _widening(tall: bool, biases: tuple[int, int]) -> Callable[..., int]:
    """Rounding alternates, to have no bias."""

    def widen(
        result: Memory,
        planes: Memory,
        luma: Value,
        blue: Value,
        to_red: Value,
        first: Value,
        end: Value,
        last: Value,
        reach: Value,
    ) -> None:
        """Two columns for each one of chroma from `first` to `end`. The image's last is `last`."""

        def chroma(x: Value) -> list[Value]:
            start = blue + x.where(x < last, last) * BAND
            return [_column(planes, at, reach, tall) for at in (start, start + to_red)]

        def pair(state: list[Value]) -> tuple[list[Value], Value]:
            x, before, own, after = state[0], state[1:3], state[3:], chroma(state[0] + 1)
            for side, others in enumerate((before, after)):
                blends = (a * 3 + b.where(reach > 0, a) + biases[side] >> 4 for a, b in zip(own, others, strict=True))
                lumas = planes.load(luma + (2 * x + side) * BAND, BAND)
                _store_rgb(result, (2 * (x - first) + side) * COLUMN, lumas, *blends)
            return [x + 1, *own, *after], x + 1 < end

        do_while([first, *chroma((first - 1).where(first > 0, 0)), *chroma(first)], pair)

    return traced(widen)


_wide, _wide_and_tall = _widening(False, (4, 8)), _widening(True, (8, 7))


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
    """The columns from `first`, which is even, to `end` or one further, at the start of `result`."""
    luma, blue = band_start(header, region, i64(0), band), band_start(header, region, i64(1), band)
    to_red, reach, last = 8 * region.columns * BAND, i64(region.smooth), i64(region.last_chroma_column)
    if region.wide:
        arguments = result, planes, luma, blue, to_red, first >> 1, end + 1 >> 1, last, reach
        if region.tall:
            _wide_and_tall(*arguments)
        else:
            _wide(*arguments)
        return
    for x in range(first, end):
        at, own, near = (x - first) * COLUMN, luma + x * BAND, blue + x * BAND
        if header.components == 1:
            _gray(result, at, planes, own)
        elif region.tall:
            _tall(result, at, planes, own, near, to_red, reach)
        else:
            _full(result, at, planes, own, near, to_red)
