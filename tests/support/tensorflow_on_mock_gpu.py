"""The emulated CUDA back end feeding TensorFlow's mock GPU. Devices load only at start, so it is a process."""

import contextlib
import ctypes
import itertools
import json
import sys
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import load_library

import gpuloader as gl
from gpuloader.plugins import tensorflow as plugin
from gpuloader.plugins.tensorflow import _device, _feed
from support import slow_consumer
from support.lines import watching
from support.running import load

load_library.load_pluggable_device_library(sys.argv[1])
take_bytes_to_host = ctypes.CDLL(sys.argv[1]).take_bytes_to_host
pipeline = slow_consumer.pipeline(Path(sys.argv[2]))
expected = [batch["image"] for batch in load(pipeline, "cpu")]
data = plugin.dataset(pipeline, fields=("image",))

equal = all(np.array_equal(images, right) for (images,), right in zip(data, expected, strict=True))

addresses, drains, convert, sync = set(), [], _feed.as_tensor, tf.raw_ops.SyncDevice
_feed.as_tensor = lambda array, spec: addresses.add(array.data.ptr) or convert(array, spec)
tf.raw_ops.SyncDevice = lambda: drains.append(tf.executing_eagerly()) or sync()
take_bytes_to_host()
devices = [images.backing_device.split("device:")[1] for (images,) in data]
report = {"equal": equal, "devices": sorted(set(devices)), "batches": len(devices), "buffers": len(addresses)}
report |= {"drains": sum(drains), "bytes_to_host": take_bytes_to_host(), "image_bytes": np.size(expected)}

labelled = gl.from_tensor_slices({"image": np.zeros((12, 64, 64, 3), np.uint8), "label": np.arange(12)})
labelled = labelled.map(gl.normalize())
read, hwcn = plugin.op(labelled.repeat().batch(4)), plugin.input_fn(labelled, "HWCN", pad=True)({"batch_size": 5})


@tf.function
def loop():
    for images, _, _ in hwcn:
        kept.assign(images)


def session():
    with tf.Graph().as_default(), tf.compat.v1.Session() as running:
        running.run(plugin.op(labelled.batch(4))()[0].op)


def per_replica():
    options = tf.distribute.InputOptions(False, tf.distribute.InputReplicationMode.PER_REPLICA, True)
    strategy, build = tf.distribute.MirroredStrategy(["GPU:0"]), plugin.input_fn(labelled, "HWCN")
    list(strategy.distribute_datasets_from_function(lambda context: build({"batch_size": 4}, context), options))


class Idle(tf.keras.Model):
    """The mock has no arithmetic."""

    def call(self, images):
        return images

    def train_step(self, batch):
        kept.assign(batch[0])
        return {}


def fit():
    (model := Idle()).compile(jit_compile=False)
    model.fit(hwcn, epochs=2, verbose=0, shuffle=False)


with tf.device("/GPU:0"):
    kept = tf.Variable(next(iter(hwcn))[0])
forms = {"op": tf.function(lambda: read()), "derived": lambda: list(hwcn.repeat(2).take(4).prefetch(2))}
report["forms"] = {}
for name, form in (forms | {"loop": loop, "session": session, "per replica": per_replica, "fit": fit}).items():
    take_bytes_to_host(), addresses.clear()
    form()
    report["forms"][name] = take_bytes_to_host() if addresses else None


def outcome(definition, device="cuda", **stand_ins):
    """What reading gives on this thread, or the error, and the warnings. `stand_ins` replace parts of tf.config."""
    with warnings.catch_warnings(record=True) as warned, contextlib.ExitStack() as patches:
        warnings.simplefilter("always")
        for name, value in stand_ins.items():
            owner = tf.config if hasattr(tf.config, name) else tf.config.experimental
            patches.enter_context(mock.patch.object(owner, name, autospec=True, return_value=value))
        try:
            read = plugin.op(definition, device=device)
            result = [[each.dtype.name, list(map(str, each.numpy()))] for each in tf.nest.flatten(read())]
            for _ in range(3):  # so that buffers come back, and the device is drained
                read()
            read.close()
        except (RuntimeError, ValueError, tf.errors.OpError) as error:
            result = str(error)
    return [result, [str(each.message) for each in warned]]


def numbers(dtype):
    return gl.from_tensor_slices(np.arange(2).astype(dtype)).repeat().batch(2)


text = gl.from_tensor_slices(["a", "b"]).repeat().batch(2)
uneven = gl.range(20).batch(2).map(lambda batch: np.zeros(1 + next(sizes)))
sizes, valid = itertools.count(), next(iter(gl.Loader(gl.from_tensors(np.array([True, False])), "cpu")))
_feed.as_tensor = convert
with watching(_device) as unrun:
    report["cases"] = {
        "bfloat16": outcome(numbers("bfloat16")),
        "int32": outcome(numbers("int32")),
        "text": outcome(text),
        "text on the CPU": outcome(text, "cpu"),
        "uneven": outcome(uneven),
        "absent": outcome(numbers("int64"), "cuda:1"),
        "none": outcome(numbers("int64"), get_visible_devices=[]),
        "renumbered": outcome(numbers("int64"), list_physical_devices=["first", "second"]),
        "greedy": outcome(numbers("int64"), get_memory_growth=False),
        "growing": outcome(numbers("int64"), get_memory_growth=True),
    }
    with tf.device("/CPU:0"):  # the mock has no cast
        report["valid"] = _device.as_tensor(valid, tf.TensorSpec([2], tf.float32)).numpy().tolist()
report |= {"unrun": unrun}
take_bytes_to_host()

for _ in tf.data.Dataset.from_generator(lambda: (element for element in data), output_signature=data.element_spec):
    pass
print(json.dumps(report | {"bytes_to_host_with_from_generator": take_bytes_to_host()}))
