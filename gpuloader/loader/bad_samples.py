"""on_error="replace" and "skip": what becomes of a bad sample's place, and when there are too many."""

import logging
from collections import Counter
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from gpuloader.batch.schedule import Schedule, Step
from gpuloader.errors import SampleError

MOST_ATTEMPTS = 100  # for one place in a batch


class BadSamples:
    """The distinct samples that a loader has replaced or skipped."""

    def __init__(self, max_errors: int, skips: bool) -> None:
        self._max_errors, self.skips = max_errors, skips
        self._errors: dict[tuple[str, int], SampleError] = {}

    @property
    def errors(self) -> list[SampleError]:
        return list(self._errors.values())

    @property
    def most_in_a_row(self) -> int:
        """After so many skipped samples, a stream that repeats is taken to hold no good one."""
        return MOST_ATTEMPTS * max(len(self._errors), 10)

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


class Repair:
    """Changes one step until its batch can be made."""

    def __init__(self, schedule: Schedule, bad: BadSamples) -> None:
        self.errors: list[SampleError] = []
        self._schedule, self._bad, self._attempts = schedule, bad, Counter[int]()

    def mended(self, step: Step, place: int, error: SampleError) -> Step | None:
        """The step to try next, or None to give up."""
        error = SampleError(error.path, error.cause, error.index)  # without the traceback
        if not self._bad.skips or place >= len(step.picks):  # a mosaic's partner is always replaced
            self.errors.append(error)
            mended = self._substituted(step, place)
        elif step.valid is None:
            self.errors.append(error)
            mended = step.at(np.delete(np.arange(len(step.picks)), place)) if len(step.picks) > 1 else None
        else:
            copies = step.draws.positions == step.draws.positions[place]
            if step.valid[copies].any():  # padding is listed where it is a sample
                self.errors.append(error)
            mended = self._padded(step, copies, step.valid & ~copies)
        return None if self._bad.would_overflow(self.errors) else mended

    def _substituted(self, step: Step, place: int) -> Step | None:
        self._attempts[place] += 1
        attempt = self._attempts[place]
        return None if attempt > MOST_ATTEMPTS else self._schedule.with_substitute(step, place, attempt)

    def _padded(self, step: Step, bad: NDArray[np.bool_], valid: NDArray[np.bool_]) -> Step | None:
        """A valid sample of the batch is copied into the bad places. If none is left, any good one fills them all."""
        if valid.any():
            return step.at(np.where(bad, valid.argmax(), np.arange(len(bad))))._replace(valid=valid)
        other = self._substituted(step._replace(valid=valid), 0)
        return other and other.at(np.zeros(len(bad), np.intp))
