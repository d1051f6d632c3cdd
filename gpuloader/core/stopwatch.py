"""Where a loader's time goes."""

import time
from collections.abc import Callable
from typing import Any, Self

STAGES = ("read", "plan", "python", "host_decode", "decode")
_RANGES = {stage: f"gpuloader {stage}" for stage in STAGES}
# A consumer that waits for more than this share of its time is held up by the loader.
BOTTLENECK_SHARE = 0.05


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


class Stats:
    """Totals over the batches delivered."""

    def __init__(self) -> None:
        self._batches = self._images = self._host_decoded = 0
        self._waited = self._away = 0.0
        self._seconds = dict.fromkeys(STAGES, 0.0)

    def add_batch(self, images: int, host_decoded: int, stages: dict[str, float]) -> None:
        self._batches += 1
        self._images += images
        self._host_decoded += host_decoded
        for stage, seconds in stages.items():
            self._seconds[stage] += seconds

    def add_step(self, waited: float, away: float) -> None:
        self._waited += waited
        self._away += away

    def report(self) -> dict[str, Any]:
        return {
            "batches": self._batches,
            "images": self._images,
            "host_decoded": self._host_decoded,
            "seconds": dict(self._seconds),
            "wait_seconds": self._waited,
            "consumer_seconds": self._away,
            "bottleneck": self._waited > BOTTLENECK_SHARE * (self._waited + self._away),
        }
