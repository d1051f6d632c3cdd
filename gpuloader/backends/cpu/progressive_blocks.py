"""Decodes one block's part of a progressive scan. Each function returns the next bit, or FAILED.

A block's `mask` has a bit for each coefficient that is not zero so far. That is all that later scans need of a block
outside the crop.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.jit import helper, i64
from gpuloader.core.simd import Memory, Value, traced

Bytes = NDArray[np.uint8]
Table = NDArray[np.int32]
Coefficients = NDArray[np.int16]

FAILED = 1 << 40  # beyond any stream's end
_FAST_BITS = 10
# A table has an entry for each value of the next _FAST_BITS, or 0. For longer codes there follow, by length, the
# first code that is too large, and the place of the entry of code 0. Last come the entries of all codes.
_LIMITS, _FIRSTS, _ENTRIES = (1 << _FAST_BITS) + np.array([0, 17, 34])
TABLE_SIZE = int(_ENTRIES) + 256
_LONG_RUN = 15  # without a value, it stands for 16 zeros; shorter ones end the block
_ENDS_BLOCK = 1 << 30
_MOST_VALUE_BITS = 14  # more could overflow a coefficient
_FEW_CORRECTIONS = 28  # fit one window, beside a code, its sign and the next code's fast bits

# For each byte, the places of its set bits.
_PLACES = np.array([np.argsort([not byte >> bit & 1 for bit in range(8)], stable=True) for byte in range(256)], "u1")
_PLACES = _PLACES.ravel()


@traced
def _window(stream: Memory, bit: Value) -> Value:
    """At least 57 bits, from the top."""
    return stream.load_big_endian(bit >> 3) << (bit & 7)


@traced
def _top(window: Value, count: Value) -> Value:
    """`count` is from 0 to 63."""
    return window.shift_in_zeros(1).shift_in_zeros(count ^ 63)


@traced
def _count_ones(word: Value) -> Value:
    return word.count_ones()


@traced
def _lowest_one(word: Value) -> Value:
    return word.trailing_zeros()


@traced
def _list_ones(listed: Memory, places: Memory, word: Value) -> Value:
    """Returns how many there are."""
    count = word.like(0)
    for first in range(0, 64, 8):
        byte = word >> first & 255
        listed.store(count, places.load(byte * 8, 0, 64) + 0x0101010101010101 * first)
        count += byte.count_ones()
    return count


@helper
def build_table(table: Table, file: Bytes, counts: int, progress: Any) -> None:
    """An entry is the bits of a code and its value, the value's bits << 8, and the run of zeros << 16."""
    most_bits = 1 if progress.refines else _MOST_VALUE_BITS - progress.shift
    code = number = filled = 0
    for length in range(1, 17):
        count = i64(file[counts + length - 1])
        table[_LIMITS + length], table[_FIRSTS + length] = code + count, _ENTRIES + number - code
        for index in range(number, number + count):
            run, size = i64(file[counts + 16 + index]) >> 4, i64(file[counts + 16 + index]) & 15
            entry = length + size | size << 8 | run << 16 if size <= most_bits else 0
            if progress.first and not size and run < _LONG_RUN:
                entry = length + run | run << 8 | _ENDS_BLOCK  # its value tells how many blocks end with it
            table[_ENTRIES + index] = entry
            for _ in range((1 << _FAST_BITS) >> length):
                table[np.uint64(filled)], filled = entry, filled + 1
        code, number = 2 * (code + count), number + count
    for index in range(filled, 1 << _FAST_BITS):
        table[index] = 0


@helper
def _long_entry(table: Table, window: int) -> int:
    """0 for a code that the table lacks or that makes no sense here."""
    for length in range(1, 17):
        if _top(window, length) < table[_LIMITS + length]:
            return i64(table[table[_FIRSTS + length] + _top(window, length)])
    return 0


@helper
def _value_bits(window: int, entry: int) -> int:
    return _top(window, entry & 63) & (1 << (entry >> 8 & 15)) - 1


@helper
def _signed_value(window: int, entry: int) -> int:
    ones = (1 << (entry >> 8 & 15)) - 1
    value = _top(window, entry & 63) & ones
    return value - (ones & (2 * value - ones - 1) >> 63)


@helper
def _ended_blocks(window: int, entry: int) -> int:
    return (1 << (entry >> 8 & 15)) + _value_bits(window, entry)


