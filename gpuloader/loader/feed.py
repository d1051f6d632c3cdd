"""An epoch whose steps come from outside, such as from a PyTorch sampler. Its length need not be known."""

from collections.abc import Callable, Iterator
from typing import Any

from gpuloader.batch.definition import Definition
from gpuloader.batch.schedule import Schedule, Step
from gpuloader.loader.prefetcher import Delivery, Prefetcher
from gpuloader.order.base import Lap

# Given a step, the place of its bad sample and the number of the attempt, the row to try instead. Any thread calls it.
Substitute = Callable[[Step, int, int], int]


class _FedSchedule(Schedule):
    def __init__(self, definition: Definition, substitute: Substitute) -> None:
        super().__init__(definition)
        self._substitute = substitute

    def steps(self, lap: Lap) -> int:
        return 0

    def with_substitute(self, step: Step, place: int, attempt: int) -> Step:
        picks = step.picks.copy()
        picks[place] = self._substitute(step, place, attempt)
        return step._replace(picks=picks)


class FedPrefetcher(Prefetcher, Iterator[Delivery]):
    """Takes steps on the consumer's thread, and only as far ahead as batches are started. `steps` counts them."""

    def __init__(self, definition: Definition, feed: Iterator[Step], substitute: Substitute, **parts: Any) -> None:
        self._feed = feed
        super().__init__(schedule=_FedSchedule(definition, substitute), lap=Lap(), **parts)

    def __next__(self) -> Delivery:
        """An error costs only its own batch."""
        while self.steps <= self.delivered + self._depth.depth and (step := next(self._feed, None)):
            self._picked[self.steps] = step
            self.steps += 1
        if self.delivered == self.steps:
            raise StopIteration
        try:
            return self.deliver()
        except Exception:
            self._picked.pop(self.delivered, None)
            self.delivered = self._started - len(self._under_way)
            raise
