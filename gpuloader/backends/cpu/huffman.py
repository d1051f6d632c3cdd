"""Builds a file's Huffman tables, and decodes one symbol at a time where the lanes cannot."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.backends.cpu.huffman_states import (
    FAST,
    FAST_BITS,
    FAST_SIZE,
    FIRSTS,
    JOINT,
    JOINT_SIZE,
    LIMITS,
    MAX_JOINT_ADVANCE,
    MAX_STEP_BITS,
    PAIRS,
    SHORT,
    SHORT_BITS,
    STALL,
    STALLED,
    first_state,
)
from gpuloader.core.jit import helper, i64
from gpuloader.core.simd import Memory, Value, do_while, traced

Bytes = NDArray[np.uint8]
Tables = NDArray[np.uint32]


@traced
def _fill(tables: Memory, start: Value, end: Value, entry: Value) -> None:
    """It overruns, so tables are written from front to back."""
    entries = entry.to(32).split(32).pick([0] * 16)

    def store(state: list[Value]) -> tuple[list[Value], Value]:
        tables.store(state[0], entries)
        return [state[0] + 16], state[0] + 16 < end

    do_while([start], store)


@traced
def _join(tables: Memory, start: Value, source: Value, count: Value, entry: Value) -> None:
    """`entry` followed by each entry of a narrower table, where the two may be taken in one step."""

    def store(state: list[Value]) -> tuple[list[Value], Value]:
        joint = tables.load(source + state[0], 16) + entry
        fits = (joint & 255 < MAX_STEP_BITS + 1) & (joint >> 8 & 63 < MAX_JOINT_ADVANCE + 1)
        tables.store(start + state[0], joint.where(fits, entry))
        return [state[0] + 16], state[0] + 16 < count

    do_while([count.like(0)], store)


@helper
def _advance(table: int, symbol: int) -> int:
    if table % 2 == 0:
        return 1
    return (symbol >> 4) + 1 if symbol & 15 or symbol == 0xF0 else 64


@helper
def _build_fast(tables: Tables, table: int, file: Bytes, counts: int) -> None:
    """A value is the code with its value bits, as a number, plus an offset that its first bit selects."""
    base, code, position = FAST + table * FAST_SIZE, 0, counts + 16
    filled = base
    for length in range(1, 17):
        count = i64(file[counts + length - 1])
        tables[LIMITS + 17 * table + length] = code + count << 16 - length
        tables[FIRSTS + 17 * table + length] = position - code + (1 << 16)
        for index in range(count if length <= FAST_BITS else 0):
            symbol, span = i64(file[position + index]), 1 << FAST_BITS - length
            size = symbol & 15
            step, offset = length + size | _advance(table, symbol) << 8, -(code + index << size)
            if length + size > MAX_STEP_BITS or (size and span == 1):
                _fill(tables, filled, filled + span, STALLED)
            else:
                _fill(tables, filled, filled + span, step | offset - (1 << size) + 1 << 16)
                if size:
                    _fill(tables, filled + span // 2, filled + span, step | offset << 16)
            filled += span
        code, position = 2 * (code + count), position + count
    _fill(tables, filled, base + (1 << FAST_BITS), STALLED)


@helper
def _build_joint(tables: Tables, component: int, file: Bytes, counts: int) -> None:
    """The table for `width` bits starts at 1 << width, and is made of the narrower ones."""
    base = JOINT + component * JOINT_SIZE
    for width in range(FAST_BITS + 1):
        filled, position = base + (1 << width), counts + 16
        nothing = STALLED if width == FAST_BITS else 0
        for length in range(1, width + 1):
            for _ in range(file[counts + length - 1]):
                symbol, end = i64(file[position]), filled + (1 << width - length)
                bits, advance = length + (symbol & 15), _advance(1, symbol)
                if bits >= width or advance > MAX_JOINT_ADVANCE:
                    _fill(tables, filled, end, bits | advance << 8 if bits <= MAX_STEP_BITS else nothing)
                else:
                    rest = 1 << width - bits
                    for start in range(filled, end, rest):
                        _join(tables, start, base + rest, rest, bits | advance << 8)
                filled, position = end, position + 1
        _fill(tables, filled, base + (2 << width), nothing)


@traced
def _halve(tables: Memory, start: Value, source: Value, count: Value) -> None:
    """The table for one bit less. It keeps the entries for which that bit does not matter."""

    def store(state: list[Value]) -> tuple[list[Value], Value]:
        both = tables.load(source + 2 * state[0], 32)
        even, odd = both.pick(range(0, 32, 2)), both.pick(range(1, 32, 2))
        tables.store(start + state[0], even.where(even.equals(odd), STALLED))
        return [state[0] + 16], state[0] + 16 < count

    do_while([count.like(0)], store)


@traced
def _pair(tables: Memory, start: Value, source: Value, count: Value, entry: Value, code: Value) -> None:
    """As `_join`, but each pair keeps the second symbol's value. `code` is all the bits of the first."""

    def store(state: list[Value]) -> tuple[list[Value], Value]:
        second = tables.load(source + state[0], 16)
        pair = second + (entry & 0xFFFF) - (second.like(code << 16) << (second & 31))
        fits = (second & 255 > 0) & (pair & 255 < MAX_STEP_BITS + 1)
        tables.store(start + state[0], pair.where(fits, entry))
        return [state[0] + 16], state[0] + 16 < count

    do_while([count.like(0)], store)


