"""A run of a pipeline: the one mutable object."""

import functools
import math
import weakref
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import Any, NamedTuple, Self

from gpuloader.backends.base import Allocator, Backend, MemoryCap
from gpuloader.backends.devices import call_on, choose_device, create_backend, require_room
from gpuloader.batch.compiler import Program
from gpuloader.batch.schedule import Schedule
from gpuloader.core import checks
from gpuloader.core.rng import derive
from gpuloader.core.stopwatch import Stats
from gpuloader.core.tree import Tree
from gpuloader.core.workers import Workers
from gpuloader.errors import SampleError
from gpuloader.loader import checkpoint
from gpuloader.loader.autotune import DepthTuner, thread_budget
from gpuloader.loader.bad_samples import BadSamples
from gpuloader.loader.checkpoint import ResumePoint
from gpuloader.loader.prefetcher import Prefetcher
from gpuloader.loader.self_check import require_right_pixels
from gpuloader.order.base import Lap, Memo
from gpuloader.pipeline import Pipeline
from gpuloader.pipeline.spec import batch_bytes, element_spec

_Batches = Generator[Tree, None, None]


class _Engine(NamedTuple):
    """What a loader makes at its first use, since making it initialises CUDA."""

    backend: Backend
    cores: set[int] | None
    threads: int
    depth: DepthTuner


