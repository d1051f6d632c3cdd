"""Several batches are under way at once. Tickets keep them in order wherever order matters."""

import contextlib
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from gpuloader.checks import AUTOTUNE
from gpuloader.workers import Workers

Item = TypeVar("Item")
Result = TypeVar("Result")


class Ticket:
    """One batch's place in line. Every batch of a pass goes through the same stages, so a count names each."""

    def __init__(self, workers: Workers, before: "Ticket | None" = None) -> None:
        self.workers, self._before = workers, before
        self._limits: dict[int, threading.Semaphore] = before._limits if before else {}
        self._moved = threading.Condition()
        self._stage = self._marked = 0
        self._stages_done: float = 0

    @contextlib.contextmanager
    def in_order(self) -> Iterator[None]:
        """A stage that a batch enters only once the one before has left it."""
        if before := self._before:
            with before._moved:
                before._moved.wait_for(lambda: before._stages_done > self._stage)
        with self._limit(1):  # against a batch that has gone back
            yield
        self._advance()

    def mark(self) -> None:
        self._marked = self._stage

    def go_back(self) -> None:
        """To the mark, to try the batch again."""
        self._stage = self._marked

    def map(self, function: Callable[[Item], Result], items: Sequence[Item], parallel: int) -> list[Result]:
        """A stage of at most `parallel` calls at once, counted over all batches. With 1 they run in order."""

        def unless_closed(item: Item) -> Result:
            self.workers.require_open()
            return function(item)

        if parallel == 1:
            with self.in_order():
                return self.workers.in_turn(lambda each: [unless_closed(item) for item in each], items)
        limit = self._limit(self.workers.threads if parallel == AUTOTUNE else parallel)

        def limited(item: Item) -> Result:
            with limit:
                return unless_closed(item)

        results = self.workers.map(limited, items)
        self._advance()
        return results

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        """The batch is done, has failed or was cancelled."""
        self._before = None
        self._reach(math.inf)

    def _limit(self, calls: int) -> threading.Semaphore:
        return self._limits.get(self._stage) or self._limits.setdefault(self._stage, threading.Semaphore(calls))

    def _advance(self) -> None:
        self._stage += 1
        self._reach(max(self._stages_done, self._stage))

    def _reach(self, stages: float) -> None:
        with self._moved:
            self._stages_done = stages
            self._moved.notify_all()
