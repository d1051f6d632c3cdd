"""An input_fn with static HWCN batches, for a step that XLA compiles.

python examples/train_hwcn.py gpuloader-demo/images
"""

import sys
from typing import Any

import keras
import tensorflow as tf

import gpuloader as gl
from gpuloader.plugins.tensorflow import input_fn

for gpu in tf.config.list_physical_devices("GPU"):
    tf.config.experimental.set_memory_growth(gpu, True)

images = gl.image_folder(sys.argv[1]).map(gl.decode())
augmented = images.shuffle().repeat().map(gl.random_resized_crop(32, scale=(0.7, 1)), gl.random_flip(), gl.normalize())
centred = images.map(gl.resize(32), gl.center_crop(32), gl.normalize())
params = {"batch_size": 16}

keras.utils.set_random_seed(0)
layers = [keras.layers.Conv2D(32, 3, 2, activation="relu") for _ in range(3)]
head = keras.layers.Flatten(), keras.layers.Dense(len(images.classes or ()))
model, optimizer = keras.Sequential([keras.Input((32, 32, 3)), *layers, *head]), keras.optimizers.Adam(0.002)


def logits(hwcn: Any) -> Any:
    return model(tf.transpose(hwcn, [3, 0, 1, 2]))


def train_step(hwcn: Any, labels: Any) -> None:
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits(hwcn)))
    optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)


compiled_step = tf.function(train_step, jit_compile=True)
for hwcn, labels in input_fn(augmented, layout="HWCN")(params).take(480):
    compiled_step(hwcn, labels)

accuracy = keras.metrics.SparseCategoricalAccuracy()
for hwcn, labels, valid in input_fn(centred, layout="HWCN", pad=True)(params):
    accuracy.update_state(labels, logits(hwcn), sample_weight=valid)
print(f"accuracy {accuracy.result():.2f}")
