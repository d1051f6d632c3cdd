"""The immutable definition of what to load. Every method checks its stage and returns a new pipeline."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import ArrayLike, NDArray

from gpuloader.batch.definition import Batching, Definition
from gpuloader.batch.schedule import Schedule
from gpuloader.core import checks
from gpuloader.core.elements import function_name
from gpuloader.core.layouts import LAYOUTS
from gpuloader.core.once import Once
from gpuloader.core.tree import Tree
from gpuloader.order.base import MAX_LENGTH
from gpuloader.order.repeat import Repeat
from gpuloader.order.repeat_each import RepeatEach
from gpuloader.order.shuffles import Shuffling
from gpuloader.pipeline import maps, prescans, subsets
from gpuloader.pipeline.aspect import with_buckets
from gpuloader.pipeline.batching import with_batching, with_counting
from gpuloader.pipeline.caching import require_cache_in_use, with_cache
from gpuloader.pipeline.explain import explain
from gpuloader.pipeline.labels import listed_labels, listed_paths
from gpuloader.pipeline.maps import Mapped
from gpuloader.pipeline.requirements import require_finite, require_unbatched
from gpuloader.pipeline.slices import share, with_slice
from gpuloader.pipeline.spec import element_spec
from gpuloader.pipeline.splits import warn_of_leak
from gpuloader.pipeline.targets import with_targets

MAX_BATCH = 65_535  # the limit of a CUDA grid's second dimension
MAX_OBJECTS = 1 << 20


class _Default(str):
    """Equals the text, but can be told from the same text given by a caller."""


_UNSAID = _Default("NHWC")


@dataclass(frozen=True, repr=False, eq=False)
class Pipeline:
    """An immutable description of what to load. Start one with a source such as `image_folder`; run it with `Loader`.

    Each stage returns a new pipeline. Only `map`, `repeat`, `take`, `skip`, `cache` and `prefetch` may follow `batch`.

    Example:
        >>> [batch.tolist() for batch in gl.Loader(gl.range(6).skip(1).batch(2))]
        [[1, 2], [3, 4], [5]]
    """

    _definition: Definition

    def shuffle(
        self, buffer_size: int | None = None, seed: int | None = None, reshuffle_each_iteration: bool = True
    ) -> "Pipeline":
        """Shuffle the whole data set, or within a sliding buffer as tf.data does.

        Args:
            buffer_size: The elements in the buffer; gzip shards and Parquet row groups then change places first. None
                shuffles everything without a buffer, which an endless pipeline or a generator does not allow. A
                stream always shuffles its shards, and then mixes several whole ones, which hold at least this many.
            seed: The seed of this shuffle. None uses the loader's.
            reshuffle_each_iteration: Whether each epoch, and each repetition of a later `repeat`, has its own order.

        Example:
            >>> [int(x) for x in gl.Loader(gl.range(5).shuffle(seed=1))]
            [1, 3, 4, 2, 0]
        """
        seed = None if seed is None else checks.seed("shuffle's seed", seed)
        reshuffle = checks.flag("shuffle's reshuffle_each_iteration", reshuffle_each_iteration)
        definition, salt = self._definition.salted("shuffle")
        if buffer_size is None and definition.order.shard_size:
            require_unbatched(definition, "shuffle()")
        elif buffer_size is None:
            require_finite(definition, "shuffle()", random_access=True)
        else:
            buffer_size = checks.integer("shuffle's buffer_size", buffer_size, 1, MAX_LENGTH)
            require_unbatched(definition, f"shuffle({buffer_size})")
        shuffling = Shuffling(buffer_size, seed, reshuffle, salt)
        shuffling.warn_if_poor(definition.order, definition.source)
        stage = f"shuffle(buffer_size={buffer_size}, seed={seed}, reshuffle_each_iteration={reshuffle})"
        return _then(replace(definition, order=shuffling.on(definition.order, definition.source)), stage)

    def repeat(self, count: int | None = None) -> "Pipeline":
        """Go through the elements several times within one epoch.

        Args:
            count: How many times, from 0 up. None or -1 repeats without end.

        Example:
            >>> [int(x) for x in gl.Loader(gl.range(3).repeat(2))]
            [0, 1, 2, 0, 1, 2]
        """
        turns = math.inf if count is None else checks.count_or_all("repeat's count", count)
        definition = with_counting(self._definition, functools.partial(Repeat, count=turns))
        return _then(definition, f"repeat({'' if turns == math.inf else count})")

    def take(self, n: int) -> "Pipeline":
        """Keep only the first elements.

        Args:
            n: How many to keep, at most: samples, or after `batch`, batches. -1 keeps all.

        Example:
            >>> [int(x) for x in gl.Loader(gl.range(5).take(2))]
            [0, 1]
        """
        warn_of_leak(self._definition, "take", count := checks.count_or_all("take's n", n))
        return _then(with_slice(self._definition, stop=count), f"take({n})")

    def skip(self, n: int) -> "Pipeline":
        """Drop the first elements. Their files are not read.

        Args:
            n: How many to drop: samples, or after `batch`, batches. -1 drops all.

        Example:
            >>> [int(x) for x in gl.Loader(gl.range(5).skip(2))]
            [2, 3, 4]
        """
        warn_of_leak(self._definition, "skip", count := checks.count_or_all("skip's n", n))
        return _then(with_slice(self._definition, start=count), f"skip({n})")

    def shard(self, num_shards: int, index: int) -> "Pipeline":
        """Keep every `num_shards`-th element. The loader does not split such a pipeline again among ranks.

        Of a stream, it keeps a run of as many neighbouring samples, so that the parts fetch different shards.

        Args:
            num_shards: The number of parts, from 1 up.
            index: The part to keep, which is also the position of its first element; from 0 to `num_shards - 1`.

        Example:
            >>> [int(x) for x in gl.Loader(gl.range(8).shard(3, 1))]
            [1, 4, 7]
        """
        step = checks.integer("shard's num_shards", num_shards, 1, MAX_LENGTH)
        start = checks.integer("shard's index", index, 0, step - 1)
        require_unbatched(self._definition, stage := f"shard({step}, {start})")
        order = share(self._definition.order, step, start)
        return _then(replace(self._definition, order=order, shards=(*self._definition.shards, start)), stage)

    def repeat_each(self, count: int, *, same_length: bool = False) -> "Pipeline":
        """Yield each element several times in a row, each time with its own augmentation.

        Args:
            count: How many times, from 0 up.
            same_length: Whether to cut the epoch to its original length.

        Example:
            >>> [int(x) for x in gl.Loader(gl.range(4).repeat_each(2, same_length=True))]
            [0, 0, 1, 1]
        """
        count = checks.integer("repeat_each's count", count, 0, MAX_LENGTH)
        require_unbatched(self._definition, f"repeat_each({count})")
        order = RepeatEach(self._definition.order, count, checks.flag("repeat_each's same_length", same_length))
        return _then(replace(self._definition, order=order), f"repeat_each({count}, same_length={same_length})")

    def filter(self, fn: Callable[..., Any]) -> "Pipeline":
        """Keep the elements of a finite pipeline for which a function is true.

        Args:
            fn: Takes an element, with a tuple unpacked into arguments. It is called on all elements in advance, so
                that lengths stay exact. Unless a `map` function comes first, a dict's "image" is read only on access.

        Example:
            >>> gl.image_folder("gpuloader-demo/images").filter(lambda sample: sample["label"] == 0).cardinality
            32
        """
        checks.function("filter's fn", fn)
        advice = "; to drop a short batch, write .batch(size, drop_remainder=True)"
        require_finite(self._definition, "filter(fn)", advice)
        definition = require_cache_in_use(prescans.with_filter(self._definition, fn), "filter")
        return _then(definition, f"filter({function_name(fn)})")

    def flat_map(self, fn: Callable[..., "Pipeline"]) -> "Pipeline":
        """Replace each element of a finite pipeline with the elements of a pipeline that is made from it.

        Args:
            fn: Takes an element, with a tuple unpacked into arguments, and returns a finite pipeline, whose ops and
                `batch` run on the host. It is called on all elements in advance, and the results are kept in memory.

        Example:
            >>> [int(x) for x in gl.Loader(gl.range(1, 4).flat_map(gl.range))]
            [0, 0, 1, 0, 1, 2]
        """
        checks.function("flat_map's fn", fn)
        require_finite(self._definition, "flat_map(fn)")
        definition = require_cache_in_use(prescans.with_flat_map(self._definition, fn), "flat_map")
        return _then(definition, f"flat_map({function_name(fn)})")

    def sample(self, weights: ArrayLike | Callable[..., float], count: int | None = None) -> "Pipeline":
        """Draw elements by weight and with replacement, anew in each epoch. It refuses a generator or an endless input.

        Args:
            weights: A number from 0 up for each element, in the order before any shuffle, or a function that gives an
                element's, and is called on all in advance. They need not sum to 1. "balanced" draws every class
                equally often.
            count: How many to draw. None draws as many as there are.

        Example:
            >>> [int(x) for x in gl.Loader(gl.range(3).sample([0, 0, 1], count=4))]
            [2, 2, 2, 2]
        """
        count = None if count is None else checks.integer("sample's count", count, 0, MAX_LENGTH)
        require_finite(self._definition, "sample(weights)", random_access=True)
        stage = f"sample({repr(weights) if isinstance(weights, str) else 'weights'}, count={count})"
        return _then(require_cache_in_use(prescans.with_sample(self._definition, weights, count), "sample"), stage)

    def split(self, fractions: Sequence[float], seed: int = 0, stratify: bool = False) -> tuple["Pipeline", ...]:
        """Deal the samples out at random to pipelines that share none, and that never change with the epoch or rank.

        Args:
            fractions: Each part's share, which sum to 1, or each part's count, which sum to the number of samples.
            seed: It alone decides the split, in every release. The loader's seed and earlier shuffles do not.
            stratify: Whether each part gets its share of each class, to within one sample.

        Example:
            >>> train, validation = gl.image_folder("gpuloader-demo/images").split([0.75, 0.25], stratify=True)
            >>> train.cardinality, np.bincount(validation.labels).tolist()
            (96, [8, 8, 8, 8])
        """
        seed, stratify = checks.seed("split's seed", seed), checks.flag("split's stratify", stratify)
        parts = subsets.split(self._definition, fractions, seed, stratify)
        stage = f"split([{', '.join(map(str, checks.items(fractions)))}], seed={seed}, stratify={stratify})"
        return tuple(_then(part, f"{stage}[{number}]") for number, part in enumerate(parts))

    def subset(self, rows: ArrayLike) -> "Pipeline":
        """Keep the given samples, in the given order. An earlier `shuffle` goes on to shuffle them.

        Args:
            rows: Places in this pipeline's `labels` and `paths`, which may repeat or be negative; or a boolean mask.

        Example:
            >>> [int(x) for x in gl.Loader(gl.range(10, 15).subset([3, 0, -1]))]
            [13, 10, 14]
        """
        definition = subsets.with_subset(self._definition, rows)
        return _then(definition, f"subset({definition.order.length} rows)")

    def targets(
        self,
        *,
        mask_fill: float | Mapping[str, float] | None = None,
        flip_pairs: Sequence[Sequence[int]] | None = None,
        upright: bool | None = None,
        **kinds: str | None,
    ) -> "Pipeline":
        """Say which fields of the dict elements follow the image through the ops. It comes before them.

        `coco`, `voc`, `yolo` and `image_pairs` declare their own. Beside boxes, keypoints or masks, a field named
        "labels" is taken as "per_object".

        Args:
            mask_fill: The value of area that a mask gains, as from padding or a rotation; or a dict with a value for
                each mask. None keeps what was said before, or else 255.
            flip_pairs: The numbers of the keypoints that change places in a mirror, such as [(1, 2), (3, 4)].
            upright: Whether the targets were drawn on the picture as its EXIF orientation shows it, and not as it is
                stored. It counts where their size does not tell. None takes them as stored, and then warns.
            **kinds: Each field's kind. "image" is a second picture of the same size. "mask" is (height, width) numbers,
                an encoded file or its path. "boxes" is (n, 4) pixels: left, top, right and bottom. "keypoints" is
                (n, k, 3): x, y and visibility. "masks" is (n, height, width). "per_object" is any other value with a
                row for each object. None makes a field an ordinary one.

        Example:
            >>> sample = gl.from_tensors({"image": np.zeros((1, 3, 3), np.uint8), "classes": np.uint8([[1, 2, 3]])})
            >>> moved = sample.targets(classes="mask").map(gl.random_flip(p=1), gl.pad((1, 0)))
            >>> next(iter(gl.Loader(moved)))["classes"].tolist()
            [[255, 3, 2, 1, 255]]
        """
        options = {"mask_fill": mask_fill, "flip_pairs": flip_pairs, "upright": upright}
        given = kinds | {name: value for name, value in options.items() if value is not None}
        stage = f"targets({', '.join(f'{name}={value!r}' for name, value in given.items())})"
        return _then(with_targets(self._definition, kinds, mask_fill, flip_pairs, upright), stage)

    def map(self, *ops_or_functions: Mapped, num_parallel_calls: int | None = None) -> "Pipeline":
        """Apply ops and Python functions, in the order given.

        A function receives an element, with a tuple unpacked into arguments; after an op on the image, only the image.
        In both cases it runs on the host, as do the ops before it. After `batch`, it receives the whole batch on the
        device. If it has a parameter named `rng`, that is passed a seeded NumPy `Generator`: use it for all randomness.
        Before `batch`, a transform of torchvision, timm or albumentations is given the image in the form that it takes.

        Args:
            *ops_or_functions: Ops, such as `gl.decode()`, and functions that return what replaces their input.
            num_parallel_calls: How many calls of a function may run at once, or `AUTOTUNE`. None is one at a time.
                The results keep their order either way. It has no effect on ops.

        Example:
            >>> [int(x) for x in gl.Loader(gl.range(3).map(lambda x: 10 * x))]
            [0, 10, 20]
        """
        if not ops_or_functions:
            raise ValueError("map() has no ops; pass some, as in .map(gl.decode(), gl.center_crop(224))")
        parallel = 1 if num_parallel_calls is None else checks.parallelism("num_parallel_calls", num_parallel_calls)
        definition = maps.with_all(self._definition, ops_or_functions, parallel)
        names = (function_name(each) if callable(each) else repr(each) for each in ops_or_functions)
        return _then(definition, f"map({', '.join(names)})")

    def cache(self, max_bytes: int | None = None) -> "Pipeline":
        """Keep in memory what the stages before it make of each sample: files, decoded images or a function's results.

        The batches, traces and saved states are those of the pipeline without it. So a `shuffle` before it still gives
        each epoch its own order, and a random op or function before it is refused. It fills as samples are first
        needed, and all loaders of the pipeline share it. On a GPU, decoded images also stay there while they fit.

        Args:
            max_bytes: The most host memory that it takes; samples that find no room are made anew each time. With
                None, a process's caches share a quarter of the machine's or container's memory, divided by its ranks.

        Example:
            >>> resized = gl.image_folder("gpuloader-demo/images").map(gl.decode(), gl.resize(72)).cache()
            >>> loader = gl.Loader(resized.shuffle().map(gl.random_crop(64)).batch(128))
            >>> [batch["image"].shape for epoch in range(2) for batch in loader]  # each file is decoded once
            [(128, 64, 64, 3), (128, 64, 64, 3)]
        """
        definition = with_cache(self._definition, max_bytes)
        return _then(definition, "cache()" if max_bytes is None else f"cache(max_bytes={int(max_bytes)})")

    def batch(
        self,
        size: int,
        drop_remainder: bool = False,
        pad: bool = False,
        layout: str = _UNSAID,
        *,
        max_objects: int | None = None,
        pad_to: int | None = None,
        to_original: bool = False,
    ) -> "Pipeline":
        """Stack samples into batches. The images of a batch must have one size, so crop, resize or pad them.

        Fields with a row for each object are padded to the most objects in the batch, "labels" with -1 and the rest
        with 0. The new field "count" says how many of each sample's are real.

        Args:
            size: The samples in a batch on each rank, from 1 to 65,535.
            drop_remainder: Whether to drop a short last batch, as for training.
            pad: Whether to fill it up instead with samples from the start of the epoch, as for evaluation. Every batch
                then has the boolean field "valid", which is false for those samples.
            layout: The order of the images' axes: "NHWC", "NCHW" or "HWCN". They are contiguous in each. Unless you
                pass one, channels-first images that no op follows stay NCHW.
            max_objects: Pads to this many objects, so that the shapes are static. A sample that has more after the ops
                raises `SampleError`.
            pad_to: Takes images of several sizes, and pads them right and below to the largest, rounded up to a
                multiple of this. The padding is 0, also after `normalize`, and `mask_fill` in a mask. The new field
                "size" has each image's own height and width.
            to_original: Whether to add the fields "to_original" and "original_size", for `original_boxes`.

        Example:
            >>> [(values.tolist(), valid.tolist()) for values, valid in gl.Loader(gl.range(3).batch(2, pad=True))]
            [([0, 1], [True, True]), ([2, 0], [True, False])]
        """
        batching = _batching("batch", size, drop_remainder, pad, layout, max_objects, pad_to, to_original)
        options = {"max_objects": max_objects, "pad_to": pad_to, "to_original": to_original}
        further = "".join(f", {name}={value}" for name, value in options.items() if value)
        stage = f"batch({size}, drop_remainder={drop_remainder}, pad={pad}, layout={batching.layout!r}{further})"
        return _then(with_batching(self._definition, batching), stage)

    def batch_by_aspect(
        self,
        size: int,
        shapes: Sequence[Sequence[int]],
        drop_remainder: bool = False,
        pad: bool = False,
        layout: str = _UNSAID,
        *,
        crop: str = "center",
        interpolation: str = "bilinear",
        sizes: Sequence[str] | None = None,
        shares: Sequence[float] | None = None,
        window: int | None = None,
        max_objects: int | None = None,
        to_original: bool = False,
    ) -> "Pipeline":
        """Batch images of similar aspect together, each resized to cover its batch's shape and then cropped to it.

        It takes the place of a crop and `batch`, and gives as many steps. All ranks take the same shape in a step.
        Most samples get the shape that crops the least of them, and the others a neighbouring one.

        Args:
            size: The samples in a batch on each rank, from 1 to 65,535.
            shapes: The (height, width) that batches may have, each with another aspect.
            drop_remainder: As in `batch`. Only the epoch's last batch can be short, however many shapes there are.
            pad: As in `batch`.
            layout: As in `batch`.
            crop: Which part of the resized image to keep: "center" or "random".
            interpolation: As in `resize`.
            sizes: The two fields that hold each image's height and width, such as ("json.height", "json.width"). None
                reads the files' headers, before any function or op.
            shares: For a stream, each shape's share of the steps; they need not sum to 1. None counts them among the
                stream's first samples, which every rank then fetches.
            window: The steps among which samples change places. A longer one crops less, and needs more sizes before
                its first batch. None is up to 2,048 steps, or in a stream about a shard for each of its lanes.
            max_objects: As in `batch`.
            to_original: Whether to add the fields "to_original" and "original_size", which tell each image's crop.

        Example:
            >>> images = [np.zeros((height, 60, 3), np.uint8) for height in (90, 40, 100, 30)]
            >>> batches = gl.from_sequence(images).batch_by_aspect(2, [(48, 32), (32, 48)])
            >>> [batch.shape for batch in gl.Loader(batches)]
            [(2, 48, 32, 3), (2, 32, 48, 3)]
        """
        batching = _batching("batch_by_aspect", size, drop_remainder, pad, layout, max_objects, None, to_original)
        definition = with_buckets(self._definition, batching, shapes, crop, interpolation, sizes, shares, window)
        options = {"drop_remainder": drop_remainder, "pad": pad, "layout": batching.layout, "crop": crop}
        options |= {"interpolation": interpolation, "sizes": sizes, "shares": shares, "window": window}
        options |= {"max_objects": max_objects, "to_original": to_original or None}
        given = "".join(f", {name}={value!r}" for name, value in options.items() if value is not None)
        return _then(definition, f"batch_by_aspect({size}, {checks.items(shapes)}{given})")

    def map_and_batch(
        self,
        fn: Mapped | Sequence[Mapped],
        batch_size: int,
        num_parallel_batches: int | None = None,
        num_parallel_calls: int | None = None,
        drop_remainder: bool = False,
    ) -> "Pipeline":
        """Apply `map` and then `batch`, as tf.data's stage of this name does.

        Args:
            fn: An op or a function, or a list of them.
            batch_size: The samples in a batch on each rank, from 1 to 65,535.
            num_parallel_batches: For how many batches the calls may run at once, or `AUTOTUNE`. None is one batch.
            num_parallel_calls: The same limit, counted in calls. Leave at least one of the two as None.
            drop_remainder: Whether to drop a short last batch.

        Example:
            >>> [batch.tolist() for batch in gl.Loader(gl.range(3).map_and_batch(lambda x: 10 * x, 2))]
            [[0, 10], [20]]
        """
        size = checks.integer("batch_size", batch_size, 1, MAX_BATCH)
        parallel = maps.parallel_calls(size, num_parallel_batches, num_parallel_calls)
        mapped = self.map(*(fn if isinstance(fn, Sequence) else [fn]), num_parallel_calls=parallel)
        return mapped.batch(size, drop_remainder)

    def prefetch(self, depth: int) -> "Pipeline":
        """Set how much the loader prepares ahead. Without this stage, it tunes the prefetch depth itself.

        Args:
            depth: The batches in flight, or before `batch`, the samples; or `AUTOTUNE`. The loader keeps to between 1
                and 64 batches, and lowers the depth if GPU memory runs out.

        Example:
            >>> gl.Loader(gl.range(100).batch(10).prefetch(4)).stats()["prefetch"]
            4
        """
        if checks.is_autotune(depth):
            return _then(replace(self._definition, depth=checks.AUTOTUNE), "prefetch(AUTOTUNE)")
        depth = checks.integer("prefetch's depth", depth, 0)
        return _then(replace(self._definition, depth=max(depth, 1)), f"prefetch({depth})")

    @property
    def classes(self) -> tuple[str, ...] | None:
        """The class names, indexed by label, or None if the source has none."""
        return self._definition.source.classes

    @property
    def labels(self) -> NDArray[Any] | None:
        """A new array of the source's label for each sample, or None if it has none. No image is read.

        Stages that choose samples, such as `split`, count. `shuffle`, `repeat`, `sample`, `map` and `batch` do not.
        """
        return listed_labels(self._definition)

    @property
    def paths(self) -> NDArray[Any] | None:
        """A new array of each sample's path as a `str`, in the order of `labels`, or None if there are no files."""
        return listed_paths(self._definition)

    @property
    def cardinality(self) -> int | float | None:
        """The number of samples, or after `batch` of batches, as if one rank loaded all of them.

        It is `math.inf` if the pipeline is endless, and None if it varies with the epoch.
        """
        return Schedule(self._definition).batches.length

    @property
    def element_spec(self) -> Tree:
        """The `shape` and `dtype` of each field, in the structure of an element, as if one rank loaded everything.

        A dimension that can vary is None. Python functions are run on the first elements to find what they return.
        """
        return element_spec(self._definition, Schedule(self._definition).batch_sizes)

    def explain(self) -> str:
        """Return a text that lists the stages, the kernels that they compile to, the output and its memory.

        Example:
            >>> gl.range(8).batch(4).explain().splitlines()[:2]
            ['Stages', '  range(0, 8)']
        """
        return explain(self._definition, {} if self.cardinality == 0 else self.element_spec, self.cardinality)

    def __repr__(self) -> str:
        return ".".join(self._definition.stages)


def _batching(
    name: str, size: Any, drop_remainder: Any, pad: Any, layout: Any, max_objects: Any, pad_to: Any, to_original: Any
) -> Batching:
    return Batching(
        checks.integer(f"{name}'s size", size, 1, MAX_BATCH),
        checks.flag(f"{name}'s drop_remainder", drop_remainder),
        checks.flag(f"{name}'s pad", pad),
        checks.choice(f"{name}'s layout", "NHWC" if layout is _UNSAID else layout, LAYOUTS),
        lays_out=layout is not _UNSAID,
        max_objects=None if max_objects is None else checks.integer("max_objects", max_objects, 1, MAX_OBJECTS),
        pad_to=None if pad_to is None else checks.integer(f"{name}'s pad_to", pad_to, 1, checks.MAX_SIDE),
        to_original=checks.flag(f"{name}'s to_original", to_original),
    )


def _then(definition: Definition, stage: str) -> Pipeline:
    return Pipeline(replace(definition, stages=(*definition.stages, stage), once=Once()))
