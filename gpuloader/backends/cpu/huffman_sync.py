"""Finds where each block ends and what its DC value is.

Like the CUDA kernel, it lets lanes skip through pieces of the scan from guessed starts. Huffman codes tend to
fall into step by themselves, so the true walk soon meets a lane's block boundaries and can adopt the rest.
"""

from functools import reduce
from operator import or_
from typing import Any

import numpy as np

from gpuloader.backends.cpu.huffman import Bytes, Tables, close_window, open_window, peek, read_long_symbol, read_symbol
from gpuloader.backends.cpu.huffman_states import (
    BLOCK_STEP,
    FAST_BITS,
    LANES,
    RESUME,
    SLOTS,
    STALL,
    STEPS,
    TABLE,
    WALK_TABLE,
)
from gpuloader.core.jit import helper, i64
from gpuloader.core.simd import Memory, Value, do_while, traced

LANE_MARKS = 1 << 14  # block boundaries that a lane can note
_MIN_SPAN_BITS, _MAX_PIECE_BITS, _OVERLAP_BITS = 6000, 1 << 18, 768
_ROUNDS = 32  # between looks at the lanes

# Rows of the lanes' state.
_BIT, _STATE, _CURSOR, _GOAL, _BAD_BIT = range(0, 5 * LANES, LANES)


@traced
def _skip(stream: Memory, tables: Memory, lanes: Memory, marks: Memory) -> None:
    """Run all lanes for some rounds, or until one stalls. Each block's mark ends up as its last bit."""

    def one_round(values: list[Value]) -> tuple[list[Value], Value]:
        bits, states, cursors = (values[row : row + LANES] for row in (_BIT, _STATE, _CURSOR))
        windows = [open_window(stream, bit) for bit in bits]
        for _ in range(STEPS):
            for lane in range(LANES):
                entry = tables[tables[states[lane] + WALK_TABLE] + windows[lane].shift_in_zeros(64 - FAST_BITS)]
                states[lane] += entry >> 8 & 255
                windows[lane] <<= entry & 63
        for lane in range(LANES):
            bits[lane] = marks[cursors[lane]] = close_window(bits[lane], windows[lane])
            cursors[lane] += tables[states[lane] + BLOCK_STEP]
            states[lane] = tables[states[lane] + RESUME]
        rounds = values[-1]
        return [*bits, *states, *cursors, rounds - 1], (reduce(or_, states) & STALL).equals(0) & (rounds > 1)

    start = [lanes[index] for index in range(_GOAL)]
    for index, value in enumerate(do_while([*start, start[0].like(_ROUNDS)], one_round)[:-1]):
        lanes[index] = value


@helper
def _run_lanes(work: Any, file: Bytes, limit: int) -> None:
    tables, lanes = work.tables, work.lanes
    while True:
        _skip(work.stream, tables, lanes, work.marks)
        all_there, must_stop = True, False
        for lane in range(LANES):
            state, bit = lanes[_STATE + lane], lanes[_BIT + lane]
            if state & STALL:
                bits, advance, _ = read_long_symbol(tables, file, i64(tables[TABLE + state]), peek(work.stream, bit))
                if bits == 0:
                    bits = 16
                    if bit + bits <= limit:  # otherwise the block is seen to run out
                        lanes[_BAD_BIT + lane] = bit
                state += advance - STALL
                lanes[_BIT + lane] = work.marks[lanes[_CURSOR + lane]] = bit + bits
                lanes[_STATE + lane] = tables[RESUME + state]
                lanes[_CURSOR + lane] += tables[BLOCK_STEP + state]
            all_there &= bit >= lanes[_GOAL + lane]
            must_stop |= bit >= limit or lanes[_CURSOR + lane] + _ROUNDS + 1 >= (lane + 1) * LANE_MARKS
        if all_there or must_stop:
            return


@helper
def _skip_block(stream: Bytes, tables: Tables, file: Bytes, state: int, bit: int) -> int:
    """The block's last bit, or a number beyond any limit if it has a bad code."""
    while state % SLOTS < 64:
        bits, advance, _ = read_symbol(tables, file, i64(tables[TABLE + state]), peek(stream, bit))
        if bits == 0:
            return 1 << 40
        bit, state = bit + bits, state + advance
    return bit


