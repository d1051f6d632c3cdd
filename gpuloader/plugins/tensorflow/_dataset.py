"""A tf.data.Dataset on the loader's device. `from_generator` would copy every byte to the host."""

import inspect
import math
import warnings
import weakref
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.autograph.operators import control_flow
from tensorflow.python.data.ops.iterator_ops import OwnedIterator

from gpuloader.loader.checkpoint import ResumePoint
from gpuloader.plugins.tensorflow._device import device_name
from gpuloader.plugins.tensorflow._feed import Feed, Resumable
from gpuloader.plugins.tensorflow._graph import read

_NO_KEY = -1
_THROUGH_HOST = (
    *("apply", "batch", "cache", "concatenate", "enumerate", "filter", "flat_map", "interleave", "map"),
    *("padded_batch", "rebatch", "scan", "shard", "shuffle", "take_while", "unbatch", "window"),
)


class LoaderDataset(Resumable, tf.data.Dataset):  # type: ignore[misc]
    """The `tf.data.Dataset` that `dataset` returns.

    On a GPU, `take`, `skip`, `repeat` and `prefetch` keep the batches on the device. Other transformations, such as
    `map`, copy them through the host.
    """

    def __init__(self, feed: Feed, key: int = _NO_KEY, functions: tuple[Any, ...] = ()) -> None:
        """With a `key` it is the view for one eager iterator, and shares the `functions` of the user's dataset."""
        self._feed, self._functions_used = feed, functions or _generator_functions(feed)
        specs = tf.nest.flatten(feed.spec)
        with tf.device("/CPU:0"):
            given = tf.constant(key, tf.int64)
        with tf.device(device_name(feed.device)):
            variant = tf.raw_ops.GeneratorDataset(
                init_func_other_args=[given],
                next_func_other_args=[],
                finalize_func_other_args=[],
                init_func=self._functions_used[0],
                next_func=self._functions_used[1],
                finalize_func=self._functions_used[2],
                output_types=[spec.dtype for spec in specs],
                output_shapes=[spec.shape for spec in specs],
            )
        tf.data.Dataset.__init__(self, variant)
        if key == _NO_KEY:  # TensorFlow may hold on to the functions, and so to their readers, for much longer
            weakref.finalize(self, feed.rest).atexit = False

    def __iter__(self) -> Any:
        """Make an iterator, which takes the next epoch when it is first read and is independent of the others."""
        if not tf.executing_eagerly():
            return super().__iter__()
        with tf.compat.v1.colocate_with(self._variant_tensor):
            return _Iterator(self._feed, self._functions_used)

    @property
    def element_spec(self) -> Any:
        """The `tf.TensorSpec` of each tensor, in the structure of a batch."""
        batching = self._feed.loader.definition.batching
        # TensorFlow has no hook for this, but it always asks for the batch size before it cuts along axis 0.
        if batching and batching.layout == "HWCN" and _called_from("compute_batch_size", "rebatch", "unbatch"):
            raise ValueError(
                "TensorFlow is about to split HWCN batches along their first axis, which would cut the images; use "
                "strategy.distribute_datasets_from_function(lambda context: dataset(pipeline, context=context))"
            )
        return self._feed.spec

    def cardinality(self) -> Any:
        """Return the number of batches in an epoch as a tensor, or tf.data's constant for infinite or unknown."""
        feed = self._feed
        steps: Any = feed.loader.cursor.schedule(0).batches.length
        if feed.loader.drops_samples and steps != math.inf:
            steps = None
        special = {None: tf.data.UNKNOWN_CARDINALITY, math.inf: tf.data.INFINITE_CARDINALITY}
        return tf.constant(special[steps] if steps in special else steps * len(feed.ranks), tf.int64)

    def take(self, count: Any, name: str | None = None) -> Any:
        """Keep only the first batches of each epoch. This becomes a stage of the pipeline, so they stay on the device.

        Args:
            count: How many to keep for each replica; -1 keeps all. A tensor whose value is known only at run time
                gets tf.data's own `take`, which goes through the host.
            name: Ignored.

        Example:
            >>> from gpuloader.plugins.tensorflow import dataset
            >>> [batch.numpy().tolist() for batch in dataset(gl.range(6).batch(2)).take(2)]
            [[0, 1], [2, 3]]
        """
        return self._then("take", count)

    def skip(self, count: Any, name: str | None = None) -> Any:
        """Drop the first batches of each epoch. This becomes a stage of the pipeline, so the rest stay on the device.

        Args:
            count: How many to drop for each replica; -1 drops all. A tensor whose value is known only at run time
                gets tf.data's own `skip`, which goes through the host.
            name: Ignored.

        Example:
            >>> from gpuloader.plugins.tensorflow import dataset
            >>> [batch.numpy().tolist() for batch in dataset(gl.range(6).batch(2)).skip(2)]
            [[4, 5]]
        """
        return self._then("skip", count)

    def repeat(self, count: Any = None, name: str | None = None) -> Any:
        """Repeat the batches within one epoch. This becomes a stage of the pipeline, so they stay on the device.

        Args:
            count: How many times. None or -1 repeats without end. A tensor whose value is known only at run time
                gets tf.data's own `repeat`, which goes through the host.
            name: Ignored.

        Example:
            >>> from gpuloader.plugins.tensorflow import dataset
            >>> [batch.numpy().tolist() for batch in dataset(gl.range(2).batch(2)).repeat(2)]
            [[0, 1], [0, 1]]
        """
        return self._then("repeat", -1 if count is None else count)

    def prefetch(self, buffer_size: Any, name: str | None = None) -> Any:
        """Return this dataset. The loader prefetches already; one more buffer would make a saved position run ahead.

        Args:
            buffer_size: Ignored. To set the prefetch depth, use `Pipeline.prefetch`.
            name: Ignored.

        Example:
            >>> from gpuloader.plugins.tensorflow import dataset
            >>> data = dataset(gl.range(6).batch(2))
            >>> data.prefetch(2) is data
            True
        """
        return self

    def _then(self, stage: str, count: Any) -> Any:
        if (known := tf.get_static_value(count)) is None:
            return getattr(tf.data.Dataset, stage)(self, count)
        return LoaderDataset(self._feed.with_pipeline(getattr(self._feed.pipeline, stage)(int(known))))

    def _inputs(self) -> list[Any]:
        return []


