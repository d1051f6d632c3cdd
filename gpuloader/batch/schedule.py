"""Which samples a rank loads at each step. All ranks share one global order, and take turns through it."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuloader.batch import locality
from gpuloader.batch.definition import Definition
from gpuloader.core.rng import Draws, derive, salt
from gpuloader.order.base import Lap, Length, Order, Picks, Positions
from gpuloader.order.batches import Batches, reaches_last_batch
from gpuloader.order.buckets import Bucketed
from gpuloader.order.buckets_indexed import IndexedBuckets
from gpuloader.order.buckets_streamed import StreamedBuckets

# How far into a stream a substitute may lie. A generator has to be replayed up to it.
_REACH, _GENERATOR_REACH = 1 << 24, 1 << 10
_TRIES_ALIKE = 3  # for a substitute that suits the batch's shape


class Step(NamedTuple):
    picks: Picks
    draws: Draws
    valid: NDArray[np.bool_] | None  # with padding only
    lap: Lap
    bad_partners: tuple[tuple[int, int], ...] = ()  # of mosaics: the position and the tile's number, for each try
    shape: tuple[int, int] | None = None  # of the images, if batch_by_aspect chooses among several

    @property
    def rows(self) -> Positions:
        """In the source."""
        return np.array([item.row for item in self.picks], np.int64) if self.picks.dtype == object else self.picks

    def at(self, places: NDArray[np.intp]) -> "Step":
        """The samples at these places, each with its own draws."""
        draws = self.draws._replace(positions=self.draws.positions[places])
        valid = None if self.valid is None else self.valid[places]
        return self._replace(picks=self.picks[places], draws=draws, valid=valid)


def reach_of(order: Order, lap: Lap) -> int:
    """The positions that a substitute or a mosaic's partner is drawn from."""
    return int(min(order.size(lap), _GENERATOR_REACH if order.forward_only else _REACH))


def _bucketed(definition: Definition, global_batch: int) -> Bucketed | None:
    batching, kind = definition.batch_settings, StreamedBuckets if definition.order.shard_size else IndexedBuckets
    return kind(definition.order, batching.buckets, global_batch, batching.drop_remainder) if batching.buckets else None


