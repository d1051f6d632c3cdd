"""Decodes the scans of a progressive JPEG into the coefficients of a region, for the IDCT of either back end.

The result has the quantization tables, and then the blocks as `huffman_decode.cu` writes them.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.backends.cpu.progressive_blocks import (
    TABLE_SIZE,
    Bytes,
    build_table,
    correct,
    dc_difference,
    first_bits,
    next_bits,
    one_bit,
)
from gpuloader.backends.cpu.unstuff import STREAM_PADDING, unstuff
from gpuloader.codecs.jpeg_scans import END, PROGRESS, SCAN, next_scan
from gpuloader.core.jit import helper, i64, jit_nogil
from gpuloader.core.simd import Memory, Value, traced

_TABLE_BYTES, _BLOCK_BYTES = 256, 128
_MOST_MAGNITUDE = 5800  # of a block: the IDCT's first pass multiplies by up to 5.6, and keeps 16 bits


def coefficient_bytes(regions: NDArray[Any]) -> NDArray[np.int64]:
    """With a spare block, which takes what is decoded outside the region."""
    blocks = regions["rows"].astype(np.int64) * regions["columns"] * regions["mcu_blocks"]
    return np.asarray(_TABLE_BYTES + (blocks + 1) * _BLOCK_BYTES)


@jit_nogil
def decode_progressive(
    data: Bytes, extents: NDArray[Any], headers: NDArray[Any], regions: NDArray[Any], place: int, result: Bytes
) -> bool:
    """False if anything is unusual. Otherwise the header describes the result from now on."""
    extent, header, region = extents[place], headers[place], regions[place]
    file, states = data[extent.start : extent.start + extent.length], np.zeros(1, PROGRESS)
    blocks = i64(region.rows) * region.columns * region.mcu_blocks
    coefficients = result[_TABLE_BYTES : _TABLE_BYTES + (blocks + 1) * _BLOCK_BYTES].view(np.int16)
    for index in range(len(coefficients)):
        coefficients[index] = 0
    # Each scan is decoded as far as the region's last row.
    mcus = i64(region.top + region.rows) * region.image_columns
    masks, stream = np.zeros(mcus * region.mcu_blocks, np.int64), np.empty(len(file) + STREAM_PADDING, np.uint8)
    tables, zeros, position = np.empty((3, TABLE_SIZE), np.int32), np.empty(72, np.uint8), i64(2)
    while True:
        progress = states[0]
        found = next_scan(file, position, header, progress)
        if found != SCAN:
            break
        rows, columns = _grid(header, region, progress)
        intervals = -(-rows * columns // (progress.restart_interval or rows * columns))
        bounds, start = np.empty(intervals + 1, np.int32), extent.start + progress.start
        present, end = unstuff(data, start, extent.start + header.scan_end, intervals, stream, bounds)
        for index in range(progress.count if progress.first or not progress.refines else 0):
            build_table(tables[index], file, progress.huffman[index], progress)
        if present < intervals:
            return False
        if progress.first:
            component = progress.components[0]
            own = masks[mcus * (region.mcu_blocks - 3 + component) if component else 0 :]
            sound = _ac_scan(stream, bounds, tables[0], header, region, progress, coefficients, own, zeros)
        else:
            sound = _dc_scan(stream, bounds, tables, header, region, progress, coefficients)
        if not sound:
            return False
        position = end - extent.start
    if found != END:
        return False
    for component in range(header.components):
        for index in range(64):
            result[64 * component + index] = file[header.quantization[component] + index]
        header.quantization[component] = 64 * component
    header.scan_start = header.scan_end = _TABLE_BYTES
    return _cannot_overflow(coefficients[:-64], result, i64(region.mcu_blocks))


@traced
def _magnitude(coefficients: Memory, at: Value, tables: Memory, table: Value) -> Value:
    values = coefficients.load(at, 64).to(32, signed=True)
    sums = values.where(values > 0, values * -1) * tables.load(table, 64).to(32)
    while half := sums.lanes // 2:
        sums = sums.pick(range(half)) + sums.pick(range(half, 2 * half))
    return sums.lane(0)


@helper
def _cannot_overflow(coefficients: Any, tables: Bytes, mcu_blocks: int) -> bool:
    """Damage can make values so large that each IDCT wraps around in its own way."""
    most = 0
    for mcu in range(0, len(coefficients), 64 * mcu_blocks):
        for block in range(mcu_blocks):
            component = max(block - max(mcu_blocks - 3, 0), 0)
            most = max(most, _magnitude(coefficients, mcu + 64 * block, tables, 64 * component))
    return most <= _MOST_MAGNITUDE


@helper
def _is_luma_alone(progress: Any) -> bool:
    return bool(progress.count == 1 and progress.components[0] == 0)


@helper
def _grid(header: Any, region: Any, progress: Any) -> tuple[int, int]:
    """A scan goes MCU by MCU, or with one component block by block, and then leaves out those that only pad MCUs."""
    if _is_luma_alone(progress):
        return -(-i64(header.height) // 8), -(-i64(header.width) // 8)
    return i64(region.image_mcus // region.image_columns), i64(region.image_columns)


@helper
def _needed_rows(header: Any, region: Any, progress: Any) -> int:
    rows = i64(region.top + region.rows) * (header.luma_rows if _is_luma_alone(progress) else 1)
    return min(rows, _grid(header, region, progress)[0])


@helper
def _block_start(header: Any, region: Any, component: int, y: int, x: int) -> int:
    """Where a component's block has its coefficients; for one outside the region, the spare block."""
    down, across = (0, 0) if component else (i64(header.luma_rows) - 1, i64(header.luma_columns) - 1)
    row, column = (y >> down) - region.top, (x >> across) - region.left
    within = region.mcu_blocks - 3 + component if component else (y & down) << across | x & across
    if row < 0 or not 0 <= column < region.columns:
        row, column, within = i64(region.rows), 0, 0
    return i64(64 * ((row * region.columns + column) * region.mcu_blocks + within))


