"""The threads of one pass."""

import atexit
import functools
import os
import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any, TypeVar

from gpuloader.outcome import Outcome, shielded

Item = TypeVar("Item")
Result = TypeVar("Result")


class Workers:
    """A thread to steer each batch under way, and a pool that they share.

    Work is cut up for `threads`, and only as many work at once, unless the user's functions ask for more `calls`.
    The pass's caller uses `hire`, `start_batch` and `close`, which Ctrl-C may cut short at any point.
    """

    def __init__(self, threads: int, cores: set[int] | None = None, calls: int = 0) -> None:
        self.threads, self.closed, self._cores = threads, False, cores
        threads = max(threads, calls)
        self._idents: set[int] = set()
        self._turns: queue.SimpleQueue[None] = queue.SimpleQueue()
        for _ in range(threads):
            self._turns.put(None)
        self._pending: list[None] = []  # an entry for each call that waits on the pool
        self._batches: queue.SimpleQueue[Outcome[Any] | None] = queue.SimpleQueue()  # None ends the threads
        self._steering: list[threading.Thread] = []
        self._hiring = threading.Lock()
        self._pool = ThreadPoolExecutor(threads, "gpuloader-work", self._enrol)

    def hire(self, batches: int) -> None:
        """Have threads for this many batches at once."""
        if len(self._steering) < batches:
            shielded(self._start_threads, batches)

    def start_batch(self, function: Callable[..., Result], *arguments: Any) -> Outcome[Result]:
        outcome = Outcome(function, *arguments)
        self._batches.put(outcome)
        if self.closed:  # asked afterwards, so a batch that passes is in line before the end
            raise RuntimeError("the pass has ended, because the process is exiting")
        return outcome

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
            self.require_open()
            return function(item)
        finally:
            self._turns.put(None)

    def require_open(self) -> None:
        if self.closed:
            raise CancelledError

    def close(self) -> None:
        if threading.get_ident() in self._idents:
            # The garbage collector can end a pass on one of its own threads, which cannot join itself.
            threading.Thread(target=self.close, name="gpuloader-close").start()
            return
        self.closed = True
        self._batches.put(None)
        with self._hiring:
            steering = list(self._steering)
        for thread in steering:
            thread.join()
        self._pool.shutdown()
        atexit.unregister(self.close)

    def _start_threads(self, batches: int) -> None:
        if self._cores:
            # This binds the calling thread and those descended from it. What they allocate comes from their NUMA node.
            os.sched_setaffinity(0, self._cores)
        with self._hiring:
            while len(self._steering) < batches and not self.closed:
                if not self._steering:
                    atexit.register(self.close)
                # A daemon, since Python waits for other threads before it calls what atexit holds.
                thread = threading.Thread(target=self._steer, name="gpuloader-batch", daemon=True)
                thread.start()
                self._steering.append(thread)

    def _steer(self) -> None:
        self._enrol()
        while batch := self._batches.get():
            batch.run()
            del batch  # an idle thread must not keep an abandoned pass alive
        self._batches.put(None)

    def _enrol(self) -> None:
        self._idents.add(threading.get_ident())


class Inline(Workers):
    """Does everything on the calling thread."""

    def __init__(self) -> None:
        self.threads, self.closed = 1, False

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        return [function(item) for item in items]

    def in_turn(self, function: Callable[[Item], Result], item: Item) -> Result:
        return function(item)
