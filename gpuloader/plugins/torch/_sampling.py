"""Follows a script's samplers, and draws from PyTorch's generators just as its DataLoader would."""

import base64
import contextlib
import itertools
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from gpuloader.plugins.torch._datasets import Rows, as_indices
from gpuloader.plugins.torch._devices import place_in_job
from gpuloader.plugins.torch._layers import Layers


class Sampling:
    def __init__(self, layers: Layers) -> None:
        self._layers, self._core = layers, layers.core
        self.kept_seed: int | None = None  # persistent workers draw theirs only once
        self._stream: Iterator[Any] | None = None  # the endless batch sampler of timm's MultiEpochsDataLoader
        self._ahead: deque[Rows] = deque()  # taken from that, but not delivered

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_stream": None, "_ahead": deque()}

    @property
    def epoch(self) -> int | None:
        """What `set_epoch` has told the sampler."""
        return _first_integer([each for each in self._samplers() if hasattr(each, "set_epoch")], "epoch")

    @property
    def share(self) -> int | None:
        """The rank for which the sampler picks, if it divides the data."""
        return _first_integer(self._samplers(), "process_index", "rank")

    @property
    def rank(self) -> int:
        return place_in_job()[0] or self.share or 0

    @property
    def batch_size(self) -> int | None:
        return _first_integer(self._samplers(), "batch_size")

    def set_epoch(self, epoch: int) -> None:
        for sampler in self._samplers():
            if hasattr(sampler, "set_epoch"):
                sampler.set_epoch(epoch)

    def open(self) -> tuple[int, Iterator[Rows]]:
        """What DataLoader's `__iter__` does: its seed, and the indices of each batch."""
        core, seed = self._core, self.kept_seed
        batches = self._stream or iter(core.batch_sampler)
        if seed is None:
            seed = int(torch.empty((), dtype=torch.int64).random_(generator=core.generator).item())
            if core.num_workers:
                batches = iter(core.batch_sampler)
            if core.persistent_workers or self._layers.spans_epochs:
                self.kept_seed = seed
        if self._layers.spans_epochs:
            self._stream = batches
            return seed, itertools.islice(self._continued(batches), len(core))
        indices = map(as_indices, batches)
        # Workers get their first indices at once. Lightning calls set_epoch only afterwards, so such a sampler waits.
        return seed, peeked(indices) if core.num_workers and self.epoch is None else indices

    def delivered(self) -> None:
        if self._ahead:
            self._ahead.popleft()

    def generators(self) -> list[str]:
        """The states of the global generator and of the loader's own, as text."""
        return [base64.b64encode(each.get_state().numpy().tobytes()).decode() for each in self._generators()]

    def takes(self, states: Sequence[Any]) -> bool:
        """Whether `rewound` could, as tried on generators that nothing uses."""
        try:
            for generator, state in zip(self._generators(), [*map(_as_tensor, states)], strict=False):
                torch.Generator(generator.device).set_state(state)
        except (TypeError, ValueError, RuntimeError):
            return False
        return True

    @contextlib.contextmanager
    def rewound(self, states: Sequence[str], kept_seed: int | None) -> Iterator[None]:
        """The loader's own generators go on from there. The global one is the script's, and is put back."""
        before, untouched = torch.get_rng_state(), states[0] == self.generators()[0]
        self.kept_seed, self._stream, self._ahead = kept_seed, None, deque()
        for generator, state in zip(self._generators(), states, strict=False):
            generator.set_state(_as_tensor(state))
        try:
            yield
        finally:
            if not untouched:
                torch.set_rng_state(before)

    def _continued(self, stream: Iterator[Any]) -> Iterator[Rows]:
        yield from list(self._ahead)
        for batch in map(as_indices, stream):
            self._ahead.append(batch)
            yield batch

    def _samplers(self) -> list[Any]:
        """From the batch sampler inwards."""
        found = [self._core]
        for outer in found:
            for name in "batch_sampler", "sampler":
                inner = getattr(outer, name, None)
                if inner is not None and not any(inner is each for each in found):
                    found.append(inner)
        return found[1:]

    def _generators(self) -> list[torch.Generator]:
        owned = (getattr(each, "generator", None) for each in (self._core, *self._samplers()))
        return [torch.default_generator, *dict.fromkeys(each for each in owned if isinstance(each, torch.Generator))]


def peeked(values: Iterator[Any]) -> Iterator[Any]:
    """The same values, of which the first is made now. If that fails, the error comes in its place."""
    try:
        return itertools.chain(list(itertools.islice(values, 1)), values)
    except Exception as error:
        return itertools.chain(map(_raise, [error]), values)


def _as_tensor(state: str) -> torch.Tensor:
    return torch.frombuffer(bytearray(base64.b64decode(state)), dtype=torch.uint8)


def _raise(error: Exception) -> None:
    raise error


def _first_integer(owners: list[Any], *names: str) -> int | None:
    values: Iterator[Any] = (getattr(owner, name, None) for owner in owners for name in names)
    return next((int(value) for value in values if hasattr(value, "__index__")), None)
