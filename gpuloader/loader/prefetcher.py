"""One epoch: batches are started ahead on threads, and delivered in order."""

import contextlib
import math
import time
from collections import deque
from typing import NamedTuple

from gpuloader.backends.base import Batch, DeviceMemoryError
from gpuloader.batch.maker import BatchMaker
from gpuloader.batch.schedule import Schedule, Step
from gpuloader.core.outcome import Outcome
from gpuloader.core.sequencer import Sequencer
from gpuloader.core.stopwatch import Stopwatch
from gpuloader.core.tree import Tree
from gpuloader.core.workers import Workers
from gpuloader.errors import SampleError
from gpuloader.loader.autotune import DepthTuner
from gpuloader.loader.bad_samples import MOST_ATTEMPTS, BadSamples, Repair
from gpuloader.loader.lookahead import Lookahead
from gpuloader.loader.stats import Stats
from gpuloader.order.base import Lap


class _Made(NamedTuple):
    batch: Batch | None  # None if it was given up
    step: Step  # with the samples that it really holds
    stages: dict[str, float]
    errors: list[SampleError]


class Delivery(NamedTuple):
    batches: list[Tree]  # one, or none if all its samples were skipped
    step: Step


class Prefetcher:
    def __init__(
        self,
        maker: BatchMaker,
        schedule: Schedule,
        lap: Lap,
        workers: Workers,
        depth: DepthTuner,
        stats: Stats,
        bad: BadSamples | None,
        lookahead: Lookahead | None = None,
    ) -> None:
        self._lookahead = lookahead
        self._maker, self._backend, self._schedule, self._lap = maker, maker.backend, schedule, lap
        self._workers, self._depth, self._stats, self._bad = workers, depth, stats, bad
        self._under_way: deque[Outcome[_Made]] = deque()
        self._picked: dict[int, Step] = {}  # of the batches under way, since a generator cannot go back
        self._sequencer: Sequencer | None = None
        self._started, self._handed, self._started_over = 0, 0.0, False
        self._skipped_in_a_row = 0
        self.steps, self.delivered = schedule.steps(lap), 0

    def deliver(self) -> Delivery:
        """`delivered` counts the step, also if it has no batch."""
        self._top_up()
        asked = time.perf_counter()
        batch, step, stages, errors = self._take_oldest()
        del self._picked[self.delivered]
        if self._bad:
            self._bad.record(errors)
        if batch is None:
            self._pass_over(errors)
            return Delivery([], step)
        self._skipped_in_a_row = 0
        self._backend.hand_over(batch)
        self._stats.add_batch(batch.images, batch.host_decoded, stages)
        if self.delivered:  # the first wait is start-up, and says nothing of the pace
            waited, away = time.perf_counter() - asked, asked - self._handed
            self._stats.add_step(waited, away)
            depth = self._depth.depth
            self._depth.observe(waited, away)
            # Memory that lies idle in a framework's cache is what the model's next step needs.
            if self._depth.depth > depth and not self._backend.has_room_for(batch):
                self._depth.limit(depth)
        self._top_up()
        self.delivered, self._handed = self.delivered + 1, time.perf_counter()
        return Delivery([batch.fields], step)

    def close(self) -> None:
        self._workers.close()
        if self._lookahead:
            self._lookahead.close()
        self._under_way.clear()
        self._picked.clear()
        self._lap.replays.clear()

    def _pass_over(self, errors: list[SampleError]) -> None:
        """Goes on without a batch, or raises if that is not allowed or would never end."""
        assert self._bad
        self._skipped_in_a_row += len(errors)
        if not self._bad.skips:
            reason = f"none of {MOST_ATTEMPTS} other samples could take its place"
        elif self.steps == math.inf and self._skipped_in_a_row > self._bad.most_in_a_row:
            reason = f"the last {self._skipped_in_a_row} samples of this endless pipeline were all bad; check its files"
        else:
            self.delivered += 1
            return
        raise SampleError(errors[-1].path, f"{errors[-1].cause}; {reason}", errors[-1].index)

    def _take_oldest(self) -> _Made:
        alone = False
        while True:
            try:
                return self._under_way.popleft().result()
            except DeviceMemoryError as error:
                cause = str(error)
            if alone:
                raise MemoryError(
                    f"the GPU has no room for even one batch ({cause}); lower the batch size, or set the loader's "
                    "max_memory to what the model leaves free, which splits a batch's work"
                )
            self._start_over()
            alone = self._depth.depth == 1

    def _start_over(self) -> None:
        """Memory ran out, so the batches under way are made anew: the first time as many, and then fewer.

        None is kept, since a later batch may hold the very memory that the oldest needs.
        """
        while self._under_way:
            with contextlib.suppress(Exception):  # the new try raises it again
                self._under_way.popleft().result()
        self._backend.shrink()
        if self._started_over:
            self._depth.lower()
        self._started, self._sequencer, self._started_over = self.delivered, None, True
        self._top_up()

    def _top_up(self) -> None:
        while len(self._under_way) < self._depth.depth and self._started < self.steps:
            self._workers.hire(len(self._under_way) + 1)
            self._sequencer = Sequencer(self._workers, self._sequencer)
            self._under_way.append(self._workers.start_batch(self._produce, self._started, self._sequencer))
            self._started += 1

    def _produce(self, index: int, sequencer: Sequencer) -> _Made:
        with sequencer, self._backend.stopwatch() as watch:
            self._workers.require_open()
            step = picked = sequencer.in_order(self._pick, index, watch)
            sequencer.mark()
            repair = Repair(self._schedule, self._bad) if self._bad else None
            while True:
                try:
                    batch = self._maker.make(step, sequencer, watch)
                    return _Made(batch, step, watch.seconds, repair.errors if repair else [])
                except SampleError as error:
                    if repair is None or error._place is None or self._workers.closed:
                        raise
                    mended = repair.mended(step, error._place, error)
                if mended is None:
                    return _Made(None, picked, watch.seconds, repair.errors)
                step = mended
                sequencer.go_back()

    def _pick(self, index: int, watch: Stopwatch) -> Step:
        watch.begin("plan")
        if index not in self._picked:
            if self._lookahead:
                self._lookahead.advance(self.delivered, index)
            self._picked[index] = self._schedule.step(index, self._lap)
        return self._picked[index]
