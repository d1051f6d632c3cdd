"""Serves Accelerate's `skip_first_batches`, which builds a plain DataLoader from a loader's attributes.

That DataLoader drops the first batches of the batch sampler, and hands the others to the data set. Our batch sampler
gives numbered tickets, and the first that reaches the data set starts the epoch at its step.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch


class _Run:
    """Only the tickets' iterator holds it, so leaving the loop ends the epoch."""

    def __init__(self, from_step: Callable[[int], Iterator[Any]]) -> None:
        self._from_step, self._due = from_step, 0
        self._batches: Iterator[Any] | None = None

    def batch(self, step: int) -> Any:
        if self._batches is None:
            self._batches = self._from_step(step)
        elif step != self._due:
            raise RuntimeError("gpuloader's batches come in order; call prepare() first, and then skip_first_batches()")
        self._due = step + 1
        return next(self._batches)  # its StopIteration ends the DataLoader's loop


class Tickets:
    def __init__(self, loader: Any, from_step: Callable[[int], Iterator[Any]]) -> None:
        self._owner, self._from_step = loader, from_step

    def __iter__(self) -> Iterator[tuple[_Run, int]]:
        return zip(itertools.repeat(_Run(self._from_step)), itertools.count())

    def __len__(self) -> int:
        return len(self._owner)

    def set_epoch(self, epoch: int) -> None:
        """Hugging Face's Trainer calls this when it resumes."""
        self._owner.set_epoch(epoch)


class TicketTaker:
    def __getitems__(self, ticket: tuple[_Run, int]) -> Any:
        run, step = ticket
        return run.batch(step)


def _unchanged(batch: Any) -> Any:
    return batch


class Skippable:
    """The settings with which that DataLoader only passes batches on. Accelerate has defaults for the others."""

    num_workers = 0
    prefetch_factor = None
    collate_fn = staticmethod(_unchanged)
    generator = torch.Generator()  # or it would draw from the global one, and so change the order


class SkippableView(Skippable, TicketTaker):
    """For a loader whose own `dataset` and `batch_sampler` are the script's."""

    sampler = None

    def __init__(self, loader: Any, from_step: Callable[[int], Iterator[Any]]) -> None:
        self._owner, self.batch_sampler = loader, Tickets(loader, from_step)

    @property
    def dataset(self) -> "SkippableView":
        return self

    def __len__(self) -> int:
        return len(self._owner.dataset)
