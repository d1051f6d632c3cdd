"""One pass: batches are started ahead on threads, and delivered in order."""

import time
from collections import Counter, deque
from typing import NamedTuple

from gpuloader.autotune import DepthTuner
from gpuloader.backends.base import Backend, Batch
from gpuloader.bad_samples import MOST_ATTEMPTS, BadSamples
from gpuloader.compiler import Program
from gpuloader.errors import SampleError
from gpuloader.order.base import Lap
from gpuloader.outcome import Outcome
from gpuloader.schedule import Schedule
from gpuloader.stopwatch import Tally
from gpuloader.ticket import Ticket
from gpuloader.tree import Tree
from gpuloader.workers import Workers


class _Made(NamedTuple):
    batch: Batch | None  # None if it was given up
    stages: dict[str, float]
    errors: list[SampleError]


class Pass:
    def __init__(
        self,
        program: Program,
        backend: Backend,
        schedule: Schedule,
        lap: Lap,
        workers: Workers,
        depth: DepthTuner,
        tally: Tally,
        bad: BadSamples | None,
    ) -> None:
        self._program, self._backend, self._schedule, self._lap = program, backend, schedule, lap
        self._workers, self._depth, self._tally, self._bad = workers, depth, tally, bad
        self._under_way: deque[Outcome[_Made]] = deque()
        self._ticket: Ticket | None = None
        self._started, self._handed = 0, 0.0
        self.steps, self.delivered = schedule.steps(lap), 0

    def deliver(self) -> Tree:
        self._top_up()
        asked = time.perf_counter()
        batch, stages, errors = self._under_way.popleft().result()
        if self._bad:
            self._bad.record(errors)
        if batch is None:
            cause = f"{errors[-1].cause}; none of {MOST_ATTEMPTS} other samples could take its place"
            raise SampleError(errors[-1].path, cause, errors[-1].index)
        self._backend.hand_over(batch)
        self._tally.add_batch(batch.images, batch.host_decoded, stages)
        if self.delivered:  # the first wait is start-up, and says nothing of the pace
            waited, away = time.perf_counter() - asked, asked - self._handed
            self._tally.add_step(waited, away)
            self._depth.observe(waited, away)
        self._top_up()
        self.delivered, self._handed = self.delivered + 1, time.perf_counter()
        return batch.fields

    def close(self) -> None:
        self._workers.close()
        self._under_way.clear()
        self._lap.replays.clear()

    def _top_up(self) -> None:
        while len(self._under_way) < self._depth.depth and self._started < self.steps:
            self._workers.hire(len(self._under_way) + 1)
            self._ticket = Ticket(self._workers, self._ticket)
            self._under_way.append(self._workers.start_batch(self._produce, self._started, self._ticket))
            self._started += 1

    def _produce(self, index: int, ticket: Ticket) -> _Made:
        with ticket, self._backend.stopwatch() as watch:
            self._workers.require_open()
            with ticket.in_order():
                watch.begin("plan")
                step = self._schedule.step(index, self._lap)
            ticket.mark()
            errors: list[SampleError] = []
            attempts: Counter[int] = Counter()
            while True:
                try:
                    with self._program.naming_samples(step):
                        return _Made(self._backend.produce(step, ticket, watch), watch.seconds, errors)
                except SampleError as error:
                    if self._bad is None or (place := error._place) is None or self._workers.closed:
                        raise
                    errors.append(SampleError(error.path, error.cause, error.index))
                    attempts[place] += 1
                    if self._bad.would_overflow(errors) or attempts[place] > MOST_ATTEMPTS:
                        return _Made(None, watch.seconds, errors)
                step = self._schedule.with_substitute(step, place, attempts[place])
                ticket.go_back()
