"""The pixels of synthetic images, which both their source and the CPU back end draw."""

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.jit import jit_nogil
from gpuloader.core.rng import Keys, mix


@jit_nogil
def draw_noise(keys: Keys, images: NDArray[np.float32]) -> None:
    """Uniform in [-1, 1). `images` is indexed as NHWC, whatever its strides. The twin of noise.cu."""
    _, height, width, _ = images.shape
    for place in range(len(keys)):
        for y in range(height):
            for x in range(width):
                bits = mix(keys[place], y * width + x)
                for channel in range(3):
                    level = np.int32(bits >> np.uint64(21 * channel) & np.uint64(2**21 - 1))
                    images[place, y, x, channel] = np.float32(level - 2**20) * np.float32(2.0**-20)
