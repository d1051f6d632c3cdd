from dataclasses import dataclass

import numpy as np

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
        turns, offsets = np.divmod(positions, self.period)
        rows = np.empty_like(positions)
        for turn in set(turns.tolist()):
            chosen = turns == turn
            rows[chosen] = self.inner.rows(offsets[chosen], seed, derive(lap, turn))
        return rows


def repeated_length(length: int | None, count: int | None) -> int | None:
    """None stands for endless. Repeating nothing, or no times, ends."""
    if length == 0 or count == 0:
        return 0
    return None if length is None or count is None else length * count
