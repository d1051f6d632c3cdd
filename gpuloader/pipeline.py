"""The immutable definition of what to load. Every method checks its stage and returns a new pipeline."""

import math
from dataclasses import dataclass, replace

import numpy as np

from gpuloader import checks
from gpuloader.codecs.host import stored_size
from gpuloader.ops.base import Op
from gpuloader.order.base import Order
from gpuloader.order.repeat import Repeat, repeated_length
from gpuloader.order.shuffle import Shuffle
from gpuloader.outline import LAYOUTS, Outline, Spec, image_shape
from gpuloader.sources.table import FileTable

MAX_BATCH = 65_535  # the limit of a CUDA grid's second dimension


@dataclass(frozen=True)
class Batching:
    size: int
    drop_remainder: bool
    layout: str
    repeats: int | None = 1  # of the batches

    def count(self, samples: int | None) -> int | None:
        """Batches before any repeat; None if endless."""
        if samples is None:
            return None
        return samples // self.size if self.drop_remainder else -(-samples // self.size)


@dataclass(frozen=True, repr=False, eq=False)
class Pipeline:
    """Start one with a source such as `image_folder`, and run it with `Loader`."""

    _source: FileTable
    _order: Order
    _stages: tuple[str, ...]  # as written, for people
    _ops: tuple[Op, ...] = ()
    _outline: Outline = Outline()  # noqa: RUF009 (it is frozen)
    _batching: Batching | None = None
    _depth: int = checks.AUTOTUNE
    _shuffles: int = 0

    def shuffle(self, *, seed: int | None = None, reshuffle_each_iteration: bool = True) -> "Pipeline":
        """Shuffle the whole data set, anew each epoch. Without `seed`, the loader's seed decides."""
        self._require_unbatched("shuffle()")
        if self._order.length is None:
            raise ValueError("shuffle() cannot permute an endless stream; write .shuffle().repeat()")
        seed = None if seed is None else checks.seed("shuffle's seed", seed)
        reshuffle = checks.flag("shuffle's reshuffle_each_iteration", reshuffle_each_iteration)
        order = Shuffle(self._order, self._order.length, seed, reshuffle, self._shuffles)
        stage = f"shuffle(seed={seed}, reshuffle_each_iteration={reshuffle})"
        return replace(self._then(stage), _order=order, _shuffles=self._shuffles + 1)

    def repeat(self, count: int | None = None) -> "Pipeline":
        """Go through the data `count` times; None or -1 repeats without end."""
        count = None if count is None or count == -1 else checks.integer("repeat's count", count, 0, 2**31)
        repeated = self._then(f"repeat({count})")
        if self._batching:
            repeats = repeated_length(self._batching.repeats, count)
            return replace(repeated, _batching=replace(self._batching, repeats=repeats))
        if self._order.length is None and count != 0:
            return repeated
        return replace(repeated, _order=Repeat(self._order, self._order.length or 0, count))

    def map(self, *ops: Op) -> "Pipeline":
        """Apply ops to each image, in the order given."""
        if not ops:
            raise ValueError("map() has no ops; pass some, as in .map(gl.decode(), gl.center_crop(224))")
        outline = self._outline
        for op in ops:
            if not isinstance(op, Op):
                name = getattr(op, "__name__", repr(op))
                raise TypeError(f"map() got {name}, which is no op; pass calls such as gl.decode(), one by one")
            self._require_unbatched(f"map({op.name}())")
            outline = op.outline(outline)
        stage = f"map({', '.join(map(repr, ops))})"
        return replace(self._then(stage), _ops=self._ops + ops, _outline=outline)

    def batch(self, size: int, drop_remainder: bool = False, *, layout: str = "NHWC") -> "Pipeline":
        """Stack `size` samples. `layout` is "NHWC", "NCHW" or "HWCN", always contiguous."""
        if self._batching:
            raise ValueError("the pipeline is already batched; keep one batch()")
        batching = Batching(
            checks.integer("batch's size", size, 1, MAX_BATCH),
            checks.flag("batch's drop_remainder", drop_remainder),
            checks.choice("batch's layout", layout, LAYOUTS),
        )
        if not self._outline.decoded:
            raise ValueError("batch() needs pixels of one size; add .map(gl.decode(), gl.resize((224, 224)))")
        if self._outline.size is None and batching.size > 1:
            raise ValueError(
                f"batch({size}) needs images of one size, but they leave {self._ops[-1]} with sizes of their "
                f"own{self._example_sizes()}; add gl.center_crop(224), gl.random_resized_crop(224) or "
                "gl.resize((224, 224))"
            )
        stage = f"batch({batching.size}, drop_remainder={batching.drop_remainder}, layout={batching.layout!r})"
        return replace(self._then(stage), _batching=batching)

    def prefetch(self, depth: int) -> "Pipeline":
        """Keep `depth` batches under way."""
        depth = checks.count_or_autotune("prefetch's depth", depth)
        stage = f"prefetch({'AUTOTUNE' if depth == checks.AUTOTUNE else depth})"
        return replace(self._then(stage), _depth=depth)

    @property
    def classes(self) -> tuple[str, ...] | None:
        """The class name of each label, if the source has them."""
        return self._source.classes

    @property
    def cardinality(self) -> int | float:
        """The number of elements (batches, after `batch`); `math.inf` if endless."""
        count = self._order.length
        if self._batching:
            count = repeated_length(self._batching.count(count), self._batching.repeats)
        return math.inf if count is None else count

    @property
    def element_spec(self) -> dict[str, Spec]:
        """The shape and type of each field. The batch dimension is static if no batch can be short."""
        height, width = self._outline.size or (None, None)
        leading: tuple[int | None, ...] = ()
        shape = (height, width, 3) if self._outline.decoded else (None,)
        if batching := self._batching:
            always_full = batching.drop_remainder or (self._order.length or 0) % batching.size == 0
            leading = (batching.size if always_full else None,)
            shape = image_shape(batching.layout, leading[0], height, width)
        spec = {"image": Spec(shape, self._outline.dtype)}
        if self._source.labels is not None:
            spec["label"] = Spec(leading, np.dtype(np.int64))
        return spec

    def explain(self) -> str:
        """The stages, the kernels that they compile to, and the result."""
        layout = self._batching.layout if self._batching else "NHWC"
        kernels = [f"{name:<15} {work}" for name, work in self._outline.kernels(layout)]
        fields = [f"{name:<15} {spec.dtype} {spec.shape}" for name, spec in self.element_spec.items()]
        sections = {
            "Stages": self._stages,
            "CUDA kernels, each launched once a batch": kernels or ["none: nothing is decoded"],
            f"Output, {self.cardinality} {'batches' if self._batching else 'samples'}": fields,
        }
        return "\n".join("\n  ".join([title, *lines]) for title, lines in sections.items())

    def __repr__(self) -> str:
        return ".".join(self._stages)

    def _then(self, stage: str) -> "Pipeline":
        return replace(self, _stages=(*self._stages, stage))

    def _require_unbatched(self, stage: str) -> None:
        if self._batching:
            raise ValueError(f"{stage} cannot follow batch(); write .{stage}.batch({self._batching.size})")

    def _example_sizes(self) -> str:
        sizes = (stored_size(self._source.path(row)) for row in range(min(len(self._source), 8)))
        distinct = dict.fromkeys(f"{size[0]}x{size[1]}" for size in sizes if size)
        return f" (the first files are {', '.join(distinct)}, height x width)" if distinct else ""
