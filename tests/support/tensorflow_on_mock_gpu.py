"""The emulated CUDA back end feeding TensorFlow's mock GPU. Devices load only at start, so it is a process."""

import ctypes
import json
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import load_library

from gpuloader.plugins import tensorflow as plugin
from gpuloader.plugins.tensorflow import _feed
from support import slow_consumer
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

for _ in tf.data.Dataset.from_generator(lambda: (element for element in data), output_signature=data.element_spec):
    pass
print(json.dumps(report | {"bytes_to_host_with_from_generator": take_bytes_to_host()}))
