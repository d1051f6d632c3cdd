"""TFRecord's checksum for compiled code. The library's would need the GIL for each record."""

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.jit import helper, i64

MASK_OFFSET = 0xA282EAD8
_POLYNOMIAL, _ALL = 0x82F63B78, 0xFFFFFFFF
_STEP = 16  # bytes


def _tables() -> NDArray[np.uint32]:
    """Row n has the CRC of each byte, followed by n zeros."""
    crcs, rows = np.arange(256, dtype=np.uint32), []
    for _ in range(_STEP):
        for _ in range(8):
            crcs = crcs >> 1 ^ (crcs & 1) * np.uint32(_POLYNOMIAL)
        rows.append(crcs)
    return np.array(rows)


_TABLES = _tables()


@helper
def passes_crc(data: NDArray[np.uint8], length: int) -> bool:
    """Whether the first `length` bytes are followed by their masked CRC."""
    crc, steps = _ALL, length // _STEP
    for step in range(steps):
        before, crc = crc, 0
        for place in range(_STEP - 1, -1, -1):  # the bytes that wait for the last step come last
            byte = i64(data[np.uint64(step * _STEP + place)])  # an unsigned index is not checked for a sign
            crc ^= i64(_TABLES[_STEP - 1 - place, (byte ^ before >> 8 * place) & 255 if place < 4 else byte])
    for at in range(steps * _STEP, length):
        crc = crc >> 8 ^ i64(_TABLES[0, (crc ^ i64(data[at])) & 255])
    crc ^= _ALL
    return ((crc >> 15 | crc << 17) + MASK_OFFSET) & _ALL == little_endian(data, length)


@helper
def little_endian(data: NDArray[np.uint8], start: int) -> int:
    """Of four bytes."""
    return i64(data[start]) | i64(data[start + 1]) << 8 | i64(data[start + 2]) << 16 | i64(data[start + 3]) << 24
