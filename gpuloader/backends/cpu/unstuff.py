"""Turns a JPEG scan into a plain bit stream, and its restart markers into the bounds of its intervals."""

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.jit import helper
from gpuloader.core.simd import Memory, Value, traced

STREAM_PADDING = 1024  # lanes and damaged blocks read on this far before anyone looks

_PIECE, _AHEAD = 32, 2048  # the processor's own prefetching stops at each page's end


@traced
def _copy_piece(data: Memory, position: Value, stream: Memory, written: Value) -> Value:
    """Returns how many bytes come before the first 0xFF."""
    piece = data.load(position, _PIECE)
    data.prefetch(position + _AHEAD)
    stream.store(written, piece)
    return (piece.equals(-1).split(_PIECE).lane(0).to(64) | 1 << _PIECE).trailing_zeros()


@helper
def unstuff(
    data: NDArray[np.uint8],
    position: int,
    end: int,
    intervals: int,
    stream: NDArray[np.uint8],
    bounds: NDArray[np.int32],
) -> tuple[int, int]:
    """Returns how many intervals there are, and where the scan ends. Interval i has the bits from `bounds[i]` on."""
    written, found = 0, 1
    bounds[0] = 0
    while position < end:
        plain = min(_copy_piece(data, position, stream, written), end - position)
        if plain == _PIECE:
            position, written = position + _PIECE, written + _PIECE
            continue
        position, written = position + plain, written + plain
        following = data[position + 1]
        if position == end or following == 0xFF:  # a fill byte
            position += 1
        elif following == 0:
            position, written = position + 2, written + 1
        elif following == 0xD0 + (found - 1) % 8 and found < intervals:
            bounds[found] = 8 * written
            position, found = position + 2, found + 1
        else:  # any other marker, or a restart marker out of turn, ends what can be trusted
            break
    bounds[found] = 8 * written
    padding = stream[written : written + STREAM_PADDING]
    for index in range(len(padding)):
        padding[index] = 0
    return found, min(position, end)
