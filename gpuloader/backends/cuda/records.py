"""The records and constants that host and kernels share. Each is defined once, and the C text is generated."""

from typing import Any

import numpy as np

from gpuloader.backends.axes import AXIS, BICUBIC, BILINEAR, NEAREST, WEIGHT_BITS
from gpuloader.backends.cuda.planes import INTERLEAVED_RGB, LAYOUT
from gpuloader.backends.regions import REGION
from gpuloader.codecs.jpeg_header import HEADER
from gpuloader.outline import LAYOUTS

# Zeros after each bit stream: the longest block (64 symbols of 31 bits), the reader's look-ahead, and a piece.
STREAM_PADDING = 288

# One JPEG to decode. Offsets are into the buffer of the same name.
SCAN = np.dtype(
    [
        ("file", np.int64),
        ("stream", np.int64),
        ("entries", np.int64),
        ("blocks", np.int64),  # into both the coefficients and the planes
        ("place", np.int32),  # in the batch
        ("header", HEADER),
        ("region", REGION),
    ],
    align=True,
)

# A place where Huffman decoding can start. `checked`: the data up to the next entry is known to be sound.
ENTRY = np.dtype([("bit", np.uint32), ("block", np.int32), ("dc", np.uint16, 3), ("checked", np.uint16)])

# One image in one pass.
FRAME = np.dtype(
    [
        ("source", np.int64),
        ("output", np.int64),
        ("taps", np.int64, 2),
        ("output_pitch", np.int32),
        ("layout", LAYOUT),
        ("axes", AXIS, 2),
    ],
    align=True,
)

_STRUCTS = {HEADER: "Header", REGION: "Region", SCAN: "Scan", ENTRY: "Entry", LAYOUT: "Layout"}
_STRUCTS |= {AXIS: "Axis", FRAME: "Frame"}
_SCALARS = {"int64": "i64", "int32": "int", "uint32": "u32", "uint16": "u16"}
_CONSTANTS = {
    "STREAM_PADDING": STREAM_PADDING,
    "WEIGHT_BITS": WEIGHT_BITS,
    "INTERLEAVED_RGB": INTERLEAVED_RGB,
    "NEAREST": NEAREST,
    "BILINEAR": BILINEAR,
    "BICUBIC": BICUBIC,
} | {layout: index for index, layout in enumerate(LAYOUTS)}


def declarations(constants: dict[str, int]) -> str:
    """The text of records.cuh, with one kernel variant's `constants`."""
    lines = [f"[[maybe_unused]] constexpr int {name} = {value};" for name, value in (_CONSTANTS | constants).items()]
    for record, name in _STRUCTS.items():
        members = " ".join(_member(field, record[field]) for field in record.names or ())
        lines.append(f"struct {name} {{ {members} }};")
        lines.append(f'static_assert(sizeof({name}) == {record.itemsize}, "{name} differs from its dtype");')
    return "\n".join(lines)


def _member(name: str, dtype: np.dtype[Any]) -> str:
    kind = _STRUCTS.get(dtype.base) or _SCALARS[dtype.base.name]
    return f"{kind} {name}{''.join(f'[{count}]' for count in dtype.shape)};"
