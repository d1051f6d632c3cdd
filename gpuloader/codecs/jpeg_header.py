"""Finds the files that our decoders take, and the place of each table in them.

They take 8-bit Huffman-coded JPEG with an end marker, either progressive or sequential with one scan, in gray or in
YCbCr with luma sampled once or twice as densely as chroma. Whatever else turns up, valid or not, is left to Pillow.
The bytes are untrusted: the decoders rely on every offset and table being checked here or in `jpeg_scans.py`.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.codecs.orientation import (
    ABSENT,
    EXIF_PREFIX,
    UNCLEAR,
    XMP_PREFIX,
    Bytes,
    exif_orientation,
    starts_with,
    xmp_orientation,
)
from gpuloader.core.checksum import checksum
from gpuloader.core.jit import helper, i64, jit_nogil

# Offsets count from the start of the file.
HEADER = np.dtype(
    [
        ("baseline", np.int32),  # 1 if our decoders take the file as a sequential one
        ("progressive", np.int32),  # 1 if they take it as that; it has no `huffman` then
        ("draft", np.int32),  # how often decoding may halve the size, and once the plan is lowered, how often it does
        ("height", np.int32),  # as stored
        ("width", np.int32),
        ("orientation", np.int32),
        ("components", np.int32),
        ("luma_rows", np.int32),  # luma blocks in an MCU
        ("luma_columns", np.int32),
        ("restart_interval", np.int32),  # in MCUs; 0 for none
        ("scan_start", np.int32),
        ("scan_end", np.int32),  # the scan ends here or at an earlier marker
        ("quantization", np.int32, 3),  # for each component, 64 bytes in zigzag order
        ("huffman", np.int32, 6),  # for each component DC then AC: 16 counts, then the symbols
        ("checksum", np.uint64, 2),  # of the whole file
    ],
    align=True,
)

# Larger images would overflow the decoders' 32-bit positions.
MAX_PIXELS = 1 << 27
# A longer scan that never falls into step would hold a GPU for seconds.
MAX_SCAN_BYTES = 1 << 24
# So would junk after a small image. A block has at most 64 codes of 31 bits, and stuffing may double them.
_BLOCK_BYTES, _JUNK_BYTES = 512, 1 << 16

_SOF0, SOF2, DHT, _SOI, EOI, SOS, _DQT, DRI = 0xC0, 0xC2, 0xC4, 0xD8, 0xD9, 0xDA, 0xDB, 0xDD
_APP0, _APP1, _APP14, _APP15, COMMENT = 0xE0, 0xE1, 0xEE, 0xEF, 0xFE
_JFIF, _ADOBE = np.frombuffer(b"JFIF\0", np.uint8), np.frombuffer(b"Adobe", np.uint8)

# Slots of the table of offsets: four quantization tables, four DC tables, four AC tables.
DC_SLOT, AC_SLOT, TABLE_SLOTS = 4, 8, 12


@jit_nogil
def parse_headers(data: Bytes, extents: NDArray[Any], oriented: bool) -> NDArray[Any]:
    headers = np.zeros(len(extents), HEADER)
    tables = np.empty(TABLE_SLOTS, np.int64)
    for place in range(len(extents)):
        parse_header(data, extents[place], headers[place], tables, oriented)
    return headers


@helper
def parse_header(data: Bytes, extent: Any, header: Any, tables: NDArray[np.int64], oriented: bool) -> None:
    """Fills a header of zeros. `tables` is working memory."""
    file = data[extent.start : extent.start + extent.length]
    taken = _parse(file, header, tables, oriented)
    header.baseline, header.progressive = taken and not header.progressive, taken and header.progressive == 1
    if header.baseline:
        header.checksum[0], header.checksum[1] = checksum(file)


@helper
def word(file: Bytes, position: int) -> int:
    return i64(file[position]) << 8 | i64(file[position + 1])


@helper
def _parse(file: Bytes, header: Any, tables: NDArray[np.int64], oriented: bool) -> bool:
    if len(file) < 4 or word(file, 0) != 0xFF00 | _SOI:
        return False
    for slot in range(TABLE_SLOTS):
        tables[slot] = 0
    frame, exif_segments, from_exif, from_xmp, jfif, adobe_transform = 0, 0, ABSENT, ABSENT, False, -1
    end = 2
    while True:
        while end + 1 < len(file) and word(file, end) == 0xFFFF:  # fill bytes
            end += 1
        if end + 4 > len(file) or file[end] != 0xFF:
            return False
        marker, start = file[end + 1], end + 4
        end += 2 + word(file, end + 2)
        if end < start or end > len(file):
            return False
        if marker == SOS:
            break
        if _SOF0 <= marker <= SOF2:
            if frame or not _read_frame(file, start, end, header):
                return False
            frame, header.progressive = start, marker == SOF2
        elif marker == _DQT:
            if not _read_quantization(file, start, end, tables):
                return False
        elif marker == DHT:
            if not read_huffman(file, start, end, tables):
                return False
        elif marker == DRI and end - start == 2:
            header.restart_interval = word(file, start)
        elif marker == _APP0 and end - start >= 14 and starts_with(file, start, end, _JFIF):
            jfif = True
        elif marker == _APP14 and end - start >= 12 and starts_with(file, start, end, _ADOBE):
            adobe_transform = i64(file[start + 11])
        elif marker == _APP1 and oriented and starts_with(file, start, end, EXIF_PREFIX):
            exif_segments += 1
            if exif_segments == 1:  # Pillow appends later ones to the first
                from_exif = exif_orientation(file, start + len(EXIF_PREFIX), end)
        elif marker == _APP1 and oriented and starts_with(file, start, end, XMP_PREFIX):
            from_xmp = xmp_orientation(file, start, end)
        elif not (_APP0 <= marker <= _APP15 or marker == COMMENT):
            return False

    if not frame or from_exif == UNCLEAR or not _find_quantization(file, frame, header, tables):
        return False
    if not (header.progressive or _read_scan(file, start, end, frame, header, tables)):
        return False
    if header.components == 3 and not jfif and _is_rgb(file, frame, adobe_transform):
        return False
    orientation = from_xmp if from_exif == ABSENT else from_exif
    header.orientation = orientation if 1 <= orientation <= 8 else 1
    header.scan_start, header.scan_end = end, _find_end_marker(file, end)
    blocks = (i64(header.height) // 8 + 2) * (i64(header.width) // 8 + 2) * header.components
    length = header.scan_end - header.scan_start
    if header.progressive:  # each block takes a bit at least
        return bool((i64(header.height) // 8) * (i64(header.width) // 8) < 8 * length < 1 << 31)
    return bool(0 < length <= min(MAX_SCAN_BYTES, blocks * _BLOCK_BYTES + _JUNK_BYTES))


@helper
def _read_frame(file: Bytes, start: int, end: int, header: Any) -> bool:
    if end - start < 6 or file[start] != 8:
        return False
    height, width, components = word(file, start + 1), word(file, start + 3), i64(file[start + 5])
    if components not in (1, 3) or end - start != 6 + 3 * components:
        return False
    header.height, header.width, header.components = height, width, components
    columns, rows = file[start + 7] >> 4, file[start + 7] & 15
    if components == 1:
        # A lone component is coded block by block, whatever its sampling factors say.
        sampling_fits = 1 <= columns <= 4 and 1 <= rows <= 4
        header.luma_rows = header.luma_columns = 1
    else:
        sampling_fits = 1 <= columns <= 2 and 1 <= rows <= 2 and file[start + 10] == file[start + 13] == 0x11
        header.luma_rows, header.luma_columns = rows, columns
    return bool(sampling_fits and 0 < height * width <= MAX_PIXELS and max(height, width) <= 65500)


@helper
def _read_quantization(file: Bytes, start: int, end: int, tables: NDArray[np.int64]) -> bool:
    while start < end:
        if file[start] > 3 or start + 65 > end:  # 16-bit tables have a high nibble
            return False
        tables[file[start]] = start + 1
        start += 65
    return True


@helper
def read_huffman(file: Bytes, start: int, end: int, tables: NDArray[np.int64]) -> bool:
    while start < end:
        if start + 17 > end or file[start] & 0xEC:
            return False
        is_ac, symbols, codes = file[start] >> 4, 0, 0
        for length in range(1, 17):
            symbols += i64(file[start + length])
            codes = 2 * codes + i64(file[start + length])
            if codes >= 1 << length:  # the code of all ones is reserved
                return False
        if symbols > 256 or start + 17 + symbols > end:
            return False
        if not is_ac:
            for position in range(start + 17, start + 17 + symbols):
                if file[position] > 15:
                    return False
        tables[(AC_SLOT if is_ac else DC_SLOT) + (i64(file[start]) & 3)] = start + 1
        start += 17 + symbols
    return True


@helper
def _find_quantization(file: Bytes, frame: int, header: Any, tables: NDArray[np.int64]) -> bool:
    for component in range(header.components):
        number = file[frame + 8 + 3 * component]
        if number > 3 or not tables[number]:
            return False
        header.quantization[component] = tables[number]
    return True


@helper
def _read_scan(file: Bytes, start: int, end: int, frame: int, header: Any, tables: NDArray[np.int64]) -> bool:
    components = header.components
    if end - start != 4 + 2 * components or file[start] != components:
        return False
    if word(file, end - 3) != 63 or file[end - 1] != 0:  # all coefficients, at full precision
        return False
    for component in range(components):
        selectors = i64(file[start + 2 + 2 * component])
        if file[start + 1 + 2 * component] != file[frame + 6 + 3 * component] or selectors & 0xCC:
            return False
        dc, ac = tables[DC_SLOT + (selectors >> 4)], tables[AC_SLOT + (selectors & 3)]
        if not (dc and ac):
            return False
        header.huffman[2 * component], header.huffman[2 * component + 1] = dc, ac
    return True


@helper
def _is_rgb(file: Bytes, frame: int, adobe_transform: int) -> bool:
    """libjpeg's guess for three components without a JFIF segment."""
    if adobe_transform >= 0:
        return adobe_transform == 0
    return bool(file[frame + 6] == 0x52 and file[frame + 9] == 0x47 and file[frame + 12] == 0x42)


@helper
def _find_end_marker(file: Bytes, start: int) -> int:
    """0 if there is none: a crop could hide that the file was cut short, so the host decoder must see it."""
    if word(file, len(file) - 2) == 0xFF00 | EOI:
        return len(file) - 2
    for position in range(start, len(file) - 1):
        if file[position] == 0xFF and file[position + 1] == EOI:
            return position
    return 0