class _Iterator(Resumable, OwnedIterator):  # type: ignore[misc]
    def __init__(self, feed: Feed, functions: tuple[Any, ...]) -> None:
        key = feed.open()
        self._feed, self._reader = feed, feed.reader(key)
        self._moved_to: ResumePoint | None = None
        OwnedIterator.__init__(self, LoaderDataset(feed, key, functions))
        weakref.finalize(self, _drop, feed, key, functions).atexit = False

    def _position(self) -> ResumePoint:
        return self._reader.place

    def _next_start(self) -> ResumePoint:
        return self._reader.place if self._moved_to == self._reader.place else super()._next_start()

    def _start_at(self, place: ResumePoint) -> None:
        self._moved_to = place
        self._reader.start_at(place)


def _drop(feed: Feed, key: int, _functions: tuple[Any, ...]) -> None:
    """The functions are an argument so that they live as long as the iterator."""
    feed.drop(key)


def _generator_functions(feed: Feed) -> tuple[Any, ...]:
    def start(key: Any) -> Any:
        with tf.device("/CPU:0"):
            return tf.py_function(lambda key: feed.open() if int(key) == _NO_KEY else key, [key], tf.int64)

    def take(key: Any) -> list[Any]:
        return read(feed, lambda key: feed.reader(int(key)).next(), key)

    # Finalizing runs inside the iterator's destructor, where a call into Python can deadlock.
    functions: tuple[Callable[[Any], Any], ...] = start, take, lambda key: key
    signature = [tf.TensorSpec([], tf.int64)]
    return tuple(tf.function(each, signature, autograph=False).get_concrete_function() for each in functions)


def _called_from(*names: str) -> bool:
    frame = inspect.currentframe()
    while frame and not (frame.f_code.co_name in names and "tensorflow" in frame.f_globals.get("__name__", "")):
        frame = frame.f_back
    return frame is not None


def _with_warning(name: str) -> Callable[..., Any]:
    def method(self: LoaderDataset, *arguments: Any, **options: Any) -> Any:
        """Call `tf.data.Dataset`'s method of this name, with a warning: on a GPU, the batches go through the host.

        The result is a plain dataset, without `state_dict` and the like. Prefer a stage of the pipeline.

        Args:
            *arguments: The positional arguments of TensorFlow's method.
            **options: Its keyword arguments.

        Example:
            >>> from gpuloader.plugins.tensorflow import dataset
            >>> through_host = dataset(gl.range(6).batch(2)).unbatch()
        """
        warnings.warn(
            f"on a GPU, Dataset.{name}() sends gpuloader's batches through the host; put that step in the pipeline "
            "or the model, and distribute with distribute_datasets_from_function",
            stacklevel=2,
        )
        return getattr(tf.data.Dataset, name)(self, *arguments, **options)

    return method


for _name in _THROUGH_HOST:
    setattr(LoaderDataset, _name, _with_warning(_name))

# AutoGraph turns `for batch in dataset` into a scan on the host, but leaves a loop over an iterator on the device.
# It takes the first entry that fits, so ours has to go before Dataset's.
control_flow.for_loop_registry._registry = {
    LoaderDataset: lambda data, *loop: control_flow.for_stmt(iter(data), *loop),
    **control_flow.for_loop_registry._registry,
}
