"""A call's result, handed from one thread to another in a way that Ctrl-C cannot break.

KeyboardInterrupt strikes the main thread between any two calls. Futures, conditions and `Thread.start` are written in
Python, and can be left holding a lock for good. Queues and locks that are written in C cannot.
"""

import _thread
import os
import queue
from collections.abc import Callable
from typing import Any, Generic, TypeVar

Result = TypeVar("Result")


class Process:
    """Stands for the process that made it. Asking costs less than `os.getpid`."""

    current: "Process"

    @staticmethod
    def begin() -> None:
        Process.current = Process()

    def require_current(self) -> None:
        if self is not Process.current:
            raise RuntimeError(
                "this iterator was started before the process was forked, and the threads that make its batches "
                "stayed in the parent; start a new iteration in this process with iter(loader), or fork before the "
                "first batch"
            )


Process.begin()
os.register_at_fork(after_in_child=Process.begin)


class Outcome(Generic[Result]):
    """One thread runs it, and one takes the result."""

    def __init__(self, function: Callable[..., Result], *arguments: Any) -> None:
        self._call = [(function, arguments)]
        self._errors: list[BaseException] = []
        self._results: list[Result] = []
        self._done: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._process = Process.current

    def run(self) -> None:
        function, arguments = self._call.pop()
        try:
            self._results.append(function(*arguments))
        except BaseException as error:
            self._errors.append(error)
        self._done.put(None)
        del self  # an error's traceback holds this frame, and a cycle would keep the batch's buffers

    def wait(self, seconds: float) -> bool:
        """Whether the result is there."""
        try:
            self._done.put(self._done.get(timeout=seconds))
        except queue.Empty:
            return False
        return True

    def result(self) -> Result:
        self._process.require_current()
        # In short waits, since Python overlooks a Ctrl-C that comes just before one begins.
        while not self.wait(0.5):
            pass
        if self._errors:
            raise self._errors.pop()
        return self._results.pop()


def shielded(function: Callable[..., Result], *arguments: Any) -> Result:
    """Ctrl-C ends the wait for the call, but not the call."""
    outcome = Outcome(function, *arguments)
    _thread.start_new_thread(outcome.run, ())
    return outcome.result()
