"""Makes mosaics of tiles. The twin of paste.cu."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.jit import fetch_add, jit_nogil


@jit_nogil
def paste(
    mosaics: NDArray[np.uint8], tiles: NDArray[np.uint8], pastes: NDArray[Any], fill: NDArray[np.uint8], cursor: Any
) -> None:
    """Several threads run this at once. Both arrays are (images, rows, bytes of RGB), and `fill` is a whole row."""
    while True:
        place = fetch_add(cursor, 0, 1)
        if place >= len(mosaics):
            return
        for y in range(mosaics.shape[1]):
            row = mosaics[place, y]
            for index in range(len(row)):
                row[index] = fill[index]
            for box in pastes[place]:
                if box.top <= y < box.bottom:
                    source, target = tiles[box.tile, y - box.top], row[3 * box.left : 3 * box.right]
                    for index in range(len(target)):
                        target[index] = source[index]
