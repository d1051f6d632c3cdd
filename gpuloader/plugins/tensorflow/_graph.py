"""The op that reads a batch. A py_function placed on the GPU that returns DLPack tensors copies nothing."""

import weakref
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from gpuloader.loader.checkpoint import ResumePoint
from gpuloader.plugins.tensorflow._device import device_name
from gpuloader.plugins.tensorflow._feed import Feed, Resumable


def read(feed: Feed, function: Callable[..., list[Any]], *inputs: Any) -> list[Any]:
    specs = tf.nest.flatten(feed.spec)
    with tf.device(device_name(feed.device)):
        tensors = tf.py_function(function, list(inputs), [spec.dtype for spec in specs])
    for tensor, spec in zip(tensors, specs, strict=True):
        tensor.set_shape(spec.shape)
    return list(tensors)


class LoaderOp(Resumable):
    """The callable that `op` returns. Each call gives the tensors of the next batch."""

    def __init__(self, feed: Feed) -> None:
        self._feed, self._reader = feed, feed.reader(feed.open())
        weakref.finalize(self, feed.rest).atexit = False

    @property
    def element_spec(self) -> Any:
        """The `tf.TensorSpec` of each tensor, in the structure that a call returns."""
        return self._feed.spec

    def __call__(self) -> Any:
        """Add the next batch's tensors to the graph, or in eager mode return them.

        At the end of an epoch they raise `tf.errors.OutOfRangeError` once, and then continue with the next epoch.
        """
        return tf.nest.pack_sequence_as(self._feed.spec, read(self._feed, self._reader.next))

    def _start_at(self, place: ResumePoint) -> None:
        super()._start_at(place)
        self._reader.start_at(place)
