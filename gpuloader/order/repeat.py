import bisect
import math

import numpy as np

from gpuloader.core.jit import jit
from gpuloader.order.base import Lap, Length, Order, Picks, Positions, Stage, Variation

_MOST_EMPTY_TURNS = 1000


class Repeat(Stage):
    def __init__(self, inner: Order, count: Length) -> None:
        self.count = count
        super().__init__(inner)
        if inner.length is None and count in (0, math.inf):
            self.length = count

    def resized(self, length: Length) -> Length:
        return length * self.count if length and self.count else 0

    def size(self, lap: Lap) -> Length:
        return self._starts(lap, math.inf)[-1] if self.length is None else self.length

    def picks(self, positions: Positions, lap: Lap) -> Picks:
        if self.inner.length == math.inf:
            return self.inner.picks(positions, lap.turn(0))
        if self.inner.length is None:
            starts = self._starts(lap, positions.max())
            turns = np.array([bisect.bisect_right(starts, position) - 1 for position in positions.tolist()])
            offsets, one_turn = positions - np.array([starts[turn] for turn in turns], np.int64), False
        else:
            turns, offsets, one_turn = _divide(positions, self.inner.length)
        if one_turn or (self.variation == Variation.FIXED and not self.itemized):
            return self.inner.picks(offsets, lap.turn(int(turns[0])))
        picks = np.empty(len(positions), object if self.itemized else np.int64)
        for turn in dict.fromkeys(turns.tolist()):
            chosen = turns == turn
            picks[chosen] = self.inner.picks(offsets[chosen], lap.turn(turn))
        return picks

    def describe(self, lap: Lap) -> str:
        return f"{self.inner.describe(lap.turn(0))} repeat {self.count}"

    def _starts(self, lap: Lap, past: Length) -> list[int]:
        """Where turns of differing lengths start, as far as the position `past` or the end."""
        known = lap.tables(self._known_starts)(lap)
        starts = known[0]
        if starts[-1] <= past and len(starts) <= self.count:
            starts = list(starts)  # another thread may be reading them
            while starts[-1] <= past and len(starts) <= self.count:
                starts.append(starts[-1] + self.inner.size(lap.turn(len(starts) - 1)))
                if (
                    self.count == math.inf
                    and len(starts) > _MOST_EMPTY_TURNS
                    and starts[-_MOST_EMPTY_TURNS] == starts[-1]
                ):
                    raise ValueError(f"repeat() found no element in {_MOST_EMPTY_TURNS} turns; filter less")
            known[0] = starts
        return starts

    def _known_starts(self, lap: Lap) -> list[list[int]]:
        return [[0]]


@jit
def _divide(positions: Positions, period: int) -> tuple[Positions, Positions, bool]:
    """Each position's turn and offset, and whether all turns are the same."""
    turns, offsets, same = np.empty(len(positions), np.int64), np.empty(len(positions), np.int64), True
    for place in range(len(positions)):
        turns[place], offsets[place] = divmod(positions[place], period)
        same = same and turns[place] == turns[0]
    return turns, offsets, same