@helper
def dc_difference(stream: Bytes, bit: int, table: Table) -> tuple[int, int]:
    window = _window(stream, bit)
    entry = i64(table[np.uint64(_top(window, _FAST_BITS))]) or _long_entry(table, window)
    return bit + (entry & 63) if entry else FAILED, _signed_value(window, entry)


@helper
def one_bit(stream: Bytes, bit: int) -> int:
    return _top(_window(stream, bit), 1)


@helper
def first_bits(
    stream: Bytes, bit: int, table: Table, band: tuple[int, int, int], coefficients: Coefficients, at: int
) -> tuple[int, int, int]:
    """`band` is the first and last coefficient, and the shift. Also returns the mask, and how many blocks end."""
    (index, last, shift), mask = band, 0
    ahead = _window(stream, bit)
    while index <= last:
        # Looking up by what is left of the last window spares waiting for this one.
        window, entry = _window(stream, bit), i64(table[np.uint64(_top(ahead, _FAST_BITS))])
        if not 0 < entry < _ENDS_BLOCK:
            entry = entry or _long_entry(table, window)
            if entry >= _ENDS_BLOCK:
                return bit + (entry & 63), mask, _ended_blocks(window, entry)
            if not entry:
                return FAILED, mask, 1
        bit, ahead, index = bit + (entry & 63), window << (entry & 63), index + (entry >> 16)
        value = _signed_value(window, entry)
        coefficients[np.uint64(at + (index & 63))] = value << shift
        mask, index = mask | i64(value != 0) << (index & 63), index + 1
    return bit if index == last + 1 else FAILED, mask, 1


@helper
def _take(stream: Bytes, bit: int, count: int) -> int:
    half = count >> 1
    return _top(_window(stream, bit), half) << count - half | _top(_window(stream, bit + half), count - half)


@helper
def next_bits(
    stream: Bytes,
    bit: int,
    table: Table,
    band: tuple[int, int, int],
    coefficients: Coefficients,
    at: int,
    mask: int,
    ended: int,
    zeros: Bytes,
) -> tuple[int, int, int, int]:
    """Codes count only the coefficients that are still zero, and each one passed on the way has a bit to correct it.

    Returns the next bit, the new mask, how many blocks end, and those corrections. `zeros` is working memory.
    """
    (index, last, shift), new, corrections = band, 0, 0
    in_band = (2 << last) - (1 << index)
    if not ended:
        count, passed, ahead, ended = _list_ones(zeros, _PLACES, ~mask & in_band), 0, _window(stream, bit), 1
        while index <= last:
            window, entry = _window(stream, bit), i64(table[np.uint64(_top(ahead, _FAST_BITS))])
            if not 0 < entry < _ENDS_BLOCK:
                entry = entry or _long_entry(table, window)
                if entry >= _ENDS_BLOCK:
                    bit, ended = bit + (entry & 63), _ended_blocks(window, entry)
                    break
            passed += entry >> 16
            if passed >= count or not entry:
                return FAILED, mask, 1, 0
            place, own = i64(zeros[np.uint64(passed)]), entry & 63
            skipped, size = place - index - (entry >> 16), entry >> 8 & 1
            coefficients[np.uint64(at + place)] = (2 * (_top(window, own) & 1) - 1 & -size) << shift
            if skipped <= _FEW_CORRECTIONS:
                corrections, ahead = corrections << skipped | _top(window << own, skipped), window << own + skipped
            else:
                corrections = corrections << skipped | _take(stream, bit + own, skipped)
                ahead = _window(stream, bit + own + skipped)
            bit, new, index, passed = bit + own + skipped, new | size << place, place + 1, passed + 1
    left = _count_ones(mask & in_band & -2 << index - 1)
    return bit + left, mask | new, ended, corrections << left | _take(stream, bit, left)


@helper
def correct(coefficients: Coefficients, at: int, mask: int, corrections: int, shift: int) -> None:
    """`mask` has the coefficients that `corrections` has a bit for, with the first one's highest."""
    corrections <<= 64 - _count_ones(mask) & 63
    while mask:
        place = np.uint64(at + _lowest_one(mask))
        value = i64(coefficients[place])
        coefficients[place] = value + ((value >> 63 | 1) << shift & corrections >> 63)
        mask, corrections = mask & mask - 1, corrections << 1
