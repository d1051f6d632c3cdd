"""Lets a thread that waits for a store or a lock give up once nobody wants its result."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError

_thread = threading.local()


def give_up_when(ended: Callable[[], bool]) -> None:
    """For all later waits of the calling thread."""
    _thread.ended = ended


def check() -> None:
    if (ended := getattr(_thread, "ended", None)) and ended():
        raise CancelledError