class Loader:
    """Iterates a pipeline, one epoch a pass, as CuPy arrays (NumPy arrays on the CPU) in its elements' structure.

    `device` is "auto", "cpu", "cuda" or "cuda:N". `rank` takes its share of an order that all `world_size` ranks have
    in common. `threads` is the most host threads that work at once. `numa` keeps them on the GPU's NUMA node.
    `on_error="replace"` puts another sample in a bad one's place, for up to `max_errors` distinct ones.
    `max_memory` caps the bytes of GPU memory held, delivered batches aside. `trace` adds the fields "index", "crop"
    and "flipped".

    It leaves CUDA uninitialised until its first batch, so a launcher may fork after building it.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        device: str = "auto",
        seed: int = 0,
        rank: int = 0,
        world_size: int = 1,
        threads: int = checks.AUTOTUNE,
        numa: bool = False,
        on_error: str = "raise",
        max_errors: int = 100,
        max_memory: int | None = None,
        trace: bool = False,
    ) -> None:
        if not isinstance(pipeline, Pipeline):
            raise TypeError(f"the pipeline is {pipeline!r}; start one with a source such as gl.image_folder")
        self._program = program = Program(pipeline._definition, checks.flag("trace", trace))
        world_size = checks.integer("world_size", world_size, 1, 1 << 24)
        rank = checks.integer("rank", rank, 0, world_size - 1)
        self._schedule = functools.partial(Schedule, pipeline._definition, rank, world_size)
        self._schedule(0).require_equal_steps()
        # Where the next pass starts, and where a saved state would. They differ once a pass has taken a batch.
        self._next = self._reached = ResumePoint(checks.seed("seed", seed), 0, 0)
        self._threads, self._numa = checks.parallelism("threads", threads, 1024), checks.flag("numa", numa)
        max_memory = None if max_memory is None else checks.integer("max_memory, in bytes,", max_memory, 0)

        bad = BadSamples(checks.integer("max_errors", max_errors, 0))
        self._bad = bad if checks.choice("on_error", on_error, ("raise", "replace")) == "replace" else None

        self._gpu = choose_device(device)
        self._cap = None if max_memory is None or self._gpu is None else MemoryCap(max_memory, batch_bytes(program))
        if self._cap:
            require_room(program, self._cap)
        self._calls = program.parallel_calls if self._threads == checks.AUTOTUNE else 0
        self._spec = functools.cache(functools.partial(element_spec, program, gpu=self._gpu))
        self._stats, self._tables = Stats(), Memo()
        self._engine: _Engine | None = None
        self._running: weakref.ref[_Batches] | None = None

    @property
    def device(self) -> str:
        """Where batches are made: "cpu" or "cuda:N"."""
        return "cpu" if self._gpu is None else f"cuda:{self._gpu}"

    @property
    def element_spec(self) -> Tree:
        """The shape and type of each field on this rank."""
        return self._spec(self._schedule(0).batch_sizes | self._schedule(self._next.position).batch_sizes)

    @property
    def errors(self) -> list[SampleError]:
        """The distinct bad samples that this rank has replaced."""
        return self._bad.errors if self._bad else []

    def __len__(self) -> int:
        """The steps of a whole epoch, which are the same on every rank."""
        steps = self._steps_from(self._epoch_start)
        if steps == math.inf:
            raise TypeError("the pipeline repeats without end, so it has no length")
        return int(steps)

    def __bool__(self) -> bool:
        return True

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch. Without a call, epochs count up by themselves."""
        self._next = self._reached = self._next.in_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch delivered, in plain JSON types. It is the same on every rank."""
        return self._state(self._reached)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on from a saved state, with its seed."""
        self._move_to(self._checked_place(state))

    def stats(self) -> dict[str, Any]:
        """What was delivered so far, where the time went, and whether the loader is the bottleneck."""
        engine = self._started()
        return self._stats.report() | {"threads": engine.threads, "prefetch": engine.depth.depth}

    def __iter__(self) -> Iterator[Tree]:
        # Only the caller holds the pass, so leaving a loop in any way ends it and joins its threads.
        batches = self._run_epoch(lambda: reference)
        reference: weakref.ref[_Batches] = weakref.ref(batches)
        return batches

    def close(self) -> None:
        """End the running pass and free the loader's memory. Delivered batches stay valid."""
        self._end_epoch()
        if self._engine:
            self._engine.backend.release()
        self._tables.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _allocator(self, gpu: int, spares: int) -> Allocator | None:
        """A plugin overrides this to have batches on a GPU written into its framework's memory."""
        return None

    @property
    def _backend(self) -> Backend:
        return self._started().backend

    def _started(self) -> _Engine:
        if self._engine is None:
            self._engine = call_on(self._gpu, self._make_engine)
        return self._engine

    def _make_engine(self) -> _Engine:
        if self._gpu is not None and self._program.recipe:
            self._check_pixels(self._gpu)
        backend = create_backend(self._program, self._gpu, self._allocator, self._cap)
        cores = backend.nearby_cores() if self._numa else None
        threads = thread_budget(cores) if self._threads == checks.AUTOTUNE else self._threads
        return _Engine(backend, cores, threads, DepthTuner(backend.depths))

    def _check_pixels(self, gpu: int) -> None:
        try:
            require_right_pixels(gpu)
        except MemoryError:
            # The check works in CuPy arrays, so its back end cannot free a framework's cache.
            if (allocator := self._allocator(gpu, 0)) is None:
                raise
            allocator.reclaim()
            require_right_pixels(gpu)

    def _lap(self, place: ResumePoint) -> Lap:
        return Lap(place.seed, derive(0, place.epoch), tables=self._tables)

    def _state(self, place: ResumePoint) -> dict[str, Any]:
        return checkpoint.save(place, self._program.definition, self._schedule(0), self._lap(place))

    def _checked_place(self, state: Mapping[str, Any]) -> ResumePoint:
        place = checkpoint.read_place(state)
        checkpoint.require_match(state, self._state(place), self._program.definition)
        self._schedule(place.position).require_equal_steps()
        return place

    def _move_to(self, place: ResumePoint) -> None:
        self._schedule(place.position).require_equal_steps()
        self._end_epoch()
        self._next = self._reached = place

    @property
    def _epoch_start(self) -> ResumePoint:
        """Of the running pass, or else the next."""
        return (self._reached if self._running else self._next)._replace(position=0)

    def _steps_from(self, place: ResumePoint) -> Any:
        return self._schedule(place.position).steps(self._lap(place))

    def _samples(self) -> int:
        """In an epoch, on all ranks together."""
        if (samples := self._program.definition.order.size(self._lap(self._epoch_start))) == math.inf:
            raise TypeError("the pipeline repeats without end, so it has no length")
        return int(samples)

    def _end_epoch(self) -> None:
        if self._running and (batches := self._running()):
            batches.close()

    def _run_epoch(self, own_reference: Callable[[], weakref.ref[_Batches]]) -> _Batches:
        # This runs at the first next(), so an iterator that is never used changes nothing.
        self._end_epoch()
        start = self._next
        schedule, lap = self._schedule(start.position), self._lap(start)
        backend, cores, threads, depth = self._started()
        workers = Workers(threads, cores, self._calls)
        run = Prefetcher(self._program, backend, schedule, lap, workers, depth, self._stats, self._bad)
        self._running, self._reached = own_reference(), start

        def deliver() -> Tree:  # a function, so that no variable here holds on to the batch
            fields = run.deliver()
            if run.delivered == 1:
                self._next = start.following
            self._reached = start._replace(position=schedule.position_after(run.delivered, lap))
            return fields

        try:
            while run.delivered < run.steps:
                yield deliver()
            self._next = self._reached = self._next if run.delivered else start.following
            run.close()  # here too, so that the second call finishes what Ctrl-C cuts short
        finally:
            self._running = None
            run.close()
