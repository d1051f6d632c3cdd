from dataclasses import dataclass

import numpy as np

from gpuloader.jit import jit
from gpuloader.order.base import Order, Positions
from gpuloader.rng import derive


@dataclass(frozen=True)
class Repeat:
    inner: Order
    period: int
    count: int | None

    @property
    def length(self) -> int | None:
        return repeated_length(self.period, self.count)

    def rows(self, positions: Positions, seed: int, lap: int) -> Positions:
        turns, offsets, first, last = _divide(positions, self.period)
        if first == last:
            return self.inner.rows(offsets, seed, derive(lap, first))
        rows = np.empty_like(positions)
        for turn in set(turns.tolist()):
            chosen = turns == turn
            rows[chosen] = self.inner.rows(offsets[chosen], seed, derive(lap, turn))
        return rows


@jit
def _divide(positions: Positions, period: int) -> tuple[Positions, Positions, int, int]:
    """Each position's turn and offset, and the first and last of the turns."""
    turns, offsets = np.empty(len(positions), np.int64), np.empty(len(positions), np.int64)
    first = last = positions[0] // period
    for place in range(len(positions)):
        turns[place], offsets[place] = divmod(positions[place], period)
        first, last = min(first, turns[place]), max(last, turns[place])
    return turns, offsets, first, last


def repeated_length(length: int | None, count: int | None) -> int | None:
    """None stands for endless. Repeating nothing, or no times, ends."""
    if length == 0 or count == 0:
        return 0
    return None if length is None or count is None else length * count
