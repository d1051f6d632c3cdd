"""One epoch of a script's loader, made by our kernels."""

import contextlib
import functools
import itertools
import random
import zlib
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from gpuloader.backends.cpu.batch_memory import BatchMemory
from gpuloader.batch.schedule import Step
from gpuloader.core.rng import Draws, salt
from gpuloader.loader.prefetcher import Delivery
from gpuloader.order.base import Lap
from gpuloader.plugins._fields import DEFAULT, Fields, arrange
from gpuloader.plugins.torch._collates import as_prefetched, only_stacks
from gpuloader.plugins.torch._datasets import Rows
from gpuloader.plugins.torch._devices import as_tensor, moved
from gpuloader.plugins.torch._layers import Layers
from gpuloader.plugins.torch._recipe import Recipe

_SUBSTITUTES = 256  # at least so many of the epoch's first indices may stand in for a bad sample


class Form(NamedTuple):
    """How batches are to arrive."""

    device: torch.device
    channels_last: bool
    fields: Fields

    def placed(self, batch: Any) -> Any:
        return moved(batch, self.device, self.channels_last)

    def arranged(self, batch: Any, traced: Mapping[str, Any]) -> Any:
        if self.fields is DEFAULT:
            return batch
        if isinstance(batch, list | tuple) and len(batch) == 2:
            batch = {"image": batch[0], "label": batch[1]}
        return arrange({**batch, **traced} if isinstance(batch, Mapping) else batch, self.fields)


class Started:
    """The steps that have been started, and that the script's loop has not yet gone past."""

    def __init__(self) -> None:
        self._digests: deque[tuple[int, int]] = deque()  # each step's first position, and the digest after it
        self._empty: set[int] = set()

    def add(self, position: int, digest: int) -> None:
        self._digests.append((position, digest))

    def has_batch(self, made: Delivery) -> bool:
        if not made.batches:
            self._empty.add(int(made.step.draws.positions[0]))
        return bool(made.batches)

    def passed(self, ended: bool) -> Iterator[int]:
        """The digests of the steps that one `next()` took: those with only bad samples, and then its own."""
        while self._digests and self._digests[0][0] in self._empty:
            position, digest = self._digests.popleft()
            self._empty.remove(position)
            yield digest
        if not ended:
            yield self._digests.popleft()[1] if self._digests else 0


class Epoch:
    """`digest` is of the indices so far, at first those skipped."""

    def __init__(self, recipe: Recipe, layers: Layers, indices: Iterator[Rows], skip: int) -> None:
        self._recipe, self._layers, self._position = recipe, layers, 0
        self._memory = BatchMemory(spares=2)
        first: list[Rows] = []
        # Substitutes come from the sampler, since the rest of the data set may be kept for validation.
        while recipe.replaces and sum(map(len, first)) < _SUBSTITUTES and (batch := next(indices, None)) is not None:
            first.append(batch)
        self._substitutes = recipe.samples.rows[np.concatenate(first)] if first else None
        self._indices = itertools.chain(first, indices)
        self.digest = len(recipe.samples.rows) % 2**32
        self.started = Started()
        for batch in itertools.islice(self._indices, skip):
            self.digest, self._position = zlib.crc32(batch.data, self.digest), self._position + len(batch)

    def made(self, seed: int, key: int) -> contextlib.AbstractContextManager[Iterator[Delivery]]:
        steps = map(functools.partial(self._step, Lap(seed, key)), self._indices)
        return self._recipe.loader.feed(steps, self._substitute)

    def finish(self, form: Form, seeded: bool, made: Delivery) -> Any:
        """`seeded` says that the user has fixed the seed, which then also holds for the script's own functions."""
        ((columns,), step), recipe, prefetcher = made, self._recipe, self._layers.prefetcher
        traced = {name: as_tensor(column) for name, column in columns.items()}
        images = traced.pop("image")
        if recipe.layout == "NHWC":
            images = images.permute(0, 3, 1, 2)
        if recipe.translation.channels == 1:
            images = images[:, :1].contiguous()
        # Worker processes have generators of their own, so these calls must not move the script's.
        may_draw = recipe.samples.calls_python or not only_stacks(recipe.collate.function)
        with _own_generators(step, "collate", may_draw and (seeded or self._layers.core.num_workers > 0)):
            batch = form.placed(recipe.collate(images, recipe.samples.targets(step.picks)))
        if prefetcher is not None:
            with _own_generators(step, "prefetcher", seeded and prefetcher.random_erasing is not None):
                batch = as_prefetched(prefetcher, batch, self._memory)
        return form.arranged(batch, traced)

    def _step(self, lap: Lap, indices: Rows) -> Step:
        rows, positions = self._recipe.samples.rows, np.arange(self._position, self._position + len(indices))
        self.digest, self._position = zlib.crc32(indices.data, self.digest), self._position + len(indices)
        self.started.add(self._position - len(indices), self.digest)
        if not len(indices):
            raise ValueError("the batch sampler gave a batch without indices; have it leave such batches out")
        if indices.max() >= len(rows) or indices.min() < -len(rows):
            worst = indices[np.abs(indices).argmax()]
            raise IndexError(f"the sampler gave the index {worst}, but the data set has {len(rows)} samples")
        return Step(rows[indices], Draws(lap.seed, lap.key, positions), None, lap)

    def _substitute(self, step: Step, place: int, attempt: int) -> int:
        if self._substitutes is None:
            return self._recipe.samples.after(int(step.picks[place]))
        return int(self._substitutes[step.draws.at(place).key(salt("substitute", attempt)) % len(self._substitutes)])


@contextlib.contextmanager
def _own_generators(step: Step, name: str, wanted: bool) -> Iterator[None]:
    """Seeds the host's three global generators for this step, and puts them back afterwards."""
    if not wanted:
        yield
        return
    seed = step.draws.at(0).key(salt(name, 0)) % 2**32
    states = torch.get_rng_state(), np.random.get_state(), random.getstate()
    torch.default_generator.manual_seed(seed)
    np.random.seed(seed)
    random.seed(seed)
    try:
        yield
    finally:
        torch.set_rng_state(states[0])
        np.random.set_state(states[1])
        random.setstate(states[2])
