"""A run of a pipeline: the one mutable object."""

import math
import os
import weakref
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from typing import Any, Self

from gpuloader import checks
from gpuloader.backends.base import Allocator, Batch
from gpuloader.backends.devices import choose_device, create_backend
from gpuloader.compiler import Program
from gpuloader.errors import SampleError, UnusableImageError
from gpuloader.outline import Spec
from gpuloader.pipeline import Pipeline
from gpuloader.workers import Workers

_Pass = Generator[dict[str, Any], None, None]


class Loader:
    """Iterates a pipeline, one epoch a pass, as dicts of CuPy arrays (NumPy arrays on the CPU).

    `device` is "auto", "cpu", "cuda" or "cuda:N". `trace` adds the fields "index", "crop" and "flipped".
    """

    def __init__(
        self,
        pipeline: Pipeline,
        device: str = "auto",
        seed: int = 0,
        *,
        threads: int = checks.AUTOTUNE,
        trace: bool = False,
    ) -> None:
        self._program = Program(pipeline, checks.seed("seed", seed), checks.flag("trace", trace))
        threads = checks.count_or_autotune("threads", threads)
        self._threads = _usable_cores() if threads == checks.AUTOTUNE else threads
        self._gpu = choose_device(device)
        allocator = None if self._gpu is None else self._allocator(self._gpu)
        self._backend = create_backend(self._program, self._gpu, allocator)
        self._next_epoch = 0
        self._counts = Counter(batches=0, images=0, host_decoded=0)
        self._running: weakref.ref[_Pass] | None = None

    @property
    def device(self) -> str:
        """Where batches are made: "cpu" or "cuda:N"."""
        return "cpu" if self._gpu is None else f"cuda:{self._gpu}"

    @property
    def element_spec(self) -> dict[str, Spec]:
        return dict(self._program.spec)

    def __len__(self) -> int:
        if self._program.steps == math.inf:
            raise TypeError("the pipeline repeats without end, so it has no length")
        return int(self._program.steps)

    def __bool__(self) -> bool:
        return True

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch. Without a call, epochs count up by themselves."""
        self._next_epoch = checks.integer("epoch", epoch, 0)

    def stats(self) -> dict[str, Any]:
        """Totals of what was delivered: "batches", "images", and "host_decoded", those that Pillow decoded."""
        return dict(self._counts)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        # Only the caller holds the pass, so leaving a loop in any way ends it and joins its threads.
        batches = self._run_pass(lambda: reference)
        reference: weakref.ref[_Pass] = weakref.ref(batches)
        return batches

    def close(self) -> None:
        """End the running pass and free the loader's memory. Delivered batches stay valid."""
        self._end_pass()
        self._backend.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _allocator(self, gpu: int) -> Allocator | None:
        """A plugin overrides this to have batches on a GPU written into its framework's memory."""
        return None

    def _end_pass(self) -> None:
        if self._running and (batches := self._running()):
            batches.close()

    def _run_pass(self, own_reference: Callable[[], weakref.ref[_Pass]]) -> _Pass:
        # This runs at the first next(), so an iterator that is never used changes nothing.
        self._end_pass()
        self._running = own_reference()
        epoch, steps, depth = self._next_epoch, self._program.steps, self._backend.depth
        workers = Workers(self._threads, depth)
        under_way: deque[Future[Batch]] = deque()

        def start(index: int) -> None:
            if index < steps:
                under_way.append(workers.start_batch(self._produce, epoch, index, index % depth, workers))

        def deliver(index: int) -> dict[str, Any]:
            batch = under_way.popleft().result()
            if index == 0:
                self._next_epoch = epoch + 1
            self._backend.hand_over(batch)
            start(index + depth)  # in the slot that has just come free
            self._counts.update(batches=1, images=batch.images, host_decoded=batch.host_decoded)
            return batch.fields

        try:
            for index in range(depth):
                start(index)
            index = 0
            while under_way:
                yield deliver(index)
                index += 1
        finally:
            workers.close()
            under_way.clear()

    def _produce(self, epoch: int, index: int, slot: int, workers: Workers) -> Batch:
        step = self._program.step(epoch, index)
        try:
            return self._backend.produce(step, slot, workers)
        except UnusableImageError as error:
            row = int(step.rows[error.place])
            raise SampleError(self._program.source.path(row), error.cause, row) from error.__cause__


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
