"""The calls that start a pipeline."""

import builtins
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from gpuloader.batch.definition import Definition
from gpuloader.core import checks
from gpuloader.order.base import MAX_LENGTH, Order, SourceOrder
from gpuloader.order.replay import Replayed
from gpuloader.pipeline.pipeline import Pipeline
from gpuloader.sources.arrays import Arrays
from gpuloader.sources.base import Source
from gpuloader.sources.files import list_files
from gpuloader.sources.folder import list_folder
from gpuloader.sources.generator import Generated
from gpuloader.sources.integers import Integers
from gpuloader.sources.sequence import Indexed
from gpuloader.sources.synthetic import Synthetic


def image_folder(root: str | os.PathLike[str]) -> Pipeline:
    """Images in one subfolder for each class, as {"image", "label"}; without subfolders, {"image"}."""
    return start(list_folder(os.fsdecode(root)))


def image_files(paths: Iterable[str | os.PathLike[str]], labels: Iterable[int] | None = None) -> Pipeline:
    """The given files in the given order, as {"image", "label"}; without labels, {"image"}."""
    return start(list_files(paths, labels))


def range(*bounds: int) -> Pipeline:
    """The int64 values of Python's range(stop) or range(start, stop[, step])."""
    checked = [checks.integer("a bound of range", bound, 1 - MAX_LENGTH, MAX_LENGTH) for bound in bounds]
    if not 1 <= len(checked) <= 3 or checked[2:] == [0]:
        raise ValueError(f"range got {bounds}; pass stop, or start and stop, and then perhaps a step other than 0")
    return start(Integers(builtins.range(*checked)))


def from_tensors(x: Any) -> Pipeline:
    """One element: an array, or a tuple or dict of them."""
    return start(Arrays("from_tensors", x, sliced=False))


def from_tensor_slices(x: Any) -> Pipeline:
    """The rows of an array, or of a tuple or dict of arrays. The arrays are not copied, so leave them unchanged."""
    return start(Arrays("from_tensor_slices", x, sliced=True))


def from_sequence(obj: Any, *, num_parallel_calls: int | None = None) -> Pipeline:
    """The elements of anything with len() and indexing. Unless told otherwise, one thread at a time indexes it."""
    if not (hasattr(obj, "__len__") and hasattr(obj, "__getitem__")) or (isinstance(obj, Mapping) and 0 not in obj):
        raise TypeError(
            f"from_sequence got a {type(obj).__name__}; pass something with len() and indexing from 0, "
            "or use from_tensor_slices or from_generator"
        )
    parallel = 1 if num_parallel_calls is None else checks.parallelism("num_parallel_calls", num_parallel_calls)
    return start(Indexed(obj, parallel))


def from_generator(fn: Callable[[], Iterable[Any]], length: int | float) -> Pipeline:
    """The first `length` elements of `fn()`, which is called anew for each epoch. `length` may be `math.inf`."""
    if not callable(fn):
        raise TypeError(f"from_generator got {fn!r:.80}; pass the function that makes the generator, uncalled")
    length = length if length == math.inf else checks.integer("from_generator's length", length, 0, MAX_LENGTH)
    source = Generated(fn, length)
    return start(source, Replayed(source.items, length))


def synthetic(size: int | Sequence[int] = 224, num_classes: int = 1000) -> Pipeline:
    """Endless {"image", "label"}, with float32 images uniform in [-1, 1) that are made on the device."""
    classes = checks.integer("synthetic's num_classes", num_classes, 1, MAX_LENGTH)
    return start(Synthetic(checks.size("synthetic's size", size), classes))


def start(source: Source, order: Order | None = None) -> Pipeline:
    return Pipeline(Definition(source, order or SourceOrder(source.length), (source.description,)))
