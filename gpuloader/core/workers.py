"""The threads of one epoch."""

import atexit
import contextlib
import os
import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from typing import Any, TypeVar

from gpuloader.core import waiting
from gpuloader.core.outcome import Outcome, Process, shielded

Item = TypeVar("Item")
Result = TypeVar("Result")
_Queue = queue.SimpleQueue[Outcome[Any] | None]  # None ends the threads that serve it


class Workers:
    """A thread to steer each batch under way, and a pool that they share.

    Work is cut up for `threads`, and only as many work at once, unless the user's functions ask for more `calls`.
    The consumer uses `hire`, `start_batch` and `close`, which Ctrl-C may cut short at any point.
    """

    def __init__(self, threads: int, cores: set[int] | None = None, calls: int = 0) -> None:
        self.threads, self.closed, self._cores = threads, False, cores
        self._most = max(threads, calls)
        self._idents: set[int] = set()
        self._turns: queue.SimpleQueue[None] = queue.SimpleQueue()
        for _ in range(self._most):
            self._turns.put(None)
        self._pending = 0  # the items that were given to the pool, by calls that have yet to return
        self._batches: _Queue = queue.SimpleQueue()
        self._items: _Queue = queue.SimpleQueue()
        self._steering: list[threading.Thread] = []
        self._pool: list[threading.Thread] = []
        self._hiring = threading.Lock()
        self._process = Process.current

    def hire(self, batches: int) -> None:
        """Have threads for this many batches at once."""
        self._process.require_current()
        if len(self._steering) < batches:
            shielded(self._start_threads, batches)

    def start_batch(self, function: Callable[..., Result], *arguments: Any) -> Outcome[Result]:
        outcome = Outcome(function, *arguments)
        self._batches.put(outcome)
        if self.closed:  # asked afterwards, so a batch that passes is in line before the end
            raise RuntimeError("the epoch has ended, because the process is exiting")
        return outcome

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Results in order; the first item that fails raises, once no other is still running."""
        if len(items) == 1 and not self._pending:
            # Handing one item to another thread costs two wake-ups, and two more fights for the GIL.
            return [self.in_turn(function, items[0])]
        wanted = True

        def run(item: Item) -> Any:
            return self.in_turn(function, item) if wanted else None

        with self._hiring:
            missing = min(self._pending + len(items), self._most) - len(self._pool)
            for _ in range(missing):
                self._pool.append(self._start_thread("gpuloader-work", self._items))
            self._pending += len(items)
        outcomes = [Outcome(run, item) for item in items]
        for outcome in outcomes:
            self._items.put(outcome)
        remaining = iter(outcomes)
        try:
            return [outcome.result() for outcome in remaining]
        finally:
            wanted = False
            for outcome in remaining:
                with contextlib.suppress(BaseException):
                    outcome.result()
            with self._hiring:
                self._pending -= len(items)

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
        if self._process is not Process.current:  # a forked child has none of the threads, and their locks may be held
            atexit.unregister(self.close)
            return
        if threading.get_ident() in self._idents:
            # The garbage collector can end an epoch on one of its own threads, which cannot join itself.
            threading.Thread(target=self.close, name="gpuloader-close").start()
            return
        self.closed = True
        for work, threads in (self._batches, self._steering), (self._items, self._pool):
            work.put(None)
            with self._hiring:
                started = list(threads)
            for thread in started:
                thread.join()
        atexit.unregister(self.close)

    def _start_threads(self, batches: int) -> None:
        if self._cores:
            # This binds the calling thread and those descended from it. What they allocate comes from their NUMA node.
            os.sched_setaffinity(0, self._cores)
        with self._hiring:
            while len(self._steering) < batches and not self.closed:
                if not self._steering:
                    atexit.register(self.close)
                self._steering.append(self._start_thread("gpuloader-batch", self._batches))

    def _start_thread(self, name: str, work: _Queue) -> threading.Thread:
        # A daemon, since Python waits for other threads before it calls what atexit holds.
        thread = threading.Thread(target=self._serve, args=(work,), name=name, daemon=True)
        thread.start()
        return thread

    def _serve(self, work: _Queue) -> None:
        self._idents.add(threading.get_ident())
        waiting.give_up_when(lambda: self.closed)
        while outcome := work.get():
            outcome.run()
            del outcome  # an idle thread must not keep an abandoned epoch alive
        work.put(None)


class Inline(Workers):
    """Does everything on the calling thread."""

    def __init__(self) -> None:
        self.threads, self.closed = 1, False

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        return [function(item) for item in items]

    def in_turn(self, function: Callable[[Item], Result], item: Item) -> Result:
        return function(item)
