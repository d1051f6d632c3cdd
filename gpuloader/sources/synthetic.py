"""Endless made-up samples, to time a model without its input. Each follows from its row alone."""

import math

import numpy as np

from gpuloader.core.columns import Noise, Positions
from gpuloader.core.digest import digest
from gpuloader.core.noise import draw_noise
from gpuloader.core.rng import sample_keys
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
