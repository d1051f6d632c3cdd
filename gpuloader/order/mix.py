"""An endless order that draws from several others by weight.

The inputs are halved again and again. At each fork, the lighter side gets one draw at a random place in every stretch
of 1 / share draws. So the proportions hold in any part of the stream, and a position needs no earlier one.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.digest import digest
from gpuloader.core.jit import helper, jit
from gpuloader.core.rng import below, derive_cached, mix
from gpuloader.order.base import Lap, Order, Picks, Positions, Variation


class Mix(Order):
    """The inputs are endless. Each one's rows count from its entry in `starts`."""

    length, variation = math.inf, Variation.REDRAWN

    def __init__(self, inputs: Sequence[Order], starts: Positions, weights: NDArray[np.float64], salt: int) -> None:
        self.inputs, self.starts, self.weights, self.salt = inputs, starts, weights, salt
        self.shard_size = min((each.shard_size for each in inputs if each.shard_size), default=0)

    def period(self, lap: Lap) -> int:
        return math.lcm(*(each.period(lap) for each in self.inputs))

    def picks(self, positions: Positions, lap: Lap) -> Picks:
        # One draw serves a position in every lane, which keeps each rank in its own lanes of every input.
        draws, lanes = np.divmod(positions, period := self.period(lap))
        chosen, turns = _drawn(draws, self.weights, np.uint64(derive_cached(0, lap.seed, self.salt, lap.key)))
        rows = np.empty_like(positions)
        for number in np.unique(chosen).tolist():
            own = chosen == number
            picks = self.inputs[number].picks(turns[own] * period + lanes[own], lap.turn(number))
            rows[own] = self.starts[number] + picks
        return rows

    def describe(self, lap: Lap) -> str:
        inputs = ", ".join(each.describe(lap.turn(number)) for number, each in enumerate(self.inputs))
        return f"mix ({inputs}) {digest(self.weights)}"


@helper
def _fork(draw: int, stretch: float, key: np.uint64) -> tuple[bool, int]:
    """Whether the draw goes to the lighter side, and how many went to its side before."""
    number = int(draw / stretch)
    number += int((number + 1) * stretch) <= draw
    number -= int(number * stretch) > draw
    start = int(number * stretch)
    chosen = start + below(key, number, int((number + 1) * stretch) - start)
    return draw == chosen, number if draw == chosen else draw - number - (chosen < draw)


@jit
def _drawn(draws: Positions, weights: NDArray[np.float64], key: np.uint64) -> tuple[Positions, Positions]:
    """Each draw's input, and how often that was drawn before."""
    chosen, turns = np.empty_like(draws), draws.copy()
    for place in range(len(draws)):
        low, high = 0, len(weights)
        while high - low > 1:
            middle = (low + high) // 2
            left, right = weights[low:middle].sum(), weights[middle:high].sum()
            lighter, turns[place] = _fork(turns[place], (left + right) / min(left, right), mix(key, middle))
            low, high = (low, middle) if lighter == (left <= right) else (middle, high)
        chosen[place] = low
    return chosen, turns
