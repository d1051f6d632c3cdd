"""Windows: what any chain of crops, padding and flips comes to. Each image has one for each axis."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.jit import jit

Pairs = NDArray[np.int64]  # (batch, 2): for the vertical axis, and for the horizontal
Windows = NDArray[Any]  # likewise

# Along one axis of something `extent` long, pixel i of the window is pixel start + step * i when
# low <= i < high, and black otherwise. If that something is the result of a resize, `filter` made it.
WINDOW = np.dtype([(name, np.int64) for name in ("extent", "start", "step", "length", "low", "high", "filter")])


@jit
def whole(sizes: Pairs) -> Windows:
    windows = np.empty(sizes.shape, WINDOW)
    for place in range(len(sizes)):
        for axis in range(2):
            window = windows[place, axis]
            window.extent = window.length = window.high = sizes[place, axis]
            window.start = window.low = window.filter = 0
            window.step = 1
    return windows


@jit
def crop(windows: Windows, corners: Pairs, sizes: Pairs) -> None:
    for place in range(len(windows)):
        for axis in range(2):
            window, corner = windows[place, axis], corners[place, axis]
            window.start += window.step * corner
            window.length = sizes[place, axis]
            window.low = min(max(window.low - corner, 0), window.length)
            window.high = min(max(window.high - corner, 0), window.length)


@jit
def flip(windows: Windows, chosen: NDArray[np.bool_], axis: int) -> None:
    for place in range(len(windows)):
        if chosen[place]:
            window = windows[place, axis]
            window.start += window.step * (window.length - 1)
            window.step = -window.step
            window.low, window.high = window.length - window.high, window.length - window.low
