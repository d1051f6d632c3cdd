"""An epoch whose steps come from outside, such as from a PyTorch sampler. Its length need not be known."""

from collections.abc import Callable, Iterator
from typing import Any

from gpuloader.batch.definition import Definition
from gpuloader.batch.schedule import Schedule, Step
from gpuloader.core.tree import Tree
from gpuloader.loader.prefetcher import Prefetcher
from gpuloader.order.base import Lap

# Given a step, the place of its bad sample and the number of the attempt, the row to try instead. Any thread calls it.
Substitute = Callable[[Step, int, int], int]


class _FedSchedule(Schedule):
    def __init__(self, definition: Definition, substitute: Substitute) -> None:
        super().__init__(definition)
        self._substitute = substitute
        self.mended: dict[int, Step] = {}  # by their first positions

    def steps(self, lap: Lap) -> int:
        return 0

    def with_substitute(self, step: Step, place: int, attempt: int) -> Step:
        picks = step.picks.copy()
        picks[place] = self._substitute(step, place, attempt)
        self.mended[int(step.draws.positions[0])] = step = step._replace(picks=picks)
        return step


class FedPrefetcher(Prefetcher):
    """Takes steps on the consumer's thread, and only as far ahead as batches are started. `steps` counts them."""

    def __init__(self, definition: Definition, feed: Iterator[Step], substitute: Substitute, **parts: Any) -> None:
        self._feed, self._fed = feed, _FedSchedule(definition, substitute)
        super().__init__(schedule=self._fed, lap=Lap(), **parts)

    def has_more(self) -> bool:
        self._top_up()
        return bool(self.delivered < self.steps)

    def deliver_with_step(self) -> tuple[Tree, Step]:
        """The step has the rows that the batch really holds."""
        step = self._picked[self.delivered]
        fields = self.deliver()
        return fields, self._fed.mended.pop(int(step.draws.positions[0]), step)

    def _top_up(self) -> None:
        wanted = self._started + self._depth.depth - len(self._under_way)
        while self.steps < wanted and (step := next(self._feed, None)):
            self._picked[self.steps] = step
            self.steps += 1
        super()._top_up()
