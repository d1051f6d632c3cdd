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
from gpuloader.loader.lookahead import Lookahead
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
    """Runs a pipeline. Each iteration, such as a `for` loop, is the next epoch, with its own shuffle and augmentation.

    It yields CuPy arrays on a GPU and NumPy arrays on the CPU, in the structure of the pipeline's elements. You may
    keep a batch for as long as you like. It leaves CUDA uninitialised until its first batch, so a launcher may fork
    after building it.

    Args:
        pipeline: What to load.
        device: "auto", "cpu", "cuda" or "cuda:N". If no GPU can be used, "auto" logs the reason and uses the CPU,
            whereas "cuda" raises `RuntimeError`.
        seed: Seeds shuffling and augmentation. Give all ranks the same one.
        rank: This process's number in a data-parallel job, from 0 to `world_size - 1`. It takes every
            `world_size`-th sample of an order that all ranks have in common.
        world_size: The number of ranks. All take the same number of steps.
        threads: The most host threads that work at once, from 1 to 1,024. `AUTOTUNE` gives this rank its share of the
            cores, or more threads if `num_parallel_calls` asks for more.
        numa: Whether to keep threads and pinned memory on the GPU's NUMA node.
        on_error: "raise" raises `SampleError` for a bad sample. "replace" logs it, lists it in `errors`, and puts
            another sample in its place. "skip" logs and lists it, and leaves it out of its batch, which is not yielded
            if nothing is left. With `pad=True`, "skip" keeps the shape and makes "valid" false in that place.
        max_errors: With "replace" or "skip", how many distinct samples on this rank may be bad before it raises.
        max_memory: A cap on the loader's GPU memory in bytes, not counting delivered batches. It needs ops that give
            a fixed size, cannot be combined with `views`, and has no effect on the CPU. None sets no cap.
        trace: Whether to add the field "index", each sample's row in the source. With ops on the image it also adds
            "crop", the part shown as (top, left, height, width), and "flipped". Both count from the file, or from the
            result of the last Python function on the image, or of the last colour op that a crop or resize follows.

    Example:
        >>> pipeline = gl.image_folder("gpuloader-demo/images").shuffle().map(gl.decode(), gl.center_crop(64))
        >>> with gl.Loader(pipeline.batch(100), seed=1) as loader:
        ...     print([batch["image"].shape for batch in loader])
        [(100, 64, 64, 3), (28, 64, 64, 3)]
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

        on_error = checks.choice("on_error", on_error, ("raise", "replace", "skip"))
        bad = BadSamples(checks.integer("max_errors", max_errors, 0), skips=on_error == "skip")
        self._bad = None if on_error == "raise" else bad
        self._drops_samples = bad.skips and not self._definition.batch_settings.pad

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
        """The `shape` and `dtype` of each field on this rank, in the structure of a batch.

        A dimension that can vary is None. Python functions are run on the first elements to find what they return.
        """
        schedule = self._cursor.schedule
        sizes = schedule(0).batch_sizes | schedule(self._cursor.next.position).batch_sizes
        return self._spec(sizes | {1} if self._drops_samples else sizes)

    @property
    def errors(self) -> list[SampleError]:
        """The `SampleError` of each distinct sample that this rank has replaced or skipped, as `on_error` says."""
        return self._bad.errors if self._bad else []

    def __len__(self) -> int:
        """The steps of a whole epoch, also after a resume. An endless pipeline raises `TypeError`.

        With `on_error="skip"` an epoch yields fewer batches if all the samples of a step are bad.
        """
        return self._cursor.epoch_steps()

    def __bool__(self) -> bool:
        return True

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch that the next iteration yields. Without a call, epochs count up by themselves.

        After `load_state_dict`, a call with the state's own epoch keeps the restored position.

        Args:
            epoch: The epoch's number, from 0 up.

        Example:
            >>> loader = gl.Loader(gl.range(8).shuffle().batch(4))
            >>> loader.set_epoch(5)
            >>> loader.state_dict()["epoch"]
            5
        """
        self._cursor.next = self._cursor.reached = self._cursor.next.in_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Return the position after the last batch delivered, for `load_state_dict`.

        It is plain JSON of under 1 kB, and the same on every rank. Prefetched batches do not count.

        Example:
            >>> loader = gl.Loader(gl.range(8).batch(4))
            >>> batch = next(iter(loader))
            >>> loader.state_dict()["position"]
            4
        """
        return self._cursor.save(self._cursor.reached)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration continue from a saved position, with the saved seed.

        The world size, the batch size, the device and the ops may differ from those of the loader that saved it.

        Args:
            state: What `state_dict` returned, on any rank.

        Raises:
            ValueError: The data set differs, or the stages that order or select samples do. Or the global batch size
                differs, and `take`, `skip` or `repeat` follows `batch`, or an epoch of `batch_by_aspect` is under way.
                Or a part of the state is malformed. The loader then stays as it was.

        Example:
            >>> before, after = gl.Loader(gl.range(6).batch(2)), gl.Loader(gl.range(6).batch(4))
            >>> first = next(iter(before))
            >>> after.load_state_dict(before.state_dict())
            >>> [batch.tolist() for batch in after]
            [[2, 3, 4, 5]]
        """
        self._cursor.move_to(self._cursor.read(state))

    def stats(self) -> dict[str, Any]:
        """Return the counts and timings so far. On a GPU, this initialises CUDA.

        Returns:
            A dict with these keys.
            "batches", "images": The numbers delivered.
            "host_decoded": The number of images that were decoded on the host, as they are not baseline JPEG.
            "seconds": The time in each phase of making a batch, summed over batches, which overlap.
            "wait_seconds", "consumer_seconds": The time that your loop spent in `next()`, and between those calls.
            "bottleneck": Whether it spent more than 5% of its time waiting for batches.
            "threads", "prefetch": The number of threads and the prefetch depth in use.

        Example:
            >>> loader = gl.Loader(gl.range(10).batch(4))
            >>> len(list(loader)), loader.stats()["images"]
            (3, 10)
        """
        engine = self._started()
        return self._stats.report() | {"threads": engine.threads, "prefetch": engine.depth.depth}

    def __iter__(self) -> Iterator[Tree]:
        """Iterate over the next epoch, or the rest of a restored one. Its first `next()` ends any earlier iteration."""
        # Only the caller holds the generator, so leaving a loop in any way ends it and joins its threads.
        batches = self._run_epoch(lambda: reference)
        reference: weakref.ref[Batches] = weakref.ref(batches)
        return batches

    def close(self) -> None:
        """End the running epoch and free the loader's memory, as leaving a `with` block does. Batches stay valid.

        Example:
            >>> loader = gl.Loader(gl.range(8).batch(4))
            >>> loader.close()
        """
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
        workers = Workers(threads, cores, self._calls)
        ahead = Lookahead(self._definition.source, schedule, lap) if self._definition.order.shard_size else None
        run = Prefetcher(maker, schedule, lap, workers, depth, self._stats, self._bad, ahead)
        cursor.running, cursor.reached = own_reference(), start

        def deliver() -> list[Tree]:
            batches = run.deliver().batches
            if run.delivered == 1:
                cursor.next = start.following
            cursor.reached = start._replace(position=schedule.position_after(run.delivered, lap), ranks=lap.ranks)
            return batches

        try:
            while run.delivered < run.steps:
                if batches := deliver():
                    yield batches.pop()  # so that no variable here holds on to it
            cursor.next = cursor.reached = cursor.next if run.delivered else start.following
            run.close()  # here too, so that the second call finishes what Ctrl-C cuts short
        finally:
            cursor.running = None
            run.close()
