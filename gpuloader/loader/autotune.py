"""What AUTOTUNE stands for: a share of the machine's cores, and a prefetch depth found by trying."""

import logging
import math
import os

from gpuloader.core import cgroups
from gpuloader.core.ranks import local_ranks


def thread_budget(cores: set[int] | None = None) -> int:
    """This rank's share of the cores that the node's ranks may use, and no more than `cores`."""
    own = _affinity(0)
    # A launcher that binds each rank to its share keeps the whole for itself.
    shared = min(len(own | _affinity(os.getppid())), *cgroups.core_limits(), math.inf)
    return max(min(len(cores or own), math.ceil(shared / local_ranks())), 1)


def _affinity(process: int) -> set[int]:
    if not hasattr(os, "sched_getaffinity"):
        return set(range(os.cpu_count() or 1))
    try:
        return os.sched_getaffinity(process)
    except OSError:
        return set()


class DepthTuner:
    """While the consumer waits, tries one more batch under way, and keeps it if batches then come faster."""

    _WAITING_SHARE, _GAIN, _STEPS, _REST = 0.02, 1.05, 16, 8

    def __init__(self, depths: range) -> None:
        self.depth, self._most = depths[0], depths[-1]
        self._steps, self._waited, self._seconds = 0, 0.0, 0.0
        self._seconds_before_trial: float | None = None
        self._rest, self._next_rest = 0, self._REST
        self._lowered = False

    def limit(self, depth: int) -> None:
        """Go to this depth, and never above it again."""
        self.depth, self._most, self._seconds_before_trial = depth, depth, None

    def lower(self) -> None:
        """For lack of memory."""
        if self.depth > 1 and not self._lowered:
            self._lowered = True
            logging.getLogger("gpuloader").warning(
                "gpuloader: the GPU has no room for %d batches under way, so it goes on with fewer", self.depth
            )
        self.limit(max(self.depth * 3 // 4, 1))

    def observe(self, waited: float, away: float) -> None:
        """One step: how long the consumer waited for its batch, and how long it had been away before."""
        self._steps, self._waited, self._seconds = self._steps + 1, self._waited + waited, self._seconds + waited + away
        if self._steps < self._STEPS:
            return
        before, self._seconds_before_trial = self._seconds_before_trial, None
        if before is not None and self._seconds * self._GAIN > before:
            # Each failure doubles the pause, so that noise seldom wins a depth that only costs memory.
            self.depth, self._rest, self._next_rest = self.depth - 1, self._next_rest, 2 * self._next_rest
        elif self._rest:
            self._rest -= 1
        elif self._waited > self._WAITING_SHARE * self._seconds and self.depth < self._most:
            self.depth, self._seconds_before_trial = self.depth + 1, self._seconds
        self._steps, self._waited, self._seconds = 0, 0.0, 0.0
