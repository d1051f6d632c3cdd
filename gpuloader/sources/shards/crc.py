"""TFRecord's checksum: CRC-32C, rotated and offset."""

import functools

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.jit import i64, jit_nogil

_POLYNOMIAL, _OFFSET, _ALL = 0x82F63B78, 0xA282EAD8, 0xFFFFFFFF


def masked_crc(data: bytes | memoryview) -> int:
    crc = _crc(np.frombuffer(data, np.uint8), _tables())
    return ((crc >> 15 | crc << 17) + _OFFSET) & _ALL


@functools.cache
def _tables() -> NDArray[np.uint32]:
    """Row n holds the remainder of each byte when n zero bytes follow it."""
    rows, values = [], np.arange(256, dtype=np.uint32)
    for _ in range(8):
        for _ in range(8):
            values = values >> 1 ^ (values & 1) * np.uint32(_POLYNOMIAL)
        rows.append(values)
    return np.stack(rows)


@jit_nogil
def _crc(data: NDArray[np.uint8], tables: NDArray[np.uint32]) -> int:
    crc, whole = _ALL, len(data) // 8 * 8
    for start in range(0, whole, 8):
        before, crc = crc, 0
        for index in range(8):
            crc ^= i64(tables[7 - index, (before >> 8 * index ^ i64(data[np.uint64(start + index)])) & 255])
    for index in range(whole, len(data)):
        crc = crc >> 8 ^ i64(tables[0, (crc ^ i64(data[index])) & 255])
    return crc ^ _ALL
