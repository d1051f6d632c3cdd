"""How long a store is waited for, how often it is asked again, and what the user hears of it."""

import logging
import random
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from gpuloader.core import waiting
from gpuloader.sources.clients import TIMEOUT_VARIABLE
from gpuloader.sources.store_errors import StoreError, asked_pause, is_busy, timed_out, told

Result = TypeVar("Result")

ATTEMPTS = 6
# Of the pauses that a store asks for. Hugging Face counts requests in windows of 300 seconds.
LONGEST_PAUSE, ALL_PAUSES = 330.0, 1800.0
LONG_WAIT, _BETWEEN_WARNINGS = 10.0, 300.0

_warned: dict[tuple[str, str], float] = {}  # when, for each topic and store
_warning = threading.Lock()


class Attempts:
    """At one request. They count from its start, or from the last time that it got further."""

    def __init__(self, url: str, first_pause: float) -> None:
        self._url, self._first_pause = url, first_pause
        self._pause = 0.0
        self.advance()

    def advance(self) -> None:
        self._made, self._failed, self._paused = 0, 0, 0.0
        self.hear()

    def hear(self) -> None:
        """Bytes have come, though perhaps no new ones."""
        self._heard = time.monotonic()

    def pause(self) -> None:
        """Before each attempt."""
        waiting.sleep(self._pause)

    def watch(self, request: Callable[[], Result]) -> Result:
        return waiting.aside(request, self._tell_of_waiting)

    def count(self, failure: BaseException) -> None:
        """Raises if that was the last attempt."""
        self._made += 1
        if asked := asked_pause(failure):  # the store says when it will answer, so this costs no attempt
            self._pause = min(max(asked, self._first_pause), LONGEST_PAUSE)
            self._paused += self._pause
        else:
            self._pause = self._first_pause * (4 if is_busy(failure) else 2) ** self._failed
            self._failed += 1
        if self._failed == ATTEMPTS or self._paused > ALL_PAUSES:
            raise StoreError(
                f"{self._url} could not be read in {self._made} attempts: {told(failure)}{_advice(failure)}"
            ) from failure
        if self._pause >= LONG_WAIT:
            self._warn("pause", f"is asked for again in {self._pause:.0f} s, because its store is busy")
            self._heard = time.monotonic() + self._pause  # so that it is not told of twice
        self._tell_of_waiting()
        self._pause *= random.SystemRandom().uniform(1, 1.1)  # or all ranks would come back in the same instant

    def _tell_of_waiting(self) -> None:
        if (seconds := time.monotonic() - self._heard) >= LONG_WAIT:
            self._warn("wait", f"has not come after {seconds:.0f} s; still waiting for its store")

    def _warn(self, topic: str, news: str) -> None:
        """Hundreds of requests may wait for the same store, and the first speaks for all."""
        if not _warning.acquire(blocking=False):  # never waited for, since a forked child may find it held
            return
        try:
            key, now = (topic, "/".join(self._url.split("/")[:3])), time.monotonic()
            if due := key not in _warned or now - _warned[key] >= _BETWEEN_WARNINGS:
                _warned[key] = now
        finally:
            _warning.release()
        if due:  # without the query, which may hold a signature
            logging.getLogger("gpuloader").warning("gpuloader: %s %s", self._url.partition("?")[0], news)


def _advice(failure: BaseException) -> str:
    if timed_out(failure):
        return f"; the store is silent, so check it and the network, or allow it more seconds by {TIMEOUT_VARIABLE}"
    return "; the store is busy or limits requests, so try later or with fewer ranks" if is_busy(failure) else ""