@helper
def _build_pairs(tables: Tables, component: int) -> None:
    """The joint tables' room holds the AC table for fewer bits meanwhile, with each halving behind the last."""
    source, narrower = FAST + (2 * component + 1) * FAST_SIZE, JOINT + component * JOINT_SIZE + (1 << FAST_BITS)
    for bits in range(1, SHORT_BITS + 1):
        _halve(tables, narrower - (2 << FAST_BITS - bits), source, 1 << FAST_BITS - bits)
        source = narrower - (2 << FAST_BITS - bits)
    for table in range(2 * component, 2 * component + 2):
        single, pairs, prefix = FAST + table * FAST_SIZE, PAIRS + table * FAST_SIZE, 0
        while prefix < 1 << SHORT_BITS:
            first = prefix << FAST_BITS - SHORT_BITS
            entry = i64(tables[np.uint64(single + first)])
            bits, advance, short = entry & 255, entry >> 8 & 255, STALL
            if not 0 < bits <= SHORT_BITS:
                bits = SHORT_BITS
                _copy(tables, pairs + first, single + first)
            elif advance > MAX_JOINT_ADVANCE:
                _fill(tables, pairs + first, pairs + first + (1 << FAST_BITS - bits), entry)
            else:
                code, rest = prefix >> SHORT_BITS - bits, 1 << FAST_BITS - bits
                _pair(tables, pairs + first, narrower - 2 * rest, rest, entry, code)
                short = advance | code + (entry >> 16) << 16
            start, prefix = pairs + SHORT + prefix, prefix + (1 << SHORT_BITS - bits)
            _fill(tables, start, pairs + SHORT + prefix, short)


@traced
def _copy(tables: Memory, start: Value, source: Value) -> None:
    tables.store(start, tables.load(source, 1 << FAST_BITS - SHORT_BITS))


@helper
def build_tables(tables: Tables, file: Bytes, header: Any, mcu_blocks: int, for_search: bool) -> int:
    """Returns the state in which an MCU starts."""
    shared = header.huffman[2] == header.huffman[4] and header.huffman[3] == header.huffman[5]
    for component in range(min(header.components, 3 - shared)):
        for table in range(2 * component, 2 * component + 2):
            _build_fast(tables, table, file, i64(header.huffman[table]))
        _build_pairs(tables, component)
        if for_search:
            _build_joint(tables, component, file, i64(header.huffman[2 * component + 1]))
    return first_state(mcu_blocks, shared)


@traced
def peek(stream: Memory, bit: Value) -> Value:
    """The next 32 bits."""
    return (stream.load_big_endian(bit >> 3) << (bit & 7)).shift_in_zeros(32)


@traced
def _code_length(tables: Memory, table: Value, window: Value) -> Value:
    """17 for a code that the table lacks."""
    fits = tables.load(table * 17 + LIMITS + 1, 16) > window >> 16
    return (fits.split(16).lane(0).to(64) | 1 << 16).trailing_zeros() + 1


@helper
def read_long_symbol(tables: Tables, file: Bytes, table_start: int, window: int) -> tuple[int, int, int]:
    """The bits consumed (0 for a code that the table lacks), the advance, and the value."""
    table = (table_start - FAST) // FAST_SIZE
    length = _code_length(tables, table, window)
    if length > 16:
        return 0, 64, 0
    symbol = i64(file[i64(tables[FIRSTS + 17 * table + length]) - (1 << 16) + (window >> 32 - length)])
    mask = (1 << (symbol & 15)) - 1
    value = window >> 32 - length - (symbol & 15) & mask
    return length + (symbol & 15), _advance(table, symbol), value if 2 * value > mask else value - mask


@helper
def read_symbol(tables: Tables, file: Bytes, table_start: int, window: int) -> tuple[int, int, int]:
    """The same for any symbol; only the value's low 16 bits are right."""
    entry = i64(tables[np.uint64(table_start + (window >> 32 - FAST_BITS))])
    if entry == STALLED:
        return read_long_symbol(tables, file, table_start, window)
    return entry & 255, entry >> 8 & 255, (window >> 32 - (entry & 255)) + (entry >> 16)


def open_window(stream: Memory, bit: Value) -> Value:
    """At least 56 bits from the top. The lowest set bit rides along and tells how far the window has moved."""
    return (stream.load_big_endian(bit.shift_in_zeros(3)) | 1) << (bit & 7)


def close_window(bit: Value, window: Value) -> Value:
    return (bit & -8) + window.trailing_zeros()
