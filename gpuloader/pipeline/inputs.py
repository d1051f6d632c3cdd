"""The calls that start a pipeline."""

import builtins
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import EllipsisType
from typing import Any

from gpuloader.core import checks
from gpuloader.order.base import MAX_LENGTH
from gpuloader.order.replay import Replayed
from gpuloader.pipeline import arguments
from gpuloader.pipeline.arguments import ClassNames, Names, start, start_files
from gpuloader.pipeline.pipeline import Pipeline
from gpuloader.sources.arrays import Arrays
from gpuloader.sources.extensions import EXTENSIONS
from gpuloader.sources.files import list_files
from gpuloader.sources.folders.source import list_folder
from gpuloader.sources.generator import Generated
from gpuloader.sources.integers import Integers
from gpuloader.sources.labels.classes import checked_classes
from gpuloader.sources.sequence import Indexed
from gpuloader.sources.synthetic import Synthetic
from gpuloader.sources.tables.build import Wanted


def image_folder(
    root: str | os.PathLike[str],
    label: Names | EllipsisType | None = ...,
    fields: Names = (),
    *,
    classes: ClassNames | None = None,
    multi_label: str | bool | None = None,
    extensions: Names = (),
) -> Pipeline:
    """Start a pipeline from a folder of images, with a subfolder for each class or with a metadata file.

    It yields {"image": encoded bytes for `decode()`, "label": the class's number}. Classes are numbered and files are
    ordered as in torchvision's `ImageFolder`. If no subfolder has images, it yields the folder's own, without "label".
    If a metadata.csv or metadata.jsonl in the root has labels, its rows are the samples.

    Args:
        root: The path or URL of the folder, of a zip or tar of it, or of a folder in one, such as "data.zip/train".
        label: None yields every image below `root`, without "label". "folder" takes the subfolders' names. Any other
            name, or a list of names, is of the metadata's columns. If not given, it is detected.
        fields: "path" for the image's path, and the names of the metadata's columns to yield.
        classes: The class names, in the order of their numbers. Any other name is an error.
        multi_label: What separates several class names in a cell of the metadata, as in `image_list`.
        extensions: Further endings of images' names, such as ".heic". "" takes every file.

    Example:
        >>> images = gl.image_folder("gpuloader-demo/images")
        >>> images.cardinality, images.classes
        (128, ('circle', 'square', 'star', 'triangle'))
    """
    endings = [extensions] if isinstance(extensions, str) else list(extensions)
    if not all(isinstance(ending, str) for ending in endings):
        raise TypeError(f"image_folder's extensions are {endings!r:.80}; pass endings such as '.heic'")
    wanted = Wanted(
        None,
        arguments.label("image_folder", label),
        arguments.fields("image_folder", fields, label),
        arguments.label_options("image_folder", classes, multi_label),
    )
    further = (ending and "." + ending.lower().lstrip("*.") for ending in endings)
    return start_files(list_folder(os.fsdecode(root), wanted, (*EXTENSIONS, *further)), classes)


def image_files(
    paths: Iterable[str | os.PathLike[str]], labels: Iterable[Any] | None = None, *, classes: ClassNames | None = None
) -> Pipeline:
    """Start a pipeline from the given files, in the given order.

    It yields {"image": encoded bytes for `decode()`, "label"}. A missing file raises `SampleError` only when it is
    read.

    Args:
        paths: The path or URL of each image; at least one.
        labels: For each path an integer, a class name, a float or a vector. None leaves "label" out.
        classes: The class names, in the order of their numbers. Any other name is an error.

    Example:
        >>> paths = ["gpuloader-demo/images/circle/00.jpg", "gpuloader-demo/images/star/00.jpg"]
        >>> [int(sample["label"]) for sample in gl.Loader(gl.image_files(paths, [0, 2]).map(gl.decode()))]
        [0, 2]
    """
    return start_files(list_files(paths, labels, checked_classes(classes)), classes)


def range(*bounds: int) -> Pipeline:
    """Start a pipeline of the integers in Python's `range`, as int64 scalars.

    Args:
        *bounds: `stop`, or `start, stop`, or `start, stop, step`. `stop` is not included, and `step` must not be 0.

    Example:
        >>> [int(x) for x in gl.Loader(gl.range(2, 10, 3))]
        [2, 5, 8]
    """
    checked = [checks.integer("a bound of range", bound, 1 - MAX_LENGTH, MAX_LENGTH) for bound in bounds]
    if not 1 <= len(checked) <= 3 or checked[2:] == [0]:
        raise ValueError(f"range got {bounds}; pass stop, or start and stop, and then perhaps a step other than 0")
    return start(Integers(builtins.range(*checked)))