class Schedule:
    """An epoch from `position`, which counts the samples that all ranks together have been given."""

    def __init__(self, definition: Definition, rank: int = 0, world_size: int = 1, position: int = 0) -> None:
        self._samples, self._batching = definition.order, definition.batch_settings
        self._rank, self._ranks = (0, 1) if definition.shards else (rank, world_size)
        self._shards = definition.shards
        self._position, self.global_batch = position, self._batching.size * self._ranks
        self._given, self.bucketed = self._samples, _bucketed(definition, self.global_batch)
        self._samples = self.bucketed or self._samples
        self.counts_batches = bool(self._batching.stages)
        self._start, self._steps_done = (0, position // self.global_batch) if self.counts_batches else (position, 0)
        self.batches: Order = Batches(self._samples, self.global_batch, self._batching.drop_remainder, self._start)
        for stage in self._batching.stages:
            self.batches = stage(self.batches)

    def steps(self, lap: Lap) -> Length:
        return self.batches.size(lap) - self._steps_done

    def position_after(self, steps: int, lap: Lap) -> int:
        position = self._position + steps * self.global_batch
        return position if self.counts_batches else int(min(position, self._samples.size(lap)))

    def describe(self, lap: Lap) -> str:
        return (self.batches if self.counts_batches else self._samples).describe(lap)

    @property
    def batch_sizes(self) -> frozenset[int]:
        """The full size, and that of a short batch if there may be one."""
        size, remainder = self._batching.size, self._remainder()
        if remainder == 0 or size == 1:
            return frozenset([size])
        # A remainder can be full on this rank, but all ranks promise the same shapes.
        short = len(range(self._rank, remainder or 0, self._ranks))
        return frozenset([size, short if 0 < short < size else size - 1])

    def require_equal_steps(self) -> None:
        remainder = self._remainder()
        if self._ranks == 1 or remainder == 0 or (remainder or 0) >= self._ranks:
            return
        left = "an epoch's length varies, so its last step may have too few samples"
        if remainder:
            resumed = f" from position {self._position}" if self._position else ""
            left = f"{self._samples.length} samples{resumed} leave {remainder} for the last step"
        size = self._batching.size
        raise ValueError(
            f"{left}, and some of the {self._ranks} ranks would get no batch and hang the others; write "
            f".batch({size}, drop_remainder=True) for training or .batch({size}, pad=True) for evaluation"
        )

    def step(self, index: int, lap: Lap) -> Step:
        return self.step_at(*self._positions(index, lap))

    def foreseen(self, index: int, lap: Lap) -> tuple[Positions, int]:
        """The rows that a run of steps from this one needs, and its length. It opens no streamed shard."""
        if not isinstance(buckets := self.bucketed, StreamedBuckets):
            return self.step(index, lap).rows, 1
        first, own_lap = self._positions(index, lap)
        run, window = [first], buckets.window_of(first[0], own_lap)
        while index + len(run) < self.steps(lap):
            positions, other_lap = self._positions(index + len(run), lap)
            if other_lap != own_lap or buckets.window_of(positions[0], own_lap) != window:
                break
            run.append(positions)
        return buckets.needed(np.concatenate(run), own_lap), len(run)

    def _positions(self, index: int, lap: Lap) -> tuple[Positions, Lap]:
        if self.counts_batches:
            lap, first = self.batches.picks(np.array([self._steps_done + index]), lap)[0]
        else:
            first = self._start + index * self.global_batch
        end = first + self.global_batch
        end = end if self._batching.pad else min(end, self._samples.size(lap))
        if self._samples.shard_size and (period := self._samples.period(lap)) % self._ranks:
            return locality.share_by_lanes(first, end, self._rank, self._ranks, period), lap
        return np.arange(first + self._rank, end, self._ranks), lap

    def step_at(self, positions: Positions, lap: Lap) -> Step:
        """Positions past the end are padding, taken from the start, or in a stream from the end."""
        samples, taken = self._samples.size(lap), positions
        if positions[-1] >= samples:
            taken = locality.padding(self._samples, lap, positions) if self._samples.shard_size else positions % samples
        picks = self._samples.picks(taken, lap)
        draws = Draws(lap.seed, derive(lap.key, *self._shards), positions)  # positions start anew in each shard
        shape = self.bucketed.shape(int(positions[0]), lap) if self.bucketed else None
        return Step(picks, draws, positions < samples if self._batching.pad else None, lap, (), shape)

    def with_substitute(self, step: Step, place: int, attempt: int) -> Step:
        """Another sample of the same stream, chosen by the position alone. It keeps that position's draws.

        A place past the batch's end is a partner in a mosaic: tile 1 of each sample, then tile 2, then tile 3.
        """
        number, place = divmod(place, len(step.picks))
        if number:
            return step._replace(bad_partners=(*step.bad_partners, (int(step.draws.positions[place]), number)))
        key = step.draws.at(place).key(salt("substitute", attempt))
        if self._samples.shard_size:
            share = np.array([(key >> 11) * 2.0**-53])
            position = locality.nearby(self._samples, step.lap, step.draws.positions[[place]], share, attempt)[0]
        else:
            position = key % reach_of(self._samples, step.lap)
        picks, valid = (
            step.picks.copy(),
            None if step.valid is None else step.valid & (np.arange(len(step.picks)) != place),
        )
        alike = None
        if self.bucketed and attempt <= _TRIES_ALIKE:
            alike = self.bucketed.alike(int(step.draws.positions[place]), key, step.lap)
        picks[place] = self._given.picks(np.array([position]), step.lap.apart())[0] if alike is None else alike
        return step._replace(picks=picks, valid=valid)

    def _remainder(self) -> int | None:
        """The samples of a short global batch; 0 if there is none, and None if it varies."""
        samples = self._samples.length
        if self._batching.drop_remainder or self._batching.pad or samples == math.inf:
            return 0
        if samples is None:
            return None
        reached = reaches_last_batch(self.batches, self._steps_done, self.batches.length)
        return int((samples - self._start) % self.global_batch) if reached else 0
