"""The CPU's entry points: in each row of MCUs, one at every few columns.

Each has the MCU's first bit in the stream, and below that the DC values of Y, Cb and Cr before it.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.backends.cpu.huffman_states import RUN_MCUS
from gpuloader.core.jit import helper, i64

KIND = 0
Start = tuple[int, int, int, int]  # the bit, and the three DC values

_MOST_IN_A_ROW = 10  # unless a run's length asks for more. A crop's rows start half a spacing early on average
_DC_BITS = 12  # enough for all that an encoder writes
_DC_ZERO, _DC_MASK = 1 << _DC_BITS - 1, (1 << _DC_BITS) - 1


@helper
def entry_spacing(region: Any) -> int:
    spacing = 1
    while spacing < RUN_MCUS and spacing * _MOST_IN_A_ROW < region.image_columns:
        spacing *= 2
    return spacing


@helper
def entry_count(region: Any) -> int:
    return i64(region.image_mcus // region.image_columns * -(-region.image_columns // entry_spacing(region)))


@helper
def found_start(work: Any, mcu: int, mcu_blocks: int) -> Start:
    """From what `huffman_sync` has found. It is wrong for the first MCU of an interval."""
    last = mcu * mcu_blocks - 1
    if mcu_blocks == 1:
        return i64(work.ends[last]), i64(work.dc[last]), 0, 0
    return i64(work.ends[last]), i64(work.dc[last - 2]), i64(work.dc[last - 1]), i64(work.dc[last])


@helper
def remembered_start(entry: np.uint64) -> Start:
    word = i64(entry)
    y, cb, cr = word >> 2 * _DC_BITS & _DC_MASK, word >> _DC_BITS & _DC_MASK, word & _DC_MASK
    return word >> 3 * _DC_BITS, y - _DC_ZERO, cb - _DC_ZERO, cr - _DC_ZERO


@helper
def list_entries(work: Any, region: Any, entries: NDArray[np.uint64]) -> bool:
    """After `huffman_sync` on the whole scan. False if a DC value does not fit."""
    spacing, columns, count, values = entry_spacing(region), i64(region.image_columns), 0, 0
    for row in range(0, region.image_mcus, columns):
        for mcu in range(row, row + columns, spacing):
            bit, y, cb, cr = found_start(work, mcu, i64(region.mcu_blocks)) if mcu else (0, 0, 0, 0)
            y, cb, cr = y + _DC_ZERO, cb + _DC_ZERO, cr + _DC_ZERO
            entries[count] = bit << 3 * _DC_BITS | y << 2 * _DC_BITS | cb << _DC_BITS | cr
            count, values = count + 1, values | y | cb | cr
    return values >> _DC_BITS == 0
