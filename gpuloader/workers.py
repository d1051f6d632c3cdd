"""The threads of one pass."""

import functools
import os
import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class Workers:
    """Up to `depth` threads that each steer one batch, and a pool that they share.

    Work is cut up for `threads`, and only as many work at once, unless the user's functions ask for more `calls`.
    """

    def __init__(self, threads: int, depth: int, cores: set[int] | None = None, calls: int = 0) -> None:
        self.threads, self.closed = threads, False
        threads = max(threads, calls)
        self._idents: set[int] = set()
        self._turns: queue.SimpleQueue[None] = queue.SimpleQueue()
        for _ in range(threads):
            self._turns.put(None)
        self._pending: list[None] = []  # an entry for each call that waits on the pool
        self._batches = ThreadPoolExecutor(depth, "gpuloader-batch", _enrol, (self._idents, cores))
        self._pool = ThreadPoolExecutor(threads, "gpuloader-work", _enrol, (self._idents, cores))

    def start_batch(self, function: Callable[..., Result], *arguments: Any) -> Future[Result]:
        return self._batches.submit(function, *arguments)

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Results in order; the first item that fails raises."""
        if len(items) == 1 and not self._pending:
            # Handing one item to another thread costs two wake-ups, and two more fights for the GIL.
            return [self.in_turn(function, items[0])]
        self._pending.append(None)
        try:
            return list(self._pool.map(functools.partial(self.in_turn, function), items))
        finally:
            self._pending.pop()

    def in_turn(self, function: Callable[[Item], Result], item: Item) -> Result:
        self._turns.get()
        try:
            return function(item)
        finally:
            self._turns.put(None)

    def close(self) -> None:
        if threading.get_ident() in self._idents:
            # The garbage collector can end a pass on one of its own threads, which cannot join itself.
            threading.Thread(target=self.close, name="gpuloader-close").start()
            return
        self.closed = True
        self._pool.shutdown(wait=False, cancel_futures=True)
        self._batches.shutdown(cancel_futures=True)
        self._pool.shutdown()


class Inline(Workers):
    """Does everything on the calling thread."""

    def __init__(self) -> None:
        self.threads, self.closed = 1, False

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        return [function(item) for item in items]

    def in_turn(self, function: Callable[[Item], Result], item: Item) -> Result:
        return function(item)


def _enrol(idents: set[int], cores: set[int] | None) -> None:
    idents.add(threading.get_ident())
    if cores:
        # This binds the calling thread alone. Memory that it then allocates comes from its own NUMA node.
        os.sched_setaffinity(0, cores)
