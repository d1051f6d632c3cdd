"""Endless made-up samples, to time a model without its input. Each follows from its row alone."""

import math

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.columns import Noise, Positions
from gpuloader.core.digest import digest
from gpuloader.core.jit import jit_nogil
from gpuloader.core.rng import Keys, mix, sample_keys
from gpuloader.core.tree import Spec, Tree
from gpuloader.sources.base import Source


class Synthetic(Source):
    length = math.inf

    def __init__(self, size: tuple[int, int], classes: int) -> None:
        self._size, self._classes, self.description = size, classes, f"synthetic({size}, {classes})"
        self.spec = {"image": Spec((*size, 3), Noise.dtype), "label": Spec((), np.dtype(np.int64))}

    def element(self, row: int) -> Tree:
        columns, image = self.columns(np.array([row])), np.empty((*self._size, 3), Noise.dtype)
        draw_noise(columns["image"].keys, image[None])
        return {"image": image, "label": columns["label"][0]}

    def columns(self, rows: Positions) -> Tree:
        keys = sample_keys(np.uint64(0), rows)
        return {"image": Noise(keys, self._size), "label": (keys % np.uint64(self._classes)).astype(np.int64)}

    @property
    def fingerprint(self) -> str:
        return digest(f"synthetic {self._classes}")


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
