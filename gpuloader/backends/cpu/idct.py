"""Turns runs of coefficients into planes of samples, four blocks at a time.

The arithmetic is the Independent JPEG Group's accurate integer IDCT (after Loeffler, Ligtenberg and Moschytz),
which is libjpeg-turbo's default and so Pillow's. This work is based in part on theirs. Its products are
multiplied out here, so that every term is a pair of 16-bit products. Drafts have their reduced IDCTs.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.backends.cpu.huffman_states import RUN_BLOCK, RUN_MCUS, RUN_ROW, ZIGZAG
from gpuloader.backends.cpu.planes import BAND, row_start
from gpuloader.core.jit import helper, i64
from gpuloader.core.simd import Memory, Value, dot, pack, traced, transpose

SPARE_BYTES = 16 * BAND  # behind the planes
_BLOCKS = 4  # each takes 128 bits of a vector
_ODD = {  # by the size of the result, for each output of its first half: the factors of frequencies (1, 5) and (3, 7)
    8: [
        ((11363, 6437), (9633, 2260)),
        ((9633, -11362), (-2259, -6436)),
        ((6437, 2261), (-11362, 9633)),
        ((2260, 9633), (-6436, -11363)),
    ],
    4: [((20995, -4926), (7373, -4176)), ((8697, 11893), (-17799, -1730))],
    2: [((29692, 6967), (-10426, -5906))],
    1: [((0, 0), (0, 0))],
}
_QUANTIZATION_PLACES = ZIGZAG // RUN_ROW * 8 + ZIGZAG % RUN_ROW


def _transform(pairs: list[Value], shift: int, size: int) -> list[Value]:
    """Eight 32-bit outputs from the four pairs of frequencies. For a smaller `size` they repeat."""
    odd = [dot(pairs[2], first) + dot(pairs[3], second) for first, second in _ODD[size]]
    if size == 8:
        difference = dot(pairs[0], (8192, -8192)) + (1 << shift - 1)
        total = difference + dot(pairs[0], (0, 16384))  # with two equal factors, LLVM would take a longer way
        outer, inner = dot(pairs[1], (10703, 4433)), dot(pairs[1], (4433, -10704))
        even = [total + outer, difference + inner, difference - inner, total - outer]
    else:
        extra = {4: 1, 2: 2, 1: 0}[size]  # bits of fraction
        shift += extra
        level, outer = (dot(pairs[0], (8192, 0)) << extra) + (1 << shift - 1), dot(pairs[1], (15137, -6270))
        even = [level + outer, level - outer] if size == 4 else [level]
    halves = list(zip(even, odd, strict=True))
    outputs = [a + b >> shift for a, b in halves] + [a - b >> shift for a, b in reversed(halves)]
    return outputs * (8 // len(outputs))


def _idct_to(size: int) -> Callable[..., int]:
    def idct(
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
        rows = list(map(pack, _transform(rows[0::2], 11, size), _transform(rows[1::2], 11, size)))
        upper = _transform(transpose(rows[:4], 32), 18, size)
        columns = list(map(pack, upper, _transform(transpose(rows[4:], 32), 18, size) if size == 8 else upper))
        samples = [(pack(columns[i], columns[i + 1]) ^ -128).split(64) for i in range(0, size, 2)]
        # Through memory, since taking vectors apart would hold up the same units as the arithmetic.
        for index, each in enumerate(samples):
            planes.store(spare + 8 * BAND + 64 * index, each)
        for block in range(_BLOCKS):
            target = (corner + step * block).where((first < block + 1) & (end > block), spare)
            for column in range(size):
                planes.store(
                    target + column * BAND,
                    planes.load(spare + 8 * BAND + 64 * (column // 2) + 16 * block + column % 2 * 8, 0, 8 * size),
                )

    return traced(idct)


_idct_8, _idct_4, _idct_2, _idct_1 = map(_idct_to, (8, 4, 2, 1))


@traced
def _spread(runs: Memory, at: Value, coefficients: Memory, start: Value) -> None:
    """Put a block in zigzag order into a run."""
    block = coefficients.load(start, 64, 16)
    for row, indices in enumerate(np.argsort(ZIGZAG).reshape(8, 8).tolist()):
        runs.store(at + row * RUN_ROW, block.pick(indices))


@helper
def load_quantization(quantization: NDArray[np.int16], file: NDArray[np.uint8], header: Any) -> None:
    for component in range(header.components):
        for index in range(64):
            quantization[64 * component + _QUANTIZATION_PLACES[index]] = file[header.quantization[component] + index]


@helper
def idct_run(memory: Any, start: int, header: Any, region: Any, place: tuple[int, int], mcus: int) -> None:
    """`memory` is the runs, the quantization and the planes, and `place` that of the run's first MCU in the region."""
    (runs, quantization, planes), (row, column), mcu_blocks = memory, place, i64(region.mcu_blocks)
    spare = len(planes) - SPARE_BYTES
    for block in range(mcu_blocks):
        component, across = max(block - header.luma_rows * header.luma_columns + 1, 0), 1
        y, x = row, column
        if component == 0:
            across = i64(header.luma_columns)
            y, x = row * header.luma_rows + (block >> across - 1), column * across + (block & across - 1)
        size = region.chroma_size if component else region.luma_size
        corner, step = row_start(header, region, component, size * y) + size * BAND * x, size * BAND * across
        for mcu in range(0, mcus, _BLOCKS):
            source = runs, start + block * RUN_BLOCK + 8 * mcu, quantization, 64 * component
            arguments = (*source, planes, corner + mcu * step, step, -column - mcu, mcus - mcu, spare)
            if size == 8:
                _idct_8(*arguments)
            elif size == 4:
                _idct_4(*arguments)
            elif size == 2:
                _idct_2(*arguments)
            else:
                _idct_1(*arguments)


@helper
def idct_region(work: Any, data: NDArray[np.uint8], header: Any, region: Any) -> None:
    """From what `decode_progressive` has made."""
    load_quantization(work.quantization, data, header)
    start = i64(header.scan_start)
    for row in range(region.rows):
        for column in range(0, i64(region.columns), RUN_MCUS):
            mcus = min(RUN_MCUS, region.columns - column)
            for mcu in range(mcus):
                for block in range(region.mcu_blocks):
                    _spread(work.runs, block * RUN_BLOCK + 8 * mcu, data, start)
                    start += 128
            idct_run((work.runs, work.quantization, work.planes), i64(0), header, region, (i64(row), column), mcus)
