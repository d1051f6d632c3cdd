"""A run of a pipeline: the one mutable object."""

import math
import time
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from typing import Any, Self

from gpuloader import checks
from gpuloader.autotune import DepthTuner, thread_budget
from gpuloader.backends.base import Allocator, Batch
from gpuloader.backends.devices import choose_device, create_backend
from gpuloader.compiler import Program
from gpuloader.errors import SampleError, UnusableImageError
from gpuloader.outline import Spec
from gpuloader.pipeline import Pipeline
from gpuloader.stopwatch import Tally
from gpuloader.workers import Workers

_Pass = Generator[dict[str, Any], None, None]


class Loader:
    """Iterates a pipeline, one epoch a pass, as dicts of CuPy arrays (NumPy arrays on the CPU).

    `device` is "auto", "cpu", "cuda" or "cuda:N". `threads` is the most host threads that work at once. `numa` keeps
    them on the GPU's NUMA node. `max_memory` caps the bytes of GPU memory held, delivered batches aside. `trace` adds
    the fields "index", "crop" and "flipped".
    """

    def __init__(
        self,
        pipeline: Pipeline,
        device: str = "auto",
        seed: int = 0,
        *,
        threads: int = checks.AUTOTUNE,
        numa: bool = False,
        max_memory: int | None = None,
        trace: bool = False,
    ) -> None:
        self._program = Program(pipeline, checks.seed("seed", seed), checks.flag("trace", trace))
        threads, numa = checks.count_or_autotune("threads", threads), checks.flag("numa", numa)
        max_memory = None if max_memory is None else checks.integer("max_memory, in bytes,", max_memory, 0)
        self._gpu = choose_device(device)
        self._backend = create_backend(self._program, self._gpu, self._allocator, max_memory)
        self._cores = self._backend.nearby_cores() if numa else None
        self._threads = thread_budget(self._cores) if threads == checks.AUTOTUNE else threads
        self._depth = DepthTuner(self._backend.depths)
        self._tally = Tally()
        self._next_epoch = 0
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
        """What was delivered so far, where the time went, and whether the loader is the bottleneck."""
        return self._tally.report() | {"threads": self._threads, "prefetch": self._depth.depth}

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

    def _allocator(self, gpu: int, spares: int) -> Allocator | None:
        """A plugin overrides this to have batches on a GPU written into its framework's memory."""
        return None

    def _end_pass(self) -> None:
        if self._running and (batches := self._running()):
            batches.close()

    def _run_pass(self, own_reference: Callable[[], weakref.ref[_Pass]]) -> _Pass:
        # This runs at the first next(), so an iterator that is never used changes nothing.
        self._end_pass()
        self._running = own_reference()
        epoch, steps = self._next_epoch, self._program.steps
        workers = Workers(self._threads, self._backend.depths[-1], self._cores)
        under_way: deque[Future[tuple[Batch, dict[str, float]]]] = deque()
        started, handed = 0, 0.0

        def top_up() -> None:
            nonlocal started
            while len(under_way) < self._depth.depth and started < steps:
                under_way.append(workers.start_batch(self._produce, epoch, started, workers))
                started += 1

        def deliver(first: bool) -> dict[str, Any]:
            nonlocal handed
            asked = time.perf_counter()
            batch, stages = under_way.popleft().result()
            self._backend.hand_over(batch)
            self._tally.add_batch(batch.images, batch.host_decoded, stages)
            if first:  # its wait is start-up, and says nothing of the pace
                self._next_epoch = epoch + 1
            else:
                waited, away = time.perf_counter() - asked, asked - handed
                self._tally.add_step(waited, away)
                self._depth.observe(waited, away)
            top_up()
            handed = time.perf_counter()
            return batch.fields

        try:
            top_up()
            if under_way:
                yield deliver(first=True)
            while under_way:
                yield deliver(first=False)
        finally:
            workers.close()
            under_way.clear()

    def _produce(self, epoch: int, index: int, workers: Workers) -> tuple[Batch, dict[str, float]]:
        with self._backend.stopwatch() as watch:
            watch.begin("plan")
            step = self._program.step(epoch, index)
            try:
                return self._backend.produce(step, workers, watch), watch.seconds
            except UnusableImageError as error:
                row = int(step.rows[error.place])
                raise SampleError(self._program.source.path(row), error.cause, row) from error.__cause__
