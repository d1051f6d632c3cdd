"""Where a run stands among its epochs."""

import functools
import math
import weakref
from collections.abc import Generator, Mapping
from typing import Any

from gpuloader.batch.definition import Definition
from gpuloader.batch.schedule import Schedule
from gpuloader.core.rng import derive
from gpuloader.core.tree import Tree
from gpuloader.loader import checkpoint
from gpuloader.loader.checkpoint import ResumePoint
from gpuloader.order.base import Lap, Length, Memo

Batches = Generator[Tree, None, None]


class Cursor:
    def __init__(self, definition: Definition, rank: int, world_size: int, seed: int) -> None:
        self._definition, self.tables = definition, Memo()
        self._ranks = world_size if definition.order.shard_size and not definition.shards else 1
        self.schedule = functools.partial(Schedule, definition, rank, world_size)  # from a position
        # Where the next iteration starts, and where a saved state would. They differ once one has taken a batch.
        self.next = self.reached = ResumePoint(seed, 0, 0)
        self.running: weakref.ref[Batches] | None = None

    def lap(self, point: ResumePoint) -> Lap:
        ranks = point.ranks if point.position and point.ranks else self._ranks
        return Lap(point.seed, derive(0, point.epoch), tables=self.tables, ranks=ranks)

    def steps_from(self, point: ResumePoint) -> Length:
        return self.schedule(point.position).steps(self.lap(point))

    def epoch_steps(self) -> int:
        return _finite(self.steps_from(self._epoch_start))

    def epoch_samples(self) -> int:
        """On all ranks together."""
        return _finite(self._definition.order.size(self.lap(self._epoch_start)))

    def save(self, point: ResumePoint) -> dict[str, Any]:
        return checkpoint.save(point, self._definition, self.schedule(0), self.lap(point))

    def read(self, state: Mapping[str, Any]) -> ResumePoint:
        """Raises unless this run can go on from the state."""
        point = checkpoint.read_point(state)
        checkpoint.require_match(state, self.save(point), self._definition)
        if self._definition.order.shard_size:
            point = point._replace(ranks=checkpoint.read_ranks(state))
        schedule, lap = self.schedule(0), self.lap(point)
        steps = schedule.steps(lap)
        end = steps * schedule.global_batch if schedule.counts_batches else self._definition.order.size(lap)
        if point.position > end:
            raise checkpoint.malformed("position", point.position, f"within the epoch's {end} samples")
        self.schedule(point.position).require_equal_steps()
        return point

    def move_to(self, point: ResumePoint) -> None:
        self.schedule(point.position).require_equal_steps()
        self.stop()
        self.next = self.reached = point

    def stop(self) -> None:
        """End the running iteration, if there is one."""
        if self.running and (batches := self.running()):
            batches.close()

    @property
    def _epoch_start(self) -> ResumePoint:
        """Of the running iteration, or else the next."""
        return (self.reached if self.running else self.next)._replace(position=0)


def _finite(length: Length) -> int:
    if length == math.inf:
        raise TypeError("the pipeline repeats without end, so it has no length")
    return int(length)
