"""on_error="replace": which sample stands in for a bad one, and when there are too many."""

import logging
from collections.abc import Iterable

from gpuloader.errors import SampleError

MOST_ATTEMPTS = 100  # for one place in a batch


class BadSamples:
    """The distinct samples that a loader has replaced."""

    def __init__(self, max_errors: int) -> None:
        self._max_errors = max_errors
        self._errors: dict[tuple[str, int], SampleError] = {}

    @property
    def errors(self) -> list[SampleError]:
        return list(self._errors.values())

    def would_overflow(self, errors: Iterable[SampleError]) -> bool:
        return len({(error.path, error.index) for error in errors}) > self._max_errors

    def record(self, errors: Iterable[SampleError]) -> None:
        for error in errors:
            if (key := (error.path, error.index)) not in self._errors:
                # A fresh one, since the traceback would keep its batch's memory alive.
                self._errors[key] = SampleError(error.path, error.cause, error.index)
                logging.getLogger("gpuloader").warning("gpuloader: bad sample %s", error)
            if len(self._errors) > self._max_errors:
                cause = (
                    f"{error.cause}; that makes {len(self._errors)} bad samples, and max_errors is {self._max_errors}"
                )
                raise SampleError(error.path, cause, error.index)
