"""Effects that are a table of levels for each channel. The twin of levels.cu; the arithmetic is Pillow's."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.jit import helper, i64
from gpuloader.plan.effects import Kind

Bytes = NDArray[np.uint8]


@helper
def gray(red: Any, green: Any, blue: Any) -> Any:
    return np.int32(np.int32(red) * 19595 + np.int32(green) * 38470 + np.int32(blue) * 7471 + 0x8000) >> np.int32(16)


@helper
def blend(base: Any, level: Any, factor: np.float32) -> Any:
    value = np.float32(base) + factor * (np.float32(level) - np.float32(base))
    return np.uint8(np.int32(min(max(value, np.float32(0)), np.float32(255))))


@helper
def _mean_gray(red: Bytes, green: Bytes, blue: Bytes) -> int:
    total = 0
    for index in range(len(red)):
        total += gray(red[index], green[index], blue[index])
    return (2 * total + len(red)) // (2 * len(red))


@helper
def _stretch(table: Bytes, plane: Bytes) -> None:
    low = high = plane[0]
    for index in range(len(plane)):
        low, high = min(low, plane[index]), max(high, plane[index])
    scale = 255.0 / (i64(high) - i64(low))
    for level in range(256):
        table[level] = min(max(int(level * scale + -i64(low) * scale), 0), 255) if high > low else level


@helper
def _equalize(table: Bytes, plane: Bytes, counts: NDArray[np.int64]) -> None:
    for level in range(256):
        counts[level] = 0
    for index in range(len(plane)):
        counts[plane[index]] += 1
    last = 255
    while not counts[last]:
        last -= 1
    step = (len(plane) - counts[last]) // 255
    below = step // 2
    for level in range(256):
        table[level] = min(below // step, 255) if step else level
        below += counts[level]


@helper
def _level(kind: int, level: int, value: float, mean: int) -> int:
    if kind == Kind.POSTERIZE:
        return level & 0xFF00 >> int(value)
    if kind == Kind.SOLARIZE:
        return level if level < value else 255 - level
    if kind == Kind.SOLARIZE_ADD:
        return min(level + int(value), 255) if level < 128 else level
    if kind == Kind.SHIFT:
        return min(max(level + int(value), 0), 255)
    return i64(blend(mean, level, np.float32(value)))


@helper
def apply_levels(planes: Bytes, record: Any, table: Bytes, counts: NDArray[np.int64]) -> None:
    """`planes` is (3, pixels)."""
    mean = _mean_gray(planes[0], planes[1], planes[2]) if record.kind == Kind.CONTRAST else 0
    for channel in range(3):
        plane, value = planes[channel], record["values"][channel if record.kind == Kind.SHIFT else 0]
        if record.kind == Kind.AUTOCONTRAST:
            _stretch(table, plane)
        elif record.kind == Kind.EQUALIZE:
            _equalize(table, plane, counts)
        else:
            for level in range(256):
                table[level] = _level(record.kind, level, value, mean)
        for index in range(len(plane)):
            plane[index] = table[plane[index]]
