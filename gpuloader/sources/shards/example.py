"""Reads a tf.Example from protobuf's wire format. Malformed input raises ValueError."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuloader.sources.shards.columns import text_or_binary

Span = tuple[int, int]  # start and end

_BYTES, _FLOATS, _INTEGERS = 1, 2, 3  # Feature's field numbers
_VARINT, _DELIMITED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}  # wire types


def features(data: bytes, end: int) -> dict[str, Span]:
    found = {}
    for group in _numbered(data, (0, end), 1):
        for entry in _numbered(data, group, 1):
            parts = dict(_fields(data, entry))
            found[data[slice(*parts.get(1, (0, 0)))].decode()] = parts.get(2, (0, 0))
    return found


def byte_strings(data: bytes, feature: Span) -> list[Span]:
    return [span for values in _numbered(data, feature, _BYTES) for span in _numbered(data, values, 1)]


def value(data: bytes, feature: Span) -> Any:
    """A list, except that a lone string is itself, and a feature of no kind is None."""
    if feature[0] == feature[1]:
        return None
    if strings := [text_or_binary(data[start:end]) for start, end in byte_strings(data, feature)]:
        return strings[0] if len(strings) == 1 else strings
    numbers: list[Any] = []
    for kind, values in _fields(data, feature):
        for start, end in _numbered(data, values, 1):
            if kind == _FLOATS:
                numbers += np.frombuffer(data[start:end], "<f4").tolist()
            while kind == _INTEGERS and start < end:
                number, start = _varint(data, start, end)
                numbers.append((number + 2**63) % 2**64 - 2**63)
    return numbers


def _numbered(data: bytes, message: Span, wanted: int) -> list[Span]:
    return [span for number, span in _fields(data, message) if number == wanted]


def _fields(data: bytes, message: Span) -> Iterator[tuple[int, Span]]:
    position, end = message
    while position < end:
        tag, start = _varint(data, position, end)
        if tag & 7 == _DELIMITED:
            length, start = _varint(data, start, end)
            position = start + length
        elif tag & 7 == _VARINT:
            position = _varint(data, start, end)[1]
        elif tag & 7 in _FIXED_BYTES:
            position = start + _FIXED_BYTES[tag & 7]
        else:
            raise ValueError(f"wire type {tag & 7} is unknown")
        if position > end:
            raise ValueError("a field runs past its message")
        yield tag >> 3, (start, position)


def _varint(data: bytes, start: int, end: int) -> tuple[int, int]:
    if start < end and data[start] < 128:
        return data[start], start + 1
    number = 0
    for index, byte in enumerate(data[start : min(start + 10, end)]):
        number |= (byte & 127) << 7 * index
        if byte < 128:
            return number, start + index + 1
    raise ValueError("a number has no end")
