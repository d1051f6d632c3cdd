"""Decodes a box of a PNG, and inflates only to its last row. Pillow reads the header, and takes all that is odd."""

import struct
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gpuloader.codecs.png_filters import PADDING, unfilter
from gpuloader.codecs.png_metadata import ORIENTATION_KEYS, SIGNATURE

Box = tuple[int, int, int, int]  # top, bottom, left, right
Span = tuple[int, int]

_PIXEL_BYTES = {"L": 1, "P": 1, "LA": 2, "RGB": 3, "RGBA": 4}  # by Pillow's raw mode
_CHUNK_START = struct.Struct(">I4s")


class Chunks(NamedTuple):
    header_bytes: int  # as many as Pillow reads to open the file
    compressed: list[Span]


def find_chunks(file: memoryview) -> Chunks | None:
    """None if the file is cut short, or if what follows its pixels may change them or their orientation."""
    start, spans, behind = len(SIGNATURE), list[Span](), False
    while start + 12 <= len(file):
        length, kind = _CHUNK_START.unpack_from(file, start)
        first, start = start + 8, start + 12 + length
        if kind == b"IEND":
            return Chunks(spans[0][0], spans) if spans else None
        if kind == b"IDAT" and not behind:
            spans.append((first, first + length))
        elif spans:
            behind, keyword = True, bytes(file[first : first + min(length, 80)]).partition(b"\0")[0]
            if kind not in (b"tIME", b"tEXt") or keyword in ORIENTATION_KEYS:
                return None
    return None


def decode_box(file: memoryview, chunks: Chunks, opened: Any, box: Box) -> NDArray[np.uint8] | None:
    """The stored values as (height, width, channels), or None if the file is of another kind or is damaged."""
    from isal import isal_zlib

    (_, extents, _, raw_mode), (top, bottom, left, right) = opened.tile[0], box
    if top == bottom or raw_mode not in _PIXEL_BYTES or extents != (0, 0, *opened.size) or opened.info.get("interlace"):
        return None
    # The checksum of the inflated bytes is at their end, so these are what notices damage.
    for start, end in chunks.compressed:
        if isal_zlib.crc32(file[start - 4 : end]) != int.from_bytes(file[end : end + 4]):
            return None
    step = _PIXEL_BYTES[raw_mode]
    pitch, compressed = 1 + opened.width * step, b"".join(file[start:end] for start, end in chunks.compressed)
    try:
        filtered = isal_zlib.decompressobj().decompress(compressed, bottom * pitch + PADDING)
    except isal_zlib.error:  # type: ignore[misc]
        return None
    if len(filtered) < bottom * pitch:
        return None
    rows = np.empty((2 + bottom - top, right * step + PADDING), np.uint8)
    if not unfilter(np.frombuffer(filtered.ljust(bottom * pitch + PADDING), np.uint8), pitch, top, step, rows):
        return None
    return rows[2:, left * step : right * step].reshape(bottom - top, right - left, step)


def as_image(values: NDArray[np.uint8], opened: Image.Image) -> Image.Image:
    """With the file's palette and transparency."""
    image = Image.frombytes(opened.mode, (values.shape[1], values.shape[0]), values.tobytes())
    if opened.palette:
        image.putpalette(opened.palette)
    image.info = dict(opened.info)
    return image
