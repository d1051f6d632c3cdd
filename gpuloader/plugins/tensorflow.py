"""Batches as a tf.data.Dataset whose tensors stay on the device.

`from_generator` would copy every byte to the host. A GeneratorDataset placed on the GPU, whose function returns
DLPack tensors, does not, and needs no compiled extension.
"""

import functools
import os
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from gpuloader.backends.base import Allocator
from gpuloader.backends.devices import choose_device
from gpuloader.loader import Loader
from gpuloader.pipeline import Pipeline
from gpuloader.plugins._fields import DEFAULT, arrange

__all__ = ["dataset"]


def dataset(pipeline: Pipeline, *, fields: Sequence[str] | None = DEFAULT, device: Any = "auto", **options: Any) -> Any:
    """A dataset of (images, labels); each iteration is the next epoch. Other options are `Loader`'s.

    `fields` picks another tuple, or with None the whole dict.
    """
    new_loader = functools.partial(_TensorFlowLoader, pipeline, _resolve(device), **options)
    loader = new_loader()
    run = _Run(new_loader, fields, pipeline.cardinality)
    return _Dataset(run, _Reader(run, loader))


def _resolve(device: Any) -> str:
    visible, obstacle = tf.config.get_visible_devices("GPU"), None
    if not visible:
        obstacle = "TensorFlow finds no GPU"
    elif visible != tf.config.list_physical_devices("GPU")[: len(visible)]:
        # TensorFlow would take the number in a DLPack tensor for one of its own.
        obstacle = "set_visible_devices has renumbered the GPUs; select them with CUDA_VISIBLE_DEVICES instead"
    gpu = choose_device(device, obstacle)
    if gpu is None:
        return "cpu"
    if gpu >= len(visible):
        raise RuntimeError(f"device {device!r} cannot be used: TensorFlow finds {len(visible)} GPU(s)")
    if not (
        tf.config.experimental.get_memory_growth(visible[gpu])
        or os.environ.get("TF_FORCE_GPU_ALLOW_GROWTH") == "true"
        or tf.config.get_logical_device_configuration(visible[gpu])
    ):
        warnings.warn(
            "TensorFlow will take nearly all GPU memory and may leave too little for gpuloader; call "
            "tf.config.experimental.set_memory_growth(gpu, True) first",
            stacklevel=3,
        )
    return f"cuda:{gpu}"


class _TensorFlowLoader(Loader):
    def _allocator(self, gpu: int, spares: int) -> Allocator:
        from gpuloader.backends.cuda.allocator import RecyclingAllocator

        def drain() -> None:
            # TensorFlow drops a tensor when its last reader is queued, not when that has run.
            with tf.device(f"/GPU:{gpu}"):
                tf.raw_ops.SyncDevice()

        return RecyclingAllocator(gpu, spares, drain)


class _Run:
    """What the iterators of one dataset share."""

    def __init__(self, new_loader: Callable[[], Loader], fields: Sequence[str] | None, steps: float | None) -> None:
        self.new_loader, self.fields, self.steps = new_loader, fields, steps
        self.next_epoch = 0


class _Reader:
    """The Python side of one iterator."""

    def __init__(self, run: _Run, loader: Loader) -> None:
        self._run, self.loader = run, loader
        self._batches: Iterator[dict[str, Any]] | None = None

    def restart(self) -> int:
        self._batches = None
        return 0

    def next(self) -> list[Any]:
        if self._batches is None:
            # The epoch is taken here, since Keras makes iterators that it never reads.
            self.loader.set_epoch(self._run.next_epoch)
            self._run.next_epoch += 1
            self._batches = iter(self.loader)
        return list(map(_tensor, tf.nest.flatten(arrange(next(self._batches), self._run.fields))))


def _tensor(array: Any) -> Any:
    if array.dtype.name == "bfloat16":
        bits = _tensor(array.view(np.uint16))
        with tf.device(bits.backing_device):
            return tf.bitcast(bits, tf.bfloat16)
    return tf.experimental.dlpack.from_dlpack(array.__dlpack__())


class _Dataset(tf.data.Dataset):  # type: ignore[misc]
    def __init__(self, run: _Run, reader: _Reader) -> None:
        self._run = run
        fields = reader.loader.element_spec.items()
        specs = {name: tf.TensorSpec(spec.shape, tf.as_dtype(spec.dtype.name)) for name, spec in fields}
        self._spec = arrange(specs, run.fields)
        flat = tf.nest.flatten(self._spec)
        device = reader.loader.device.replace("cuda", "/GPU").replace("cpu", "/CPU:0")

        def start() -> Any:
            with tf.device("/CPU:0"):
                return tf.py_function(reader.restart, [], tf.int64)

        def take(state: Any) -> list[Any]:
            with tf.device(device):
                tensors = tf.py_function(reader.next, [], [spec.dtype for spec in flat])
            for tensor, spec in zip(tensors, flat, strict=True):
                tensor.set_shape(spec.shape)
            return list(tensors)

        state = tf.TensorSpec([], tf.int64)
        # Finalizing runs inside the iterator's destructor, where a call into Python can deadlock.
        self._functions_used = _concrete(start), _concrete(take, state), _concrete(lambda value: value, state)
        with tf.device(device):
            variant = tf.raw_ops.GeneratorDataset(
                init_func_other_args=[],
                next_func_other_args=[],
                finalize_func_other_args=[],
                init_func=self._functions_used[0],
                next_func=self._functions_used[1],
                finalize_func=self._functions_used[2],
                output_types=[spec.dtype for spec in flat],
                output_shapes=[spec.shape for spec in flat],
            )
        super().__init__(variant)

    def __iter__(self) -> Any:
        if not tf.executing_eagerly():
            return super().__iter__()
        # A loader of its own keeps the iterator independent, and lets its threads end with it.
        reader = _Reader(self._run, self._run.new_loader())
        own = _Dataset(self._run, reader)
        iterator = tf.data.Dataset.__iter__(own)
        weakref.finalize(iterator, _finish, reader, own)
        return iterator

    @property
    def element_spec(self) -> Any:
        return self._spec

    def cardinality(self) -> Any:
        steps = self._run.steps
        return tf.constant(steps if isinstance(steps, int) else tf.data.INFINITE_CARDINALITY, tf.int64)

    def _inputs(self) -> list[Any]:
        return []


def _concrete(function: Callable[..., Any], *signature: Any) -> Any:
    return tf.function(function, input_signature=list(signature), autograph=False).get_concrete_function()


def _finish(reader: _Reader, _dataset: _Dataset) -> None:
    """The dataset is an argument so that its functions live as long as the iterator."""
    reader.loader.close()
