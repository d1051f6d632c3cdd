"""Decodes the region's coefficients in short runs, several at a time, and hands each run to the IDCT.

`huffman_sync` has found every block sound, in this epoch or an earlier one, so nothing can fail here.
"""

from functools import reduce
from operator import and_, or_
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.backends.cpu.entries import entry_spacing, found_start, remembered_start
from gpuloader.backends.cpu.huffman import Bytes, close_window, open_window, peek, read_long_symbol
from gpuloader.backends.cpu.huffman_states import (
    FAST_BITS,
    LANES,
    MCU_STEP,
    PAIR_TABLE,
    RESUME,
    RUN_BLOCK,
    RUN_MCUS,
    RUN_VALUES,
    SHORT,
    SHORT_BITS,
    STALL,
    STEPS,
    TABLE,
    TARGET,
)
from gpuloader.backends.cpu.idct import idct_run, load_quantization
from gpuloader.backends.entry_points import Words
from gpuloader.core.jit import helper, i64
from gpuloader.core.simd import Memory, Value, do_while, traced

# Rows of the lanes' state. A lane with no MCUs is idle. A run may start left of the region, at a negative column.
_BIT, _STATE, _CURSOR, _STOP, _ROW, _COLUMN, _MCUS, _Y, _CB, _CR, LANE_WORDS = range(0, 11 * LANES, LANES)


def _step(tables: Memory, runs: Memory, cursor: Value, state: Value, window: Value) -> tuple[Value, Value]:
    """One symbol or a pair. For one, the first store is in vain."""
    table = tables[state + PAIR_TABLE]
    entry = tables[table + window.shift_in_zeros(64 - FAST_BITS)]
    first = tables[table + SHORT + window.shift_in_zeros(64 - SHORT_BITS)]
    runs[cursor + tables[state + (first & 255) + TARGET]] = first >> 16
    state += entry >> 8 & 255
    runs[cursor + tables[state + TARGET]] = window.shift_in_zeros(entry * -1 & 63) + (entry >> 16)
    return state, window << (entry & 63)


@traced
def _decode(stream: Memory, tables: Memory, lanes: Memory, runs: Memory) -> None:
    """Run all lanes until one stalls or reaches its stop. They go two by two, since no more fit the registers."""

    def one_round(unused: list[Value]) -> tuple[list[Value], Value]:
        distances, states = [], []
        for first in range(0, LANES, 2):
            bits, own, cursors = ([lanes[row + first], lanes[row + first + 1]] for row in (_BIT, _STATE, _CURSOR))
            windows = [open_window(stream, bit) for bit in bits]
            for i in [0, 1] * STEPS:
                own[i], windows[i] = _step(tables, runs, cursors[i], own[i], windows[i])
            for i, lane in enumerate((first, first + 1)):
                lanes[_BIT + lane] = close_window(bits[i], windows[i])
                lanes[_CURSOR + lane] = cursor = cursors[i] + tables[own[i] + MCU_STEP]
                lanes[_STATE + lane] = state = tables[own[i] + RESUME]
                distances.append(cursor - lanes[_STOP + lane])
                states.append(state)
        return unused, (reduce(or_, states) & STALL).equals(0) & (reduce(and_, distances) < 0)

    do_while([lanes.constant(0)], one_round)


@helper
def _start_run(work: Any, lane: int, first_state: int, region: Any, entries: Words, row: int, column: int) -> int:
    """From the last known start before this MCU. Returns the column after the run, which a restart marker ends too."""
    spacing, interval_mcus = entry_spacing(region) if len(entries) else 1, region.interval_blocks // region.mcu_blocks
    y, x = region.top + row, region.left + column
    mcu = y * region.image_columns + x
    interval, within = mcu // interval_mcus, mcu % interval_mcus
    early = min(x & spacing - 1, within)
    if early == within:
        start = i64(work.bounds[interval]), 0, 0, 0
    elif len(entries):
        start = remembered_start(entries[y * -(-region.image_columns // spacing) + x // spacing])
    else:
        start = found_start(work, mcu, i64(region.mcu_blocks))
    end = min(x - early + RUN_MCUS & -spacing, region.left + region.columns, x - within + interval_mcus)
    lanes, mcus = work.lanes, end - x + early
    lanes[_BIT + lane], lanes[_Y + lane], lanes[_CB + lane], lanes[_CR + lane] = start
    lanes[_STATE + lane], lanes[_CURSOR + lane] = first_state, lane * RUN_VALUES
    lanes[_STOP + lane] = lane * RUN_VALUES + 8 * mcus
    lanes[_ROW + lane], lanes[_COLUMN + lane], lanes[_MCUS + lane] = row, column - early, mcus
    return i64(end - region.left)


@helper
def _sum_dc(run: NDArray[np.int16], mcu_blocks: int, mcus: int, before: tuple[int, int, int]) -> None:
    """Turn a run's DC differences into values."""
    luma_blocks, (y, cb, cr) = max(mcu_blocks - 2, 1), before
    for mcu in range(0, 8 * mcus, 8):
        for at in range(mcu, luma_blocks * RUN_BLOCK, RUN_BLOCK):
            y += run[np.uint64(at)]
            run[np.uint64(at)] = y
        if mcu_blocks > 1:
            blue, red = np.uint64(mcu + luma_blocks * RUN_BLOCK), np.uint64(mcu + (luma_blocks + 1) * RUN_BLOCK)
            cb, cr = cb + run[blue], cr + run[red]
            run[blue], run[red] = cb, cr


@helper
def huffman_decode(work: Any, file: Bytes, first_state: int, header: Any, region: Any, entries: Words) -> None:
    """Fill `work.planes`. Without `entries`, runs start where `huffman_sync` says."""
    stream, tables, lanes, runs = work.stream, work.tables, work.lanes, work.runs
    load_quantization(work.quantization, file, header)
    for lane in range(LANES):
        lanes[_MCUS + lane] = 0
    row = column = i64(0)
    while True:
        busy = -1
        for lane in range(LANES):
            if not lanes[_MCUS + lane] and row < region.rows:
                column = _start_run(work, lane, first_state, region, entries, row, column)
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
            if lanes[_CURSOR + lane] >= lanes[_STOP + lane]:
                place = lanes[_ROW + lane], lanes[_COLUMN + lane]
                before = lanes[_Y + lane], lanes[_CB + lane], lanes[_CR + lane]
                _sum_dc(runs[lane * RUN_VALUES :], i64(region.mcu_blocks), lanes[_MCUS + lane], before)
                idct_run(
                    (runs, work.quantization, work.planes),
                    lane * RUN_VALUES,
                    header,
                    region,
                    place,
                    lanes[_MCUS + lane],
                )
                lanes[_MCUS + lane] = 0
