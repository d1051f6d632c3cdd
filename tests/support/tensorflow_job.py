"""Two replicas on a folder of images: in this process, or with TF_CONFIG one of them."""

import json
import os
import sys
from pathlib import Path

import tensorflow as tf

import gpuloader as gl
from gpuloader.plugins.tensorflow import dataset, input_fn

tf.config.set_visible_devices([], "GPU")
if alone := "TF_CONFIG" not in os.environ:
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]) if alone else tf.distribute.MultiWorkerMirroredStrategy()
paths = sorted(Path(sys.argv[1]).iterdir())
images = gl.image_files(paths, range(len(paths))).shuffle().map(gl.decode(), gl.center_crop((8, 6)), gl.normalize())


def distributed(layout):
    build = input_fn(images, layout, pad=True)
    return strategy.distribute_datasets_from_function(lambda context: build({"batch_size": 2}, context))


@tf.function
def count_valid(batch):
    def step(hwcn, labels, valid):
        tf.debugging.assert_equal(tf.shape(hwcn), (8, 6, 3, 2))
        return tf.reduce_sum(tf.cast(valid, tf.float32))

    return strategy.reduce("sum", strategy.run(step, batch), None)


local, steps = strategy.experimental_local_results, list(distributed("HWCN"))
replicas = zip(*map(local, steps), strict=True)
report = {
    "replicas": [[[labels.numpy().tolist(), valid.numpy().tolist()] for _, labels, valid in each] for each in replicas],
    "valid": sum(int(count_valid(batch)) for batch in steps),
}
try:
    strategy.experimental_distribute_dataset(dataset(images.batch(8, True, layout="HWCN")))
except ValueError as error:
    report["automatic HWCN"] = str(error)
automatic = strategy.experimental_distribute_dataset(dataset(images.batch(4)))
report["automatic NHWC"] = sorted(int(label) for batch in automatic for _, labels in local(batch) for label in labels)

if alone:
    report["keras_steps"] = []
    for data in distributed("NHWC"), dataset(images.batch(4, True)):
        with strategy.scope():
            model = tf.keras.Sequential(
                [tf.keras.Input((8, 6, 3)), tf.keras.layers.Flatten(), tf.keras.layers.Dense(11)]
            )
            model.compile("sgd", tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        model.fit(data, epochs=2, verbose=0, shuffle=False)
        report["keras_steps"].append(int(model.optimizer.iterations.numpy()))
print(json.dumps(report))