@helper
def _dc_scan(
    stream: Bytes, bounds: Any, tables: Any, header: Any, region: Any, progress: Any, coefficients: Any
) -> bool:
    columns, interval = _grid(header, region, progress)[1], progress.restart_interval or -1
    tall, wide = (i64(header.luma_rows), i64(header.luma_columns)) if progress.count > 1 else (1, 1)
    bit, limit, left, number = i64(0), i64(bounds[1]), interval, 0
    levels = 0, 0, 0  # of the scan's components, with the next one's first
    for y in range(_needed_rows(header, region, progress)):
        for x in range(columns):
            if not left:
                left, number, levels = interval, number + 1, (0, 0, 0)
                bit, limit = i64(bounds[number]), i64(bounds[number + 1])
            left -= 1
            for index in range(3):
                component, level = progress.components[index], levels[0]
                down, across = (1, 1) if component else (tall, wide)
                for block in range(down * across if index < progress.count else 0):
                    row, column = y * down + (block >> across - 1), x * across + (block & across - 1)
                    at = np.uint64(_block_start(header, region, component, row, column))
                    if progress.refines:
                        coefficients[at] |= one_bit(stream, bit) << progress.shift
                        bit += 1
                    else:
                        bit, difference = dc_difference(stream, bit, tables[index])
                        level += difference
                        coefficients[at] = level << progress.shift
                    if bit > limit:
                        return False
                levels = levels[1], levels[2], level
    return True


@helper
def _ac_scan(
    stream: Bytes,
    bounds: Any,
    table: Any,
    header: Any,
    region: Any,
    progress: Any,
    coefficients: Any,
    masks: NDArray[np.int64],
    zeros: Bytes,
) -> bool:
    columns, interval = _grid(header, region, progress)[1], progress.restart_interval or -1
    component, band, refines = progress.components[0], (progress.first, progress.last, progress.shift), progress.refines
    in_band, spare = (2 << band[1]) - (1 << band[0]), len(coefficients) - 64
    bit, limit, left, number, ended = i64(0), i64(bounds[1]), interval, 0, i64(0)
    for y in range(_needed_rows(header, region, progress)):
        for x in range(columns):
            if not left:
                left, number, ended = interval, number + 1, 0
                bit, limit = i64(bounds[number]), i64(bounds[number + 1])
            left, own = left - 1, np.uint64(y * columns + x)
            old = masks[own]
            if ended and not (refines and old & in_band):
                ended -= 1
                continue
            at = _block_start(header, region, component, y, x)
            if refines:
                bit, new, ended, corrections = next_bits(stream, bit, table, band, coefficients, at, old, ended, zeros)
                if at != spare:
                    correct(coefficients, at, old & in_band, corrections, band[2])
            else:
                bit, new, ended = first_bits(stream, bit, table, band, coefficients, at)
            masks[own], ended = old | new, ended - 1
            if bit > limit:
                return False
    return True
