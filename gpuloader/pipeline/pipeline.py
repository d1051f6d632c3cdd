"""The immutable definition of what to load. Every method checks its stage and returns a new pipeline."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gpuloader.batch.definition import Batching, Definition
from gpuloader.batch.schedule import Schedule
from gpuloader.core import checks
from gpuloader.core.elements import function_name
from gpuloader.core.layouts import LAYOUTS
from gpuloader.core.tree import Tree
from gpuloader.ops.base import Op
from gpuloader.ops.labels import OneHot
from gpuloader.order.base import MAX_LENGTH, Order
from gpuloader.order.buffer_shuffle import BufferShuffle
from gpuloader.order.repeat import Repeat
from gpuloader.order.repeat_each import RepeatEach
from gpuloader.order.shard_shuffle import warn_of_thrashing, with_shards_shuffled
from gpuloader.order.shuffle import Shuffle
from gpuloader.order.slice import Slice
from gpuloader.pipeline import maps, prescans
from gpuloader.pipeline.batching import with_batching
from gpuloader.pipeline.explain import explain
from gpuloader.pipeline.spec import element_spec

MAX_BATCH = 65_535  # the limit of a CUDA grid's second dimension

Mapped = Op | OneHot | Callable[..., Any]


@dataclass(frozen=True, repr=False, eq=False)
class Pipeline:
    """Start one with a source such as `image_folder`, and run it with `Loader`."""

    _definition: Definition

    def shuffle(
        self, buffer_size: int | None = None, seed: int | None = None, reshuffle_each_iteration: bool = True
    ) -> "Pipeline":
        """Shuffle the whole data set, or within a sliding buffer. Without `seed`, the loader's seed decides.

        With a buffer, gzip shards and Parquet row groups change places first, so that few are in use at once.
        """
        seed = None if seed is None else checks.seed("shuffle's seed", seed)
        reshuffle = checks.flag("shuffle's reshuffle_each_iteration", reshuffle_each_iteration)
        definition, salt = self._definition.salted("shuffle")
        order, size = definition.order, None
        if buffer_size is None:
            self._require_finite("shuffle()", random_access=True)
            order = Shuffle(order, seed, reshuffle, salt)
        else:
            size = checks.integer("shuffle's buffer_size", buffer_size, 1, MAX_LENGTH)
            self._require_unbatched(f"shuffle({size})")
            if size > 1:
                order = with_shards_shuffled(order, definition.source, seed, reshuffle, salt)
                order = BufferShuffle(order, size, seed, reshuffle, salt)
        warn_of_thrashing(definition.source, size)
        stage = f"shuffle(buffer_size={buffer_size}, seed={seed}, reshuffle_each_iteration={reshuffle})"
        return _then(replace(definition, order=order), stage)

    def repeat(self, count: int | None = None) -> "Pipeline":
        """Go through the data `count` times; None or -1 repeats without end."""
        turns = math.inf if count is None else checks.count_or_all("repeat's count", count)
        return self._counting(functools.partial(Repeat, count=turns), f"repeat({'' if turns == math.inf else count})")

    def take(self, n: int) -> "Pipeline":
        """The first `n` elements; -1 keeps all."""
        return self._counting(functools.partial(Slice, stop=checks.count_or_all("take's n", n)), f"take({n})")

    def skip(self, n: int) -> "Pipeline":
        """All but the first `n` elements; -1 drops all."""
        return self._counting(functools.partial(Slice, start=checks.count_or_all("skip's n", n)), f"skip({n})")

    def shard(self, num_shards: int, index: int) -> "Pipeline":
        """Every `num_shards`-th element from `index`. A loader does not split this pipeline again among ranks."""
        step = checks.integer("shard's num_shards", num_shards, 1, MAX_LENGTH)
        start = checks.integer("shard's index", index, 0, step - 1)
        self._require_unbatched(stage := f"shard({step}, {start})")
        order = Slice(self._definition.order, start, step=step)
        return _then(replace(self._definition, order=order, shards=(*self._definition.shards, start)), stage)

    def repeat_each(self, count: int, *, same_length: bool = False) -> "Pipeline":
        """Each element `count` times in a row, augmented anew each time. `same_length` cuts it to the old length."""
        count = checks.integer("repeat_each's count", count, 0, MAX_LENGTH)
        self._require_unbatched(f"repeat_each({count})")
        order = RepeatEach(self._definition.order, count, checks.flag("repeat_each's same_length", same_length))
        return _then(replace(self._definition, order=order), f"repeat_each({count}, same_length={same_length})")

    def filter(self, fn: Callable[..., Any]) -> "Pipeline":
        """Keep the elements for which `fn` is true. It runs on all of them now, so that lengths stay exact."""
        checks.function("filter's fn", fn)
        self._require_finite("filter(fn)", "; to drop a short batch, write .batch(size, drop_remainder=True)")
        return _then(prescans.with_filter(self._definition, fn), f"filter({function_name(fn)})")

    def flat_map(self, fn: Callable[..., "Pipeline"]) -> "Pipeline":
        """Put in each element's place the finite pipeline that `fn` makes of it. It runs on all of them now."""
        checks.function("flat_map's fn", fn)
        self._require_finite("flat_map(fn)")
        return _then(prescans.with_flat_map(self._definition, fn), f"flat_map({function_name(fn)})")

    def sample(self, weights: Sequence[float] | Callable[..., float], count: int | None = None) -> "Pipeline":
        """Draw `count` elements with replacement, by default as many as there are.

        `weights` has a number for each element, or is a function that gives an element's.
        """
        count = None if count is None else checks.integer("sample's count", count, 0, MAX_LENGTH)
        self._require_finite("sample(weights)", random_access=True)
        return _then(prescans.with_sample(self._definition, weights, count), f"sample(weights, count={count})")

    def map(self, *ops_or_functions: Mapped, num_parallel_calls: int | None = None) -> "Pipeline":
        """Apply ops and Python functions, in the order given. Results keep their order.

        A function sees an element; after an op on pixels, the image; and after `batch`, the batch on the device.
        """
        if not ops_or_functions:
            raise ValueError("map() has no ops; pass some, as in .map(gl.decode(), gl.center_crop(224))")
        parallel = 1 if num_parallel_calls is None else checks.parallelism("num_parallel_calls", num_parallel_calls)
        definition, names = self._definition, []
        for each in ops_or_functions:
            if isinstance(each, Op | OneHot):
                definition = maps.with_op(definition, each)
            elif callable(each) and not str(getattr(each, "__module__", "")).startswith("gpuloader.ops."):
                definition = maps.with_function(definition, each, parallel)
            else:
                raise TypeError(
                    f"map() got {getattr(each, '__name__', repr(each))}, which is no op; pass functions, or calls "
                    "such as gl.decode(), one by one"
                )
            names.append(function_name(each) if callable(each) else repr(each))
        return _then(definition, f"map({', '.join(names)})")

    def batch(self, size: int, drop_remainder: bool = False, pad: bool = False, layout: str = "NHWC") -> "Pipeline":
        """Stack `size` samples for each rank. `layout` is "NHWC", "NCHW" or "HWCN", always contiguous.

        `pad` fills the last batch with real samples, and adds the field "valid" to every batch.
        """
        batching = Batching(
            checks.integer("batch's size", size, 1, MAX_BATCH),
            checks.flag("batch's drop_remainder", drop_remainder),
            checks.flag("batch's pad", pad),
            checks.choice("batch's layout", layout, LAYOUTS),
        )
        if before := self._definition.batching:
            raise ValueError(f"the pipeline is already batched; keep one batch(), such as .batch({before.size * size})")
        if drop_remainder and pad:
            raise ValueError("batch() got both drop_remainder and pad; keep the first to train, the second to evaluate")
        stage = f"batch({size}, drop_remainder={drop_remainder}, pad={pad}, layout={batching.layout!r})"
        return _then(with_batching(self._definition, batching), stage)

    def map_and_batch(
        self,
        fn: Mapped | Sequence[Mapped],
        batch_size: int,
        num_parallel_batches: int | None = None,
        num_parallel_calls: int | None = None,
        drop_remainder: bool = False,
    ) -> "Pipeline":
        """`map` and then `batch`. By default the calls for one batch may run at once."""
        size = checks.integer("batch_size", batch_size, 1, MAX_BATCH)
        if num_parallel_calls is None:
            given = 1 if num_parallel_batches is None else num_parallel_batches
            batches = checks.parallelism("num_parallel_batches", given)
            num_parallel_calls = batches if batches == checks.AUTOTUNE else batches * size
        elif num_parallel_batches is not None:
            raise ValueError("map_and_batch got both num_parallel_batches and num_parallel_calls; keep one")
        mapped = self.map(*(fn if isinstance(fn, Sequence) else [fn]), num_parallel_calls=num_parallel_calls)
        return mapped.batch(size, drop_remainder)

    def prefetch(self, depth: int) -> "Pipeline":
        """Keep `depth` elements under way; after `batch`, these are batches."""
        if checks.is_autotune(depth):
            return _then(replace(self._definition, depth=checks.AUTOTUNE), "prefetch(AUTOTUNE)")
        depth = checks.integer("prefetch's depth", depth, 0)
        return _then(replace(self._definition, depth=max(depth, 1)), f"prefetch({depth})")

    @property
    def classes(self) -> tuple[str, ...] | None:
        """The class name of each label, if the source has them."""
        return self._definition.source.classes

    @property
    def cardinality(self) -> int | float | None:
        """The number of elements (batches, after `batch`): `math.inf` if endless, None if it varies with the epoch."""
        return Schedule(self._definition).batches.length

    @property
    def element_spec(self) -> Tree:
        """The shape and type of each field. The batch dimension is static if no batch can be short."""
        return element_spec(self._definition, Schedule(self._definition).batch_sizes)

    def explain(self) -> str:
        """The stages, the kernels that they compile to, and the result."""
        return explain(self._definition, {} if self.cardinality == 0 else self.element_spec, self.cardinality)

    def __repr__(self) -> str:
        return ".".join(self._definition.stages)

    def _counting(self, stage: Callable[[Order], Order], name: str) -> "Pipeline":
        definition = self._definition
        if not (batching := definition.batching):
            return _then(replace(definition, order=stage(definition.order)), name)
        definition = replace(definition, batching=replace(batching, stages=(*batching.stages, stage)))
        Schedule(definition)  # refuses a stream that is too long
        return _then(definition, name)

    def _require_unbatched(self, stage: str, advice: str = "") -> None:
        if batching := self._definition.batching:
            raise ValueError(f"{stage} cannot follow batch(); write .{stage}.batch({batching.size}){advice}")

    def _require_finite(self, stage: str, advice: str = "", random_access: bool = False) -> None:
        self._require_unbatched(stage, advice)
        order = self._definition.order
        if random_access and order.forward_only:
            raise ValueError(f"{stage} cannot reach back into a generator; write .shuffle(1000), or use from_sequence")
        if order.length == math.inf:
            raise ValueError(
                f"{stage} needs all of its input, but the stream is endless; write .{stage}.repeat(), "
                f"or .take(1000).{stage}"
            )


def _then(definition: Definition, stage: str) -> Pipeline:
    return Pipeline(replace(definition, stages=(*definition.stages, stage)))
