"""Undoes PNG's filters, which predict each byte from those to its left and above."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.jit import jit_nogil
from gpuloader.core.simd import Memory, Value, do_while, traced

Bytes = NDArray[np.uint8]

PADDING = 4  # a pixel is read and written as this many bytes
_NONE, _SUB, _UP, _AVERAGE, _PAETH = range(5)


def _paeth(left: Value, above: Value, corner: Value) -> Value:
    """The one that is nearest to left + above - corner, in a form with few dependent steps."""
    bound = corner * 3 - above - left
    low, high = left.where(left < above, above), left.where(left > above, above)
    return corner.where(high > bound, low).where(bound > low, high)


def _by_pixels(predict: Callable[[Value, Value, Value], Value]) -> Callable[..., int]:
    def undo(row: Memory, above: Memory, filtered: Memory, start: Value, length: Value, step: Value) -> None:
        def pixel(state: list[Value]) -> tuple[list[Value], Value]:
            at, left, corner = state
            upper = above.load(at, PADDING).to(16)
            own = filtered.load(start + at, PADDING).to(16) + predict(left, upper, corner) & 255
            row.store(at, own.to(8))
            return [at + step, own, upper], at + step < length

        zeros = start.like(0).split(16)
        do_while([start.like(0), zeros, zeros], pixel)

    return traced(undo)


_undo_sub = _by_pixels(lambda left, above, corner: left)
_undo_average = _by_pixels(lambda left, above, corner: left + above >> 1)
_undo_paeth = _by_pixels(_paeth)


@jit_nogil
def unfilter(filtered: Bytes, pitch: int, top: int, step: int, rows: Bytes) -> bool:
    """Fill `rows` from its third on with the starts of the image's rows from `top` on. False for an unknown filter.

    The first two take the rows above in turn. Pixels have `step` bytes. Both arrays end with PADDING, `rows` in each.
    """
    length, above = rows.shape[1] - PADDING, rows[1]
    for at in range(len(above)):
        above[at] = 0
    for y in range(top + len(rows) - 2):
        row, kind, own = rows[y - top + 2 if y >= top else y % 2], filtered[y * pitch], filtered[y * pitch + 1 :]
        if kind == _NONE:
            for at in range(length):
                row[at] = own[at]
        elif kind == _UP:
            for at in range(length):
                row[at] = own[at] + above[at]
        elif kind == _SUB:
            _undo_sub(row, above, own, 0, length, step)
        elif kind == _AVERAGE:
            _undo_average(row, above, own, 0, length, step)
        elif kind == _PAETH:
            _undo_paeth(row, above, own, 0, length, step)
        else:
            return False
        above = row
    return True
