"""One pass: batches are started ahead on threads, and delivered in order."""

import time
from collections import deque
from concurrent.futures import Future

from gpuloader.autotune import DepthTuner
from gpuloader.backends.base import Backend, Batch
from gpuloader.compiler import Program
from gpuloader.order.base import Lap
from gpuloader.schedule import Schedule
from gpuloader.stopwatch import Tally
from gpuloader.ticket import Ticket
from gpuloader.tree import Tree
from gpuloader.workers import Workers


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
    ) -> None:
        self._program, self._backend, self._schedule, self._lap = program, backend, schedule, lap
        self._workers, self._depth, self._tally = workers, depth, tally
        self._under_way: deque[Future[tuple[Batch, dict[str, float]]]] = deque()
        self._ticket: Ticket | None = None
        self._started, self._handed = 0, 0.0
        self.steps, self.delivered = schedule.steps(lap), 0

    def deliver(self) -> Tree:
        self._top_up()
        asked = time.perf_counter()
        batch, stages = self._under_way.popleft().result()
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
            self._ticket = Ticket(self._workers, self._ticket)
            self._under_way.append(self._workers.start_batch(self._produce, self._started, self._ticket))
            self._under_way[-1].add_done_callback(self._ticket.leave)
            self._started += 1

    def _produce(self, index: int, ticket: Ticket) -> tuple[Batch, dict[str, float]]:
        with self._backend.stopwatch() as watch:
            with ticket.in_order():
                watch.begin("plan")
                step = self._schedule.step(index, self._lap)
            with self._program.naming_samples(step):
                return self._backend.produce(step, ticket, watch), watch.seconds
