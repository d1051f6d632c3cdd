"""Goes through an epoch's steps ahead of the batches, to fetch streamed shards in time and to let go of them."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from gpuloader.batch.schedule import Schedule
from gpuloader.core.workers import Workers
from gpuloader.order.base import Lap
from gpuloader.sources.base import Source
from gpuloader.sources.streams.openings import Opening
from gpuloader.sources.streams.source import ShardStream

_DOWNLOADS = 16  # at once
_STEPS_AT_ONCE, _MOST_STEPS = 16, 1 << 14
# A successor for each shard in use. Small shards go by faster than a store answers, so there are more of those.
_BYTES_AHEAD, _MOST_AHEAD = 1 << 28, 32
_ROUNDS_IDLE = 4


@dataclass
class _Held:
    opening: Opening
    first_step: int
    count: int
    read: int = 0
    last_read: int = 0  # in the samples of its stream


@dataclass
class _Progress:
    """Of one stream. Its time is counted in its own samples, since a mix may draw on it rarely."""

    held: dict[int, _Held] = field(default_factory=dict)
    foreseen: int = 0
    delivered: int = 0
    coming: deque[tuple[int, int]] = field(default_factory=deque)  # steps, and what was foreseen after each


class Lookahead:
    def __init__(self, source: Source, schedule: Schedule, lap: Lap) -> None:
        self._source, self._schedule, self._lap, self._steps = source, schedule, lap, schedule.steps(lap)
        self._streams: dict[ShardStream, _Progress] = {}
        self._workers, self._next = Workers(_DOWNLOADS), 0

    def advance(self, delivered: int, step: int) -> None:
        """Before `step` is made. Until a first batch is out, its shards have the network to themselves."""
        for stream, progress in self._streams.items():
            for held in _release(progress, delivered):
                if held.read >= held.count and held.opening.shard:
                    self._workers.start_batch(stream.discard, held.opening.shard)
        while self._next <= step:
            self._foresee()
        end = min(self._next + _STEPS_AT_ONCE, step + _MOST_STEPS, self._steps) if delivered else 0
        while self._next < end and self._has_room(step):
            self._foresee()
        for stream, progress in self._streams.items():
            stream.warn_of_crowding(len(progress.held))

    def close(self) -> None:
        self._workers.close()
        for stream in self._streams:
            stream.openings.forget()
        self._streams.clear()

    def _has_room(self, step: int) -> bool:
        room = 0
        for stream, progress in self._streams.items():
            ahead = sum(each.first_step > step for each in progress.held.values())
            room += min(max(len(progress.held) - ahead, _BYTES_AHEAD // stream.shard_bytes), _MOST_AHEAD) - ahead
        return room > 0 or not self._streams

    def _foresee(self) -> None:
        needed, steps = self._schedule.foreseen(self._next, self._lap)
        for stream, rows in self._source.streams(needed):
            progress = self._streams.setdefault(stream, _Progress())
            progress.foreseen += len(rows)
            progress.coming.append((self._next + steps - 1, progress.foreseen))
            shards, counts = np.unique(stream.shards_of(rows), return_counts=True)
            for shard, count in zip(shards.tolist(), counts.tolist(), strict=True):
                if shard not in progress.held:
                    whole = int(stream.bounds[shard + 1] - stream.bounds[shard])
                    progress.held[shard] = held = _Held(stream.openings.of(shard), self._next, whole)
                    self._workers.hire(min(len(progress.held), _DOWNLOADS))
                    self._workers.start_batch(self._fetch, held.opening)
                progress.held[shard].read += count
                progress.held[shard].last_read = progress.foreseen
        self._next += steps

    def _fetch(self, opening: Opening) -> None:
        """If it fails, the batch that needs the shard tries again, and raises."""
        self._workers.require_open()
        opening.result()


def _release(progress: _Progress, delivered: int) -> Iterator[_Held]:
    """A shard that a rank reads only in part is used up once several rounds through the lanes have passed it over."""
    while progress.coming and progress.coming[0][0] < delivered:
        progress.delivered = progress.coming.popleft()[1]
    idle_since = progress.delivered - _ROUNDS_IDLE * len(progress.held)
    for shard, held in list(progress.held.items()):
        if held.last_read <= (idle_since if held.read % held.count else progress.delivered):
            yield progress.held.pop(shard)
