"""tf.data's sliding buffer, without the buffer.

Step t emits the slot that a hash of t names, and refills it with input `size + t`. So what a slot holds is found
by walking back to the last step that named it. Once the input has ended, the slots drain in a random order.

One of many ranks needs few of the steps that a walk passes, so it keeps the slots' numbers and goes forward instead.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuloader.core.elements import Item
from gpuloader.core.jit import jit_nogil
from gpuloader.core.rng import below, derive
from gpuloader.order.base import MAX_LENGTH, Lap, Order, Picks, Positions
from gpuloader.order.replay import Replay
from gpuloader.order.shuffle import Shuffle, permute

_SPARSE = 8  # steps for each position, from which on going forward is used
_WALK = 16  # about the steps of a walk for each slot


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
        if (inputs := self._inputs_ahead(positions, lap)) is not None:
            return self.inner.picks(inputs, lap)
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
        steps, drained, drain, size = self._parted(positions, lap)
        return _walk_back(steps, drained, drain, size, np.uint64(self.key(lap))) if drain else drained

    def _parted(self, positions: Positions, lap: Lap) -> tuple[Positions, Positions, int, int]:
        """Those before the drain, the slots that the others drain, where the drain starts, and the buffer's size."""
        length = min(self.size(lap), 2 * MAX_LENGTH - 1)
        drain = length - (size := min(self.buffer_size, length))
        steps = positions[positions < drain]
        return steps, permute(positions[len(steps) :] - drain, size, np.uint64(derive(self.key(lap), -1))), drain, size

    def _inputs_ahead(self, positions: Positions, lap: Lap) -> Positions | None:
        """None unless the positions are sparse, rise, and lie past those of the last call."""
        if positions[-1] - positions[0] < _SPARSE * len(positions) or (np.diff(positions) <= 0).any():
            return None
        steps, drained, drain, size = self._parted(positions, lap)
        if not drain:
            return drained
        kept, first, key = lap.replays(self._kept)(lap), min(int(positions[0]), drain), np.uint64(self.key(lap))
        step, slots = kept.pop("slots", (0, None))  # taken out meanwhile, since another thread may come
        inputs = None
        if slots is None or first - step > _WALK * size:
            step, slots = first, _walk_back(steps[:0], np.arange(size), first, size, key)
        if step <= first:
            end = drain if len(drained) else int(steps[-1]) + 1
            inputs, step = np.concatenate([_go_forward(slots, step, end, steps, key), slots[drained]]), end
        kept["slots"] = step, slots
        return inputs

    def _kept(self, lap: Lap) -> dict[str, tuple[int, Any]]:
        """A step, and the input that each slot holds before it."""
        return {}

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


@jit_nogil
def _go_forward(slots: Positions, start: int, end: int, steps: Positions, key: np.uint64) -> Positions:
    """Bring the slots from step `start` to `end`. Returns the input that each of the rising `steps` emits."""
    inputs, size = np.empty(len(steps), np.int64), len(slots)
    for place in range(len(steps) + 1):
        stop = steps[place] if place < len(steps) else end
        for step in range(start, stop):
            slots[below(key, step, size)] = size + step
        if place < len(steps):
            inputs[place], start = slots[below(key, stop, size)], stop
    return inputs
