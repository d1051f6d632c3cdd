"""Turns runs of coefficients into planes of samples, four blocks at a time.

The arithmetic is the Independent JPEG Group's accurate integer IDCT (after Loeffler, Ligtenberg and Moschytz),
which is libjpeg-turbo's default and so Pillow's. This work is based in part on theirs. Its products are
multiplied out here, so that every term is a pair of 16-bit products.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.backends.cpu.huffman_states import RUN_BLOCK, RUN_ROW, ZIGZAG
from gpuloader.backends.cpu.planes import BAND, row_start
from gpuloader.backends.cpu.simd import Memory, Value, pack, traced, transpose
from gpuloader.core.jit import helper, i64

SPARE_BYTES = 8 * BAND  # behind the planes
_BLOCKS = 4  # each takes 128 bits of a vector
_ODD = (  # for each output, the factors of frequencies (1, 5) and (3, 7)
    ((11363, 6437), (9633, 2260)),
    ((9633, -11362), (-2259, -6436)),
    ((6437, 2261), (-11362, 9633)),
    ((2260, 9633), (-6436, -11363)),
)
_QUANTIZATION_PLACES = ZIGZAG // RUN_ROW * 8 + ZIGZAG % RUN_ROW


def _dot(pairs: Value, factors: tuple[int, int]) -> Value:
    """LLVM knows this shape as x86's pmaddwd."""
    products = pairs.to(32, signed=True) * pairs.like(factors).to(32, signed=True)
    return products.pick(range(0, pairs.lanes, 2)) + products.pick(range(1, pairs.lanes, 2))


def _transform(pairs: list[Value], shift: int) -> list[Value]:
    """Eight 32-bit outputs from the four pairs of frequencies."""
    total, difference = (_dot(pairs[0], (8192, sign * 8192)) + (1 << shift - 1) for sign in (1, -1))
    outer, inner = _dot(pairs[1], (10703, 4433)), _dot(pairs[1], (4433, -10704))
    even = total + outer, difference + inner, difference - inner, total - outer
    odd = [_dot(pairs[2], first) + _dot(pairs[3], second) for first, second in _ODD]
    return [even[i] + odd[i] >> shift for i in range(4)] + [even[i] - odd[i] >> shift for i in (3, 2, 1, 0)]


@traced
def _idct(
    runs: Memory,
    at: Value,
    quantization: Memory,
    table: Value,
    planes: Memory,
    corner: Value,
    step: Value,
    first: Value,
    end: Value,
    spare: Value,
) -> None:
    """Blocks lie `step` apart in the plane. Those outside `first` to `end` go to `spare`. It zeroes its input."""
    rows = []
    for row in range(8):
        values = runs.load(at + row * RUN_ROW, 8 * _BLOCKS)
        runs.store(at + row * RUN_ROW, values.like(0))
        rows.append(values * quantization.load(table + 8 * row, 8).pick(list(range(8)) * _BLOCKS))
    rows = list(map(pack, _transform(rows[0::2], 11), _transform(rows[1::2], 11)))
    columns = list(map(pack, _transform(transpose(rows[:4], 32), 18), _transform(transpose(rows[4:], 32), 18)))
    samples = [(pack(columns[i], columns[i + 1]) ^ -128).split(64) for i in range(0, 8, 2)]
    for block in range(_BLOCKS):
        target = (corner + step * block).where((first < block + 1) & (end > block), spare)
        for column in range(8):
            planes.store(target + column * BAND, samples[column // 2].lane(2 * block + column % 2))


@helper
def load_quantization(quantization: NDArray[np.int16], file: NDArray[np.uint8], header: Any) -> None:
    for component in range(header.components):
        for index in range(64):
            quantization[64 * component + _QUANTIZATION_PLACES[index]] = file[header.quantization[component] + index]


@helper
def idct_run(work: Any, start: int, header: Any, region: Any, place: tuple[int, int], mcus: int) -> None:
    """`place` is the row and column of the run's first MCU in the region. The run is left zeroed."""
    runs, row, column, mcu_blocks = work.runs, place[0], place[1], i64(region.mcu_blocks)
    spare = len(work.planes) - SPARE_BYTES
    for block in range(mcu_blocks):
        component, across = max(block - header.luma_rows * header.luma_columns + 1, 0), 1
        y, x = row, column
        if component == 0:
            across = i64(header.luma_columns)
            y, x = row * header.luma_rows + (block >> across - 1), column * across + (block & across - 1)
        corner, step = row_start(header, region, component, 8 * y) + 8 * BAND * x, 8 * BAND * across
        for mcu in range(0, mcus, _BLOCKS):
            at = start + block * RUN_BLOCK + 8 * mcu
            target, table = corner + mcu * step, 64 * component
            _idct(runs, at, work.quantization, table, work.planes, target, step, -column - mcu, mcus - mcu, spare)