def from_tensors(x: Any) -> Pipeline:
    """Start a pipeline that has a single element.

    Args:
        x: The element: an array, or a tuple or dict of arrays. A list counts as an array.

    Example:
        >>> [x.tolist() for x in gl.Loader(gl.from_tensors([1, 2, 3]))]
        [[1, 2, 3]]
    """
    return start(Arrays("from_tensors", x, sliced=False))


def from_tensor_slices(x: Any) -> Pipeline:
    """Start a pipeline from the rows of arrays in memory.

    The arrays are not copied, so do not change them afterwards. An array that fits in a quarter of the free GPU memory
    is uploaded once and kept there. Ops take uint8 images of shape (height, width, 3) without `decode()`.

    Args:
        x: An array, or a tuple or dict of arrays whose first axes are equally long. A list counts as an array.

    Example:
        >>> pipeline = gl.from_tensor_slices({"image": np.zeros((10, 32, 32, 3), np.uint8), "label": np.arange(10)})
        >>> pipeline.cardinality, pipeline.element_spec["image"].shape
        (10, (32, 32, 3))
    """
    return start(Arrays("from_tensor_slices", x, sliced=True))


def from_sequence(obj: Any, *, num_parallel_calls: int | None = None) -> Pipeline:
    """Start a pipeline that yields `obj[0]`, `obj[1]` and so on, each read when its batch is made.

    Args:
        obj: Anything with `len` and indexing from 0, such as a list or a PyTorch `Dataset`.
        num_parallel_calls: How many threads may index `obj` at once, or `AUTOTUNE`. None is one at a time.

    Example:
        >>> pairs = gl.from_sequence([(0.5, 1), (1.5, 0)]).batch(2)
        >>> [field.tolist() for field in next(iter(gl.Loader(pairs)))]
        [[0.5, 1.5], [1, 0]]
    """
    if not (hasattr(obj, "__len__") and hasattr(obj, "__getitem__")) or (isinstance(obj, Mapping) and 0 not in obj):
        raise TypeError(
            f"from_sequence got a {type(obj).__name__}; pass something with len() and indexing from 0, "
            "or use from_tensor_slices or from_generator"
        )
    parallel = 1 if num_parallel_calls is None else checks.parallelism("num_parallel_calls", num_parallel_calls)
    return start(Indexed(obj, parallel))


def from_generator(fn: Callable[[], Iterable[Any]], length: int | float) -> Pipeline:
    """Start a pipeline from the elements that a generator yields.

    A generator has no random access, so `shuffle` needs a buffer size, and resuming runs it from its start up to the
    saved position.

    Args:
        fn: A function without arguments that returns an iterable. It is called again for each epoch, and must give
            the same elements every time.
        length: How many elements to take, or `math.inf`. A generator that ends sooner raises `ValueError`.

    Example:
        >>> squares = gl.from_generator(lambda: (x * x for x in range(100)), length=4)
        >>> [int(x) for x in gl.Loader(squares)]
        [0, 1, 4, 9]
    """
    if not callable(fn):
        raise TypeError(f"from_generator got {fn!r:.80}; pass the function that makes the generator, uncalled")
    length = length if length == math.inf else checks.integer("from_generator's length", length, 0, MAX_LENGTH)
    source = Generated(fn, length)
    return start(source, Replayed(source.items, length))


def synthetic(size: int | Sequence[int] = 224, num_classes: int = 1000) -> Pipeline:
    """Start an endless pipeline of made-up samples, to time a model without its input.

    It yields {"image", "label"}, with float32 noise in [-1, 1) that is made on the device. The data is the same for
    every seed. Ops on the image cannot be applied to it.

    Args:
        size: The images' (height, width) in pixels, or one number for a square; each from 1 to 16,384.
        num_classes: Labels run from 0 to `num_classes - 1`.

    Example:
        >>> next(iter(gl.Loader(gl.synthetic(32, num_classes=10).batch(8))))["image"].shape
        (8, 32, 32, 3)
    """
    classes = checks.integer("synthetic's num_classes", num_classes, 1, MAX_LENGTH)
    return start(Synthetic(checks.size("synthetic's size", size), classes))
