"""Choosing the device, and turning its arrays into tensors without a copy."""

import os
import warnings
from typing import Any

import numpy as np
import tensorflow as tf

from gpuloader.backends.base import Allocator
from gpuloader.backends.devices import choose_device
from gpuloader.core import tree
from gpuloader.core.columns import is_numeric
from gpuloader.core.tree import Spec, Tree
from gpuloader.loader.plugin import PluginLoader
from gpuloader.plugins._dlpack import Complete


def resolve(device: Any) -> str:
    """Without a number, the GPU is that of the enclosing `tf.device`, or the first."""
    visible, obstacle = tf.config.get_visible_devices("GPU"), None
    if not visible:
        obstacle = "TensorFlow finds no GPU"
    elif visible != tf.config.list_physical_devices("GPU")[: len(visible)]:
        # TensorFlow would take the number in a DLPack tensor for one of its own.
        obstacle = "set_visible_devices has renumbered the GPUs; select them with CUDA_VISIBLE_DEVICES instead"
    gpu = choose_device(device, obstacle, _gpu_in_scope)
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


def _gpu_in_scope() -> int:
    scope = tf.DeviceSpec.from_string(tf.constant(0.0).device)
    return int(scope.device_index or 0) if scope.device_type == "GPU" else 0


def device_name(device: str) -> str:
    return device.replace("cuda", "/GPU").replace("cpu", "/CPU:0")


class TensorFlowLoader(PluginLoader):
    def allocator(self, gpu: int, spares: int) -> Allocator:
        from gpuloader.backends.cuda.allocator import RecyclingAllocator

        def drain() -> None:
            # TensorFlow drops a tensor when its last reader is queued, not when that has run.
            with tf.device(f"/GPU:{gpu}"):
                tf.raw_ops.SyncDevice()

        return RecyclingAllocator(gpu, spares, drain)


def tensor_specs(specs: Tree, device: str) -> Tree:
    def convert(spec: Spec) -> Any:
        if device != "cpu" and not is_numeric(spec.dtype):
            raise ValueError("TensorFlow cannot hold text on a GPU; leave those fields out with fields=(...)")
        if device != "cpu" and spec.dtype == np.int32:
            warnings.warn("TensorFlow sends a batch with an int32 field through the host; use int64", stacklevel=2)
        return tf.TensorSpec(spec.shape, tf.as_dtype(spec.dtype.name) if is_numeric(spec.dtype) else tf.string)

    return tree.map_leaves(convert, specs)


def as_tensor(array: Any, spec: Any) -> Any:
    if spec.dtype == tf.string:
        return tf.constant(array, tf.string)
    if array.dtype == np.bool_ and spec.dtype == tf.float32:
        return tf.cast(as_tensor(array, tf.TensorSpec(spec.shape, tf.bool)), tf.float32)
    # Nothing in TensorFlow checks what a py_function returns against the static shape.
    if not spec.shape.is_compatible_with(array.shape) or array.dtype.name != spec.dtype.name:
        raise ValueError(
            f"a field is {array.dtype} {array.shape}, but element_spec promised {spec.dtype.name} {spec.shape}; "
            "give all elements one shape and type, and batch with drop_remainder=True or pad=True"
        )
    if array.dtype.name != "bfloat16":
        return tf.experimental.dlpack.from_dlpack(Complete(array).__dlpack__())
    return tf.bitcast(tf.experimental.dlpack.from_dlpack(Complete(array.view(np.uint16)).__dlpack__()), tf.bfloat16)
