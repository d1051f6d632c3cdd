"""Compiled helpers that move through UTF-8 text."""

from typing import Any

import numpy as np
from numba import types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from gpuloader.core.jit import helper, i64
from gpuloader.sources.texts import Bytes

SPACE, LF, CR = b" \n\r"
_IS_SPACE = np.array([chr(code).isspace() for code in range(0x3001)])
_ONES = np.uint64(0x0101010101010101)


@helper
def byte_at(data: Bytes, index: int) -> int:
    """The end of the file ends a line."""
    return i64(data[np.uint64(index)]) if index < len(data) else LF


@helper
def space_length(data: Bytes, index: int) -> int:
    """In bytes, if white space starts here."""
    code, length = byte_at(data, index), 1
    if code >= 0xE0:
        code, length = (code & 0x1F) << 12 | (byte_at(data, index + 1) & 0x3F) << 6 | byte_at(data, index + 2) & 0x3F, 3
    elif code >= 0xC0:
        code, length = (code & 0x1F) << 6 | byte_at(data, index + 1) & 0x3F, 2
    elif code > SPACE:
        return 0
    return length if code < len(_IS_SPACE) and _IS_SPACE[code] else 0


@helper
def stripped(data: Bytes, start: int, end: int) -> tuple[int, int]:
    while start < end and space_length(data, start):
        start += space_length(data, start)
    while start < end:
        last = end - 1
        while last > start and byte_at(data, last) & 0xC0 == 0x80:
            last -= 1
        if not space_length(data, last):
            break
        end = last
    return start, end


@helper
def first_of(data: Bytes, index: int, byte: int, below: int, or_high: bool) -> int:
    """Eight at a time: the first that is `byte`, is less than `below` or is no ASCII, or else one of the last seven."""
    while index + 8 <= len(data):
        word = _word_at(data, index)
        other = word ^ (_ONES * np.uint64(byte))
        hits = ((other - _ONES) & ~other) | ((word - _ONES * np.uint64(below)) & ~word)
        hits = (hits | word if or_high else hits) & (_ONES << np.uint64(7))
        if hits:
            return index + i64(trailing_zeros(hits)) // 8
        index += 8
    return index


@intrinsic  # type: ignore[untyped-decorator]
def _word_at(_context: Any, data: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start = builder.gep(context.make_array(signature.args[0])(context, builder, arguments[0]).data, [arguments[1]])
        return builder.load(builder.bitcast(start, context.get_value_type(types.uint64).as_pointer()), align=1)

    return types.uint64(data, types.int64), generate


@helper
def next_mark(data: Bytes, index: int, separator: int) -> int:
    """The next separator or line break."""
    index = first_of(data, index, separator, CR + 1, False)
    while index < len(data):
        byte = data[np.uint64(index)]
        if byte == separator or (byte <= CR and (byte == LF or byte == CR)):  # noqa: SIM109 (compiled)
            break
        index += 1
    return index


@helper
def next_line(data: Bytes, index: int) -> int:
    return index + 1 + (byte_at(data, index) == CR and byte_at(data, index + 1) == LF)
