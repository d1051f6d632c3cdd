"""Lets a thread that waits for a store or a lock give up once nobody wants its result."""

import _thread
import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import TypeVar

from gpuloader.core.outcome import Outcome

Result = TypeVar("Result")

TICK = 0.1  # the seconds between two checks
_own = threading.local()


def give_up_when(ended: Callable[[], bool]) -> None:
    """For all later waits of the calling thread."""
    _own.ended = ended


def condition() -> Callable[[], bool]:
    """The calling thread's, for the threads that work for it."""
    return getattr(_own, "ended", lambda: False)


def check() -> None:
    if (ended := getattr(_own, "ended", None)) and ended():
        raise CancelledError


def sleep(seconds: float) -> None:
    end = time.monotonic() + seconds
    check()
    while (left := end - time.monotonic()) > 0:
        time.sleep(min(left, TICK))
        check()


@contextlib.contextmanager
def thread_pool(threads: int, name: str) -> Iterator[ThreadPoolExecutor]:
    """After an error or Ctrl-C, none of its threads goes on waiting."""
    ended = threading.Event()
    pool = ThreadPoolExecutor(threads, name, give_up_when, (ended.is_set,))
    try:
        yield pool
    finally:
        ended.set()
        pool.shutdown(cancel_futures=True)


@contextlib.contextmanager
def holding(lock: threading.Lock) -> Iterator[None]:
    while not lock.acquire(timeout=TICK):
        check()
    try:
        yield
    finally:
        lock.release()


def aside(function: Callable[[], Result], on_tick: Callable[[], None]) -> Result:
    """For a call that may block where nothing can check. Its thread can be left behind, and does not delay the exit."""
    left = False

    def call() -> Result:
        give_up_when(lambda: left)
        return function()

    outcome = Outcome(call)
    try:
        _thread.start_new_thread(outcome.run, ())
        while not outcome.wait(TICK):
            check()
            on_tick()
        return outcome.result()
    finally:
        left = True
