"""Decodes the region's coefficients in short runs, several at a time, and hands each run to the IDCT.

`huffman_sync` has found every block sound, so nothing can fail here.
"""

from functools import reduce
from operator import and_, or_
from typing import Any

from gpuloader.backends.cpu.huffman import Bytes, close_window, open_window, peek, read_long_symbol
from gpuloader.backends.cpu.huffman_states import (
    FAST_BITS,
    LANES,
    MCU_STEP,
    RESUME,
    RUN_MCUS,
    RUN_VALUES,
    STALL,
    STEPS,
    TABLE,
    TARGET,
)
from gpuloader.backends.cpu.idct import idct_run, load_quantization
from gpuloader.backends.cpu.simd import Memory, Value, do_while, traced
from gpuloader.core.jit import helper, i64

# Rows of the lanes' state. A lane with no MCUs is idle.
_BIT, _STATE, _CURSOR, _STOP, _ROW, _COLUMN, _MCUS = range(0, 7 * LANES, LANES)


@traced
def _decode(stream: Memory, tables: Memory, lanes: Memory, runs: Memory) -> None:
    """Run all lanes until one stalls or reaches its stop."""

    def one_round(values: list[Value]) -> tuple[list[Value], Value]:
        bits, states, cursors = (values[row : row + LANES] for row in (_BIT, _STATE, _CURSOR))
        windows = [open_window(stream, bit) for bit in bits]
        for _ in range(STEPS):
            for lane, window in enumerate(windows):
                entry = tables[tables[states[lane] + TABLE] + window.shift_in_zeros(64 - FAST_BITS)]
                states[lane] += entry >> 8 & 255
                value = window.shift_in_zeros(entry * -1 & 63) + (entry >> 16)
                runs[cursors[lane] + tables[states[lane] + TARGET]] = value
                windows[lane] <<= entry & 63
        for lane in range(LANES):
            bits[lane] = close_window(bits[lane], windows[lane])
            cursors[lane] += tables[states[lane] + MCU_STEP]
            states[lane] = tables[states[lane] + RESUME]
        distances = reduce(and_, (bit - lanes[_STOP + lane] for lane, bit in enumerate(bits)))
        return bits + states + cursors, (reduce(or_, states) & STALL).equals(0) & (distances < 0)

    for index, value in enumerate(do_while([lanes[index] for index in range(_STOP)], one_round)):
        lanes[index] = value


@helper
def _start_run(work: Any, lane: int, first_state: int, region: Any, row: int, column: int) -> int:
    """Returns the run's MCUs. It ends at a restart marker, where the bits do not follow on."""
    block = ((region.top + row) * region.image_columns + region.left + column) * region.mcu_blocks
    interval, within = block // region.interval_blocks, block % region.interval_blocks
    mcus = min(RUN_MCUS, region.columns - column, (region.interval_blocks - within) // region.mcu_blocks)
    lanes = work.lanes
    lanes[_BIT + lane] = work.ends[block - 1] if within else work.bounds[interval]
    lanes[_STOP + lane] = work.ends[block + mcus * region.mcu_blocks - 1]
    lanes[_STATE + lane], lanes[_CURSOR + lane] = first_state, lane * RUN_VALUES
    lanes[_ROW + lane], lanes[_COLUMN + lane], lanes[_MCUS + lane] = row, column, mcus
    return i64(mcus)


@helper
def huffman_decode(work: Any, file: Bytes, first_state: int, header: Any, region: Any) -> None:
    """Fill `work.planes`."""
    stream, tables, lanes, runs = work.stream, work.tables, work.lanes, work.runs
    load_quantization(work.quantization, file, header)
    for lane in range(LANES):
        lanes[_MCUS + lane] = 0
    row = column = i64(0)
    while True:
        busy = -1
        for lane in range(LANES):
            if not lanes[_MCUS + lane] and row < region.rows:
                column += _start_run(work, lane, first_state, region, row, column)
                if column == region.columns:
                    row, column = row + 1, 0
            busy = lane if lanes[_MCUS + lane] else busy
        if busy < 0:
            return
        for lane in range(LANES):
            if not lanes[_MCUS + lane]:  # an idle lane repeats a busy one's work, which is harmless
                for field in _BIT, _STATE, _CURSOR, _STOP:
                    lanes[field + lane] = lanes[field + busy]
        _decode(stream, tables, lanes, runs)
        for lane in range(LANES):
            state, bit = lanes[_STATE + lane], lanes[_BIT + lane]
            if not lanes[_MCUS + lane]:
                continue
            if state & STALL:
                bits, advance, value = read_long_symbol(tables, file, i64(tables[TABLE + state]), peek(stream, bit))
                state, bit = state - STALL + advance, bit + bits
                runs[lanes[_CURSOR + lane] + tables[TARGET + state]] = value
                lanes[_STATE + lane], lanes[_BIT + lane] = tables[RESUME + state], bit
                lanes[_CURSOR + lane] += tables[MCU_STEP + state]
            if bit >= lanes[_STOP + lane]:
                place = lanes[_ROW + lane], lanes[_COLUMN + lane]
                idct_run(work, lane * RUN_VALUES, header, region, place, lanes[_MCUS + lane])
                lanes[_MCUS + lane] = 0
