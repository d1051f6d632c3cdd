"""What a loader has delivered, and where its time went."""

from typing import Any

from gpuloader.core.stopwatch import STAGES

# A consumer that waits for more than this share of its time is held up by the loader.
BOTTLENECK_SHARE = 0.05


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
