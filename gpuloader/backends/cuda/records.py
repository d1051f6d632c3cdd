"""The records and constants that host and kernels share. Each is defined once, and the C text is generated."""

from typing import Any

import numpy as np

from gpuloader.backends.cuda.planes import LAYOUT, RGB
from gpuloader.codecs.jpeg_header import HEADER
from gpuloader.core.layouts import LAYOUTS
from gpuloader.plan.axes import AXIS, WEIGHT_BITS
from gpuloader.plan.combines import COMBINE
from gpuloader.plan.effects import EFFECT, ERASURE, MIX
from gpuloader.plan.filters import FILTERS
from gpuloader.plan.lookup import PERSPECTIVE_MAP, SEGMENT
from gpuloader.plan.regions import REGION
from gpuloader.plan.warps import WARP

# Zeros after each bit stream: the longest block (64 symbols of 31 bits) and the reader's look-ahead.
STREAM_PADDING = 288
UNFIT = -1  # in place of an entry point that does not fit a word

# One JPEG to decode. Offsets are into the buffer of the same name.
SCAN = np.dtype(
    [
        ("file", np.int64),
        ("stream", np.int64),
        ("entries", np.int64),
        ("blocks", np.int64),  # into both the coefficients and the planes
        ("first_word", np.int64),  # of its entry points, packed as the host remembers them
        ("words", np.int32),
        ("remembered", np.int32),  # 1 if those words are filled in already
        ("place", np.int32),  # in the batch
        ("first_section", np.int32),
        ("sections", np.int32),
        ("header", HEADER),
        ("region", REGION),
    ],
    align=True,
)

# The unit of work of a thread block: as many bytes of a scan as it has threads, times the bytes of a piece.
SECTION = np.dtype([("scan", np.int32), ("index", np.int32)])

# What a section holds up to `end`, a position in the file. `last`: the scan ends there.
MARKER_COUNTS = np.dtype([("data", np.uint32), ("restarts", np.int32), ("end", np.int32), ("last", np.int32)])

# One thread's walk. Phases number the blocks of an MCU; `dc` sums differences; `clean`: it met no bad code.
PIECE = np.dtype(
    [
        *(("start", np.uint32), ("end", np.uint32), ("blocks", np.uint16), ("dc", np.uint16, 3)),
        *(("start_phase", np.uint8), ("end_phase", np.uint8), ("clean", np.uint16)),
    ]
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

# A segment of a lookup. Of the kind FIXED_MAP, it has its affine map in `fixed` too, as Pillow's 16.16 fixed point.
DEVICE_SEGMENT = np.dtype([*SEGMENT.descr, ("fixed", np.int64, 6)])
FIXED_MAP = PERSPECTIVE_MAP + 1

Structs = dict[np.dtype[Any], str]

_STRUCTS: Structs = {HEADER: "Header", REGION: "Region", SCAN: "Scan", ENTRY: "Entry", LAYOUT: "Layout"}
_STRUCTS |= {AXIS: "Axis", FRAME: "Frame", SECTION: "Section", MARKER_COUNTS: "MarkerCounts", PIECE: "Piece"}
_STRUCTS |= {EFFECT: "Effect", ERASURE: "Erasure", MIX: "Mix", WARP: "Warp", COMBINE: "Combine"}
_SCALARS = {"int64": "i64", "int32": "int", "uint32": "u32", "uint16": "u16", "uint8": "u8"}
_SCALARS |= {"uint64": "u64", "int16": "short", "float32": "float", "float64": "double"}
_CONSTANTS = {"STREAM_PADDING": STREAM_PADDING, "WEIGHT_BITS": WEIGHT_BITS, "RGB": RGB, "UNFIT": UNFIT}
_CONSTANTS |= {name.upper(): index for names in (LAYOUTS, FILTERS) for index, name in enumerate(names)}


def declarations(constants: dict[str, int], structs: Structs | None = None) -> str:
    """The text of records.cuh, with one kernel variant's `constants`, and the `structs` that only it uses."""
    lines = [f"[[maybe_unused]] constexpr int {name} = {value};" for name, value in (_CONSTANTS | constants).items()]
    for record, name in (_STRUCTS | (structs or {})).items():
        members = " ".join(_member(field, record[field]) for field in record.names or ())
        lines.append(f"struct {name} {{ {members} }};")
        lines.append(f'static_assert(sizeof({name}) == {record.itemsize}, "{name} differs from its dtype");')
    return "\n".join(lines)


def _member(name: str, dtype: np.dtype[Any]) -> str:
    kind = _STRUCTS.get(dtype.base) or _SCALARS[dtype.base.name]
    return f"{kind} {name}{''.join(f'[{count}]' for count in dtype.shape)};"