@helper
def _find_ends(work: Any, file: Bytes, first_state: int, region: Any, interval: int, wanted: int) -> bool:
    stream, tables, lanes, marks, ends = work.stream, work.tables, work.lanes, work.marks, work.ends
    mcu_blocks, block = i64(region.mcu_blocks), interval * region.interval_blocks
    last = min(block + region.interval_blocks, region.image_mcus * mcu_blocks)
    bit, limit = i64(work.bounds[interval]), i64(work.bounds[interval + 1])
    lane, mark, first_phase = LANES, 0, 0
    while block < wanted and bit <= limit:
        phase = block % mcu_blocks
        span = (limit - bit) * (wanted - block) // (last - block) if lane == LANES else 0
        if span >= _MIN_SPAN_BITS:
            # A guess at the bits still needed; too few only cost another turn, too many are wasted.
            piece = min((span if wanted == last else span * 7 // 8) // LANES, _MAX_PIECE_BITS)
            for each in range(LANES):
                lanes[_BIT + each] = marks[each * LANE_MARKS] = bit + each * piece
                lanes[_STATE + each], lanes[_CURSOR + each] = (
                    first_state + phase * SLOTS,
                    each * LANE_MARKS + 1,
                )
                lanes[_GOAL + each] = bit + (each + 1) * piece + (_OVERLAP_BITS if each + 1 < LANES else 0)
                lanes[_BAD_BIT + each] = -1
            _run_lanes(work, file, limit)
            lane, mark, first_phase = 0, 0, phase
        if lane < LANES:
            end = lanes[_CURSOR + lane]
            while mark < end and marks[mark] < bit:
                mark += 1
            in_step = mark < end - 1 and marks[mark] == bit and bit > lanes[_BAD_BIT + lane]
            adopted = in_step and (first_phase + mark - lane * LANE_MARKS) % mcu_blocks == phase
            if adopted:
                count = min(end - 1 - mark, wanted - block)
                source, target = marks[mark + 1 :], ends[block:]
                for index in range(count):
                    target[index] = source[index]
                block, bit = block + count, i64(source[count - 1])
            if adopted or mark >= end - 1:
                lane, mark = lane + 1, (lane + 1) * LANE_MARKS
            if adopted:
                continue
        bit = _skip_block(stream, tables, file, first_state + phase * SLOTS, bit)
        ends[block] = bit
        block += 1
    return bit <= limit


@helper
def _sum_dc(work: Any, file: Bytes, first_state: int, region: Any, interval: int, wanted: int) -> None:
    stream, tables, mcu_blocks = work.stream, work.tables, i64(region.mcu_blocks)
    first = interval * region.interval_blocks
    ends, values = work.ends[first:wanted], work.dc[first:wanted]
    luma_blocks = max(mcu_blocks - 2, 1)
    for phase in range(mcu_blocks):
        table = i64(tables[TABLE + first_state + phase * SLOTS])
        for block in range(phase, len(ends), mcu_blocks):
            bit = ends[np.uint64(block - 1)] if block else work.bounds[interval]
            values[np.uint64(block)] = read_symbol(tables, file, table, peek(stream, bit))[2]
    y = cb = cr = 0
    for start in range(0, len(ends), mcu_blocks):
        for block in range(start, start + luma_blocks):
            y += values[np.uint64(block)]
            values[np.uint64(block)] = y
        if mcu_blocks > 1:
            chroma = np.uint64(start + luma_blocks)
            cb, cr = cb + values[chroma], cr + values[chroma + np.uint64(1)]
            values[chroma], values[chroma + np.uint64(1)] = cb, cr


@helper
def huffman_sync(work: Any, file: Bytes, first_state: int, region: Any, intervals: int, blocks: int) -> bool:
    """Fill `work.ends` and `work.dc` for the first `blocks`. False if the data fails or runs out before their end."""
    needed = -(-blocks // region.interval_blocks)
    if needed > intervals:
        return False
    for interval in range(needed):
        wanted = min((interval + 1) * region.interval_blocks, blocks)
        if not _find_ends(work, file, first_state, region, interval, wanted):
            return False
        _sum_dc(work, file, first_state, region, interval, wanted)
    return True
