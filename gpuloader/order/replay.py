from collections.abc import Callable, Iterator

import numpy as np

from gpuloader.core.elements import Item
from gpuloader.order.base import Lap, Length, Picks, Positions, SourceOrder


class Replay:
    """Items by position from a stream that only goes forward. Going back starts it again."""

    def __init__(self, start: Callable[[], Iterator[Item]]) -> None:
        self._start = start
        self._stream: Iterator[Item] | None = None
        self._position = -1
        self._item: Item | None = None

    def picks(self, positions: Positions) -> Picks:
        picks = np.empty(len(positions), object)
        # Taken out meanwhile, so that a stream which raises is not used again.
        stream, self._stream = self._stream, None
        for place, position in enumerate(positions.tolist()):
            if stream is None or position < self._position:
                stream, self._position = self._start(), -1
            while self._position < position:
                self._item, self._position = next(stream), self._position + 1
            picks[place] = self._item
        self._stream = stream
        return picks


class Replayed(SourceOrder):
    """The order of a generator, which must hand out each element as it passes."""

    itemized = forward_only = True

    def __init__(self, start: Callable[[], Iterator[Item]], length: Length) -> None:
        super().__init__(length)
        self._start = start

    def picks(self, positions: Positions, lap: Lap) -> Picks:
        return lap.replays(self._replay)(lap).picks(positions)

    def _replay(self, lap: Lap) -> Replay:
        return Replay(self._start)
