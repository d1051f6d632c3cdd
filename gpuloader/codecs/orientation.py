"""The orientation of a JPEG, read from its EXIF or XMP segment as Pillow reads it."""

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.jit import helper, i64

Bytes = NDArray[np.uint8]

ABSENT = -1
UNCLEAR = -2  # damaged or unusual metadata, on which Pillow must rule

EXIF_PREFIX = np.frombuffer(b"Exif\0\0", np.uint8)
XMP_PREFIX = np.frombuffer(b"http://ns.adobe.com/xap/1.0/\0", np.uint8)

_LITTLE_ENDIAN, _BIG_ENDIAN = np.frombuffer(b"II*\0", np.uint8), np.frombuffer(b"MM\0*", np.uint8)
_XMP_ATTRIBUTE = np.frombuffer(b'tiff:Orientation="', np.uint8)
_XMP_ELEMENT = np.frombuffer(b"tiff:Orientation>", np.uint8)
_ORIENTATION_TAG, _SHORT, _ENTRY_BYTES = 0x0112, 3, 12
_TYPE_BYTES = np.array([0, 1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8, 4, 0, 0, 8])


@helper
def starts_with(file: Bytes, start: int, end: int, prefix: Bytes) -> bool:
    if end - start < len(prefix):
        return False
    for index in range(len(prefix)):  # noqa: SIM110 (Numba has no generator expressions)
        if file[start + index] != prefix[index]:
            return False
    return True


@helper
def _number(file: Bytes, start: int, size: int, little: bool) -> int:
    value = 0
    for index in range(size):
        value = value << 8 | i64(file[start + (size - 1 - index if little else index)])
    return value


@helper
def exif_orientation(file: Bytes, start: int, end: int) -> int:
    """`start` is at the TIFF header, after the prefix."""
    little = starts_with(file, start, end, _LITTLE_ENDIAN)
    if end - start < 8 or not (little or starts_with(file, start, end, _BIG_ENDIAN)):
        return UNCLEAR
    directory = start + _number(file, start + 4, 4, little)
    if directory + 2 > end:
        return UNCLEAR
    damaged = False
    for index in range(_number(file, directory, 2, little)):
        entry = directory + 2 + _ENTRY_BYTES * index
        if entry + _ENTRY_BYTES > end:
            return UNCLEAR
        kind, count = _number(file, entry + 2, 2, little), _number(file, entry + 4, 4, little)
        if _number(file, entry, 2, little) == _ORIENTATION_TAG:
            return UNCLEAR if damaged or kind != _SHORT or count != 1 else _number(file, entry + 8, 2, little)
        size = count * _TYPE_BYTES[kind] if kind < len(_TYPE_BYTES) else 0
        # Pillow stops at an entry whose data lies outside the segment.
        damaged |= size > 4 and start + _number(file, entry + 8, 4, little) + size > end
    return ABSENT


@helper
def xmp_orientation(file: Bytes, start: int, end: int) -> int:
    for position in range(start, end):
        if file[position] != _XMP_ELEMENT[0]:
            continue
        digit = end
        if starts_with(file, position, end, _XMP_ATTRIBUTE):
            digit = position + len(_XMP_ATTRIBUTE)
        elif starts_with(file, position, end, _XMP_ELEMENT):
            digit = position + len(_XMP_ELEMENT)
        if digit < end and 0x30 <= file[digit] <= 0x39:
            return i64(file[digit]) - 0x30
    return ABSENT
