"""Several batches are under way at once. Their sequencers keep them in order wherever order matters."""

import math
import queue
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from gpuloader.core.checks import AUTOTUNE
from gpuloader.core.workers import Workers

Item = TypeVar("Item")
Result = TypeVar("Result")


class Sequencer:
    """One batch's place in line. Every batch of an epoch goes through the same stages, so a count names each."""

    def __init__(self, workers: Workers, before: "Sequencer | None" = None) -> None:
        self.workers, self._before = workers, before
        self._limits: dict[int, Any] = before._limits if before else {}
        self._moved: queue.SimpleQueue[None] = queue.SimpleQueue()  # only the next batch waits on it
        self._stage = self._marked = 0
        self._stages_done: float = 0

    def in_order(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """A stage that a batch enters only once the one before has left it."""
        while self._before and self._before._stages_done <= self._stage:
            self._before._moved.get()
        with self._limit(1):  # against a batch that has gone back
            result = function(*arguments)
        self._advance()
        return result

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
            return self.in_order(self.workers.in_turn, lambda each: [unless_closed(item) for item in each], items)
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
        self._before, self._stages_done = None, math.inf
        self._moved.put(None)

    def _limit(self, calls: int) -> Any:
        if self._stage not in self._limits:
            self._limits.setdefault(self._stage, threading.Lock() if calls == 1 else threading.Semaphore(calls))
        return self._limits[self._stage]

    def _advance(self) -> None:
        self._stage += 1
        if self._stage > self._stages_done:
            self._stages_done = self._stage
            self._moved.put(None)
