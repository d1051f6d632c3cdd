"""tf.data's sliding buffer, without the buffer.

Step t emits the slot that a hash of t names, and refills it with input `size + t`. So what a slot holds is found
by walking back to the last step that named it. Once the input has ended, the slots drain in a random order.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from gpuloader.core.elements import Item
from gpuloader.core.jit import jit_nogil
from gpuloader.core.rng import below, derive
from gpuloader.order.base import MAX_LENGTH, Lap, Order, Picks, Positions
from gpuloader.order.replay import Replay
from gpuloader.order.shuffle import Shuffle, permute


class BufferShuffle(Shuffle):
    def __init__(self, inner: Order, size: int, seed: int | None, reshuffle: bool, salt: int) -> None:
        super().__init__(inner, seed, reshuffle, salt)
        # A walk takes about size * ln(size) steps, so it is shared by as many outputs.
        self.buffer_size, self._chunk = size, min(max(size, 4096), 1 << 20)

    def picks(self, positions: Positions, lap: Lap) -> Picks:
        if self.rests(lap):
            return self.inner.picks(positions, lap)
        if self.forward_only:
            return lap.replays(self._replay)(lap).picks(positions)
        chunks, offsets = np.divmod(positions, self._chunk)
        if chunks.max() - chunks.min() > 1:
            distinct, places = np.unique(positions, return_inverse=True)
            return self.inner.picks(self._inputs(distinct, lap)[places], lap)
        inputs = np.empty_like(positions)
        for chunk in {int(chunks.min()), int(chunks.max())}:
            chosen = chunks == chunk
            inputs[chosen] = lap.tables(self._chunk_inputs)(lap, chunk)[offsets[chosen]]
        return self.inner.picks(inputs, lap)

    def describe(self, lap: Lap) -> str:
        return f"{super().describe(lap)} buffer {self.buffer_size}"

    def _chunk_inputs(self, lap: Lap, chunk: int) -> Positions:
        return self._inputs(np.arange(chunk * self._chunk, min((chunk + 1) * self._chunk, self.size(lap))), lap)

    def _inputs(self, positions: Positions, lap: Lap) -> Positions:
        """`positions` rise."""
        length, key = min(self.size(lap), 2 * MAX_LENGTH - 1), self.key(lap)
        size = min(self.buffer_size, length)
        drain = length - size
        steps = positions[positions < drain]
        drained = permute(positions[len(steps) :] - drain, size, np.uint64(derive(key, -1)))
        return _walk_back(steps, drained, drain, size, np.uint64(key)) if drain else drained

    def _replay(self, lap: Lap) -> Replay:
        def stream() -> Iterator[Item]:
            held: dict[int, Item] = {}
            pulled = 0
            for chunk in itertools.count():
                for wanted in self._chunk_inputs(lap, chunk).tolist():
                    while pulled <= wanted:
                        held[pulled], pulled = self.inner.picks(np.array([pulled]), lap)[0], pulled + 1
                    yield held.pop(wanted)

        return Replay(stream)


@jit_nogil
def _walk_back(steps: Positions, drained: Positions, drain: int, size: int, key: np.uint64) -> Positions:
    """The input that each of the rising `steps` emits, then what each of the slots `drained` holds at step `drain`."""
    inputs = np.empty(len(steps) + len(drained), np.int64)
    waiting = np.zeros(size, np.int64)  # for each slot, one more than the place that waits for its last refill
    for index in range(len(drained)):
        inputs[len(steps) + index], waiting[drained[index]] = drained[index], len(steps) + index + 1
    open_slots, place, step = len(drained), len(steps) - 1, drain - 1
    while step >= 0 and (open_slots or place >= 0):
        if not open_slots:
            step = steps[place]
        slot = below(key, step, size)
        if waiting[slot]:
            inputs[waiting[slot] - 1], waiting[slot] = size + step, 0
            open_slots -= 1
        if place >= 0 and steps[place] == step:
            inputs[place], waiting[slot] = slot, place + 1  # a slot never refilled holds its first input
            open_slots, place = open_slots + 1, place - 1
        step -= 1
    return inputs
