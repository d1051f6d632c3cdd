"""Where a batch's time goes."""

import time
from collections.abc import Callable
from typing import Self

STAGES = ("read", "plan", "python", "host_decode", "decode")
_RANGES = {stage: f"gpuloader {stage}" for stage in STAGES}


class Stopwatch:
    """Times the stages of one batch. `push` and `pop` mark them for a profiler."""

    def __init__(self, push: Callable[[str], None] | None = None, pop: Callable[[], None] | None = None) -> None:
        self.seconds = dict.fromkeys(STAGES, 0.0)
        self._push, self._pop = push, pop
        self._stage: str | None = None
        self._since = 0.0

    def begin(self, stage: str | None) -> None:
        """End the running stage and begin this one."""
        now = time.perf_counter()
        if self._stage:
            self.seconds[self._stage] += now - self._since
            if self._pop:
                self._pop()
        if stage and self._push:
            self._push(_RANGES[stage])
        self._stage, self._since = stage, now

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.begin(None)
