"""A run of a pipeline: the one mutable object."""

import functools
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Self

from gpuloader.backends.base import Allocator, MemoryCap
from gpuloader.backends.devices import call_on, choose_device, require_room
from gpuloader.batch.maker import BatchMaker
from gpuloader.core import checks
from gpuloader.core.tree import Tree
from gpuloader.core.workers import Workers
from gpuloader.errors import SampleError
from gpuloader.loader.autotune import DepthTuner, thread_budget
from gpuloader.loader.bad_samples import BadSamples
from gpuloader.loader.cursor import Batches, Cursor
from gpuloader.loader.prefetcher import Prefetcher
from gpuloader.loader.self_check import require_right_pixels
from gpuloader.loader.stats import Stats
from gpuloader.pipeline import Pipeline
from gpuloader.pipeline.spec import batch_bytes, element_spec


class _Engine(NamedTuple):
    """What a loader makes at its first use, since making it initialises CUDA."""

    maker: BatchMaker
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
        self._definition, self._trace = pipeline._definition, checks.flag("trace", trace)
        world_size = checks.integer("world_size", world_size, 1, 1 << 24)
        rank = checks.integer("rank", rank, 0, world_size - 1)
        self._cursor = Cursor(self._definition, rank, world_size, checks.seed("seed", seed))
        self._cursor.schedule(0).require_equal_steps()
        self._threads, self._numa = checks.parallelism("threads", threads, 1024), checks.flag("numa", numa)
        max_memory = None if max_memory is None else checks.integer("max_memory, in bytes,", max_memory, 0)

        bad = BadSamples(checks.integer("max_errors", max_errors, 0))
        self._bad = bad if checks.choice("on_error", on_error, ("raise", "replace")) == "replace" else None

        self._gpu = choose_device(device)
        self._cap = None
        if max_memory is not None and self._gpu is not None:
            self._cap = MemoryCap(max_memory, batch_bytes(self._definition, self._trace))
            require_room(self._definition.setup(self._gpu, self._cap))
        self._calls = self._definition.parallel_calls if self._threads == checks.AUTOTUNE else 0
        spec = functools.partial(element_spec, self._definition, trace=self._trace, gpu=self._gpu)
        self._spec, self._stats = functools.cache(spec), Stats()
        self._engine: _Engine | None = None

    @property
    def device(self) -> str:
        """Where batches are made: "cpu" or "cuda:N"."""
        return "cpu" if self._gpu is None else f"cuda:{self._gpu}"

    @property
    def element_spec(self) -> Tree:
        """The shape and type of each field on this rank."""
        schedule = self._cursor.schedule
        return self._spec(schedule(0).batch_sizes | schedule(self._cursor.next.position).batch_sizes)

    @property
    def errors(self) -> list[SampleError]:
        """The distinct bad samples that this rank has replaced."""
        return self._bad.errors if self._bad else []

    def __len__(self) -> int:
        """The steps of a whole epoch, which are the same on every rank."""
        return self._cursor.epoch_steps()

    def __bool__(self) -> bool:
        return True

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch. Without a call, epochs count up by themselves."""
        self._cursor.next = self._cursor.reached = self._cursor.next.in_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch delivered, in plain JSON types. It is the same on every rank."""
        return self._cursor.save(self._cursor.reached)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on from a saved state, with its seed."""
        self._cursor.move_to(self._cursor.read(state))

    def stats(self) -> dict[str, Any]:
        """What was delivered so far, where the time went, and whether the loader is the bottleneck."""
        engine = self._started()
        return self._stats.report() | {"threads": engine.threads, "prefetch": engine.depth.depth}

    def __iter__(self) -> Iterator[Tree]:
        # Only the caller holds the generator, so leaving a loop in any way ends it and joins its threads.
        batches = self._run_epoch(lambda: reference)
        reference: weakref.ref[Batches] = weakref.ref(batches)
        return batches

    def close(self) -> None:
        """End the running pass and free the loader's memory. Delivered batches stay valid."""
        self._cursor.stop()
        if self._engine:
            self._engine.maker.backend.release()
        self._cursor.tables.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _allocator(self, gpu: int, spares: int) -> Allocator | None:
        return None

    def _started(self) -> _Engine:
        if self._engine is None:
            self._engine = call_on(self._gpu, self._make_engine)
        return self._engine

    def _make_engine(self) -> _Engine:
        if self._gpu is not None and self._definition.ops:
            self._check_pixels(self._gpu)
        maker = BatchMaker(self._definition, self._gpu, self._trace, self._allocator, self._cap)
        cores = maker.backend.nearby_cores() if self._numa else None
        threads = thread_budget(cores) if self._threads == checks.AUTOTUNE else self._threads
        return _Engine(maker, cores, threads, DepthTuner(maker.backend.depths))

    def _check_pixels(self, gpu: int) -> None:
        try:
            require_right_pixels(gpu)
        except MemoryError:
            # The check works in CuPy arrays, so its back end cannot free a framework's cache.
            if (allocator := self._allocator(gpu, 0)) is None:
                raise
            allocator.reclaim()
            require_right_pixels(gpu)

    def _run_epoch(self, own_reference: Callable[[], weakref.ref[Batches]]) -> Batches:
        # This runs at the first next(), so an iterator that is never used changes nothing.
        (cursor := self._cursor).stop()
        start = cursor.next
        schedule, lap = cursor.schedule(start.position), cursor.lap(start)
        maker, cores, threads, depth = self._started()
        run = Prefetcher(maker, schedule, lap, Workers(threads, cores, self._calls), depth, self._stats, self._bad)
        cursor.running, cursor.reached = own_reference(), start

        def deliver() -> Tree:  # a function, so that no variable here holds on to the batch
            fields = run.deliver()
            if run.delivered == 1:
                cursor.next = start.following
            cursor.reached = start._replace(position=schedule.position_after(run.delivered, lap))
            return fields

        try:
            while run.delivered < run.steps:
                yield deliver()
            cursor.next = cursor.reached = cursor.next if run.delivered else start.following
            run.close()  # here too, so that the second call finishes what Ctrl-C cuts short
        finally:
            cursor.running = None
            run.close()
