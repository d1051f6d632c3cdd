"""Keyed draws from the symmetric Dirichlet distribution."""

import math

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.jit import helper, jit
from gpuloader.core.rng import Keys, mix, uniform


@helper
def _log_gamma_draw(key: np.uint64, alpha: float) -> float:
    """By Marsaglia and Tsang's method for alpha + 1, scaled down. As a logarithm, since a small alpha underflows."""
    shape, counter = alpha + 2 / 3, 1
    while True:
        radius, angle = math.sqrt(-2 * math.log1p(-uniform(key, counter))), 2 * math.pi * uniform(key, counter + 1)
        normal, bar = radius * math.cos(angle), math.log1p(-uniform(key, counter + 2))
        cube = (1 + normal / math.sqrt(9 * shape)) ** 3
        if cube > 0 and bar < normal * normal / 2 + shape * (1 - cube + math.log(cube)):
            return math.log(shape * cube) + math.log1p(-uniform(key, 0)) / alpha
        counter += 3


@jit
def _log_gamma_draws(keys: Keys, count: int, alpha: float) -> NDArray[np.float64]:
    draws = np.empty((len(keys), count))
    for place in range(len(keys)):
        for index in range(count):
            draws[place, index] = _log_gamma_draw(mix(keys[place], index), alpha)
    return draws


def dirichlet(keys: Keys, count: int, alpha: float) -> NDArray[np.float32]:
    """For each key, `count` shares that add up to 1."""
    draws = _log_gamma_draws(keys, count, alpha)
    shares = np.exp(draws - draws.max(axis=1, keepdims=True))
    return np.asarray(shares / shares.sum(axis=1, keepdims=True), np.float32)
