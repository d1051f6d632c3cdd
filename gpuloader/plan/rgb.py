"""How pixels that need no decoding lie in memory."""

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.byte_buffer import ByteBuffer
from gpuloader.core.jit import jit, round_up


@jit
def rgb_pitch(width: int) -> int:
    """Kernels read RGB rows in groups of four pixels."""
    return 3 * round_up(width, 4)


def rgb_rows(pixels: NDArray[np.uint8], buffer: ByteBuffer) -> int:
    """Append (rows, width, 3) pixels, and return where they start."""
    height, width, _ = pixels.shape
    start = buffer.extend(height * rgb_pitch(width))
    rgb_view(buffer.data[start:], height, width)[...] = pixels
    return start


def rgb_view(data: NDArray[np.uint8], height: int, width: int) -> NDArray[np.uint8]:
    return data[: height * rgb_pitch(width)].reshape(height, rgb_pitch(width) // 3, 3)[:, :width]
