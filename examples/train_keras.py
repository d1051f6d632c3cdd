"""Keras' fit and evaluate: python examples/train_keras.py gpuloader-demo/images"""

import sys

import keras
import tensorflow as tf

import gpuloader as gl
from gpuloader.plugins.tensorflow import dataset

for gpu in tf.config.list_physical_devices("GPU"):
    tf.config.experimental.set_memory_growth(gpu, True)

images = gl.image_folder(sys.argv[1]).map(gl.decode())
augmented = images.shuffle().map(gl.random_resized_crop(32, scale=(0.7, 1)), gl.random_flip(), gl.normalize())
centred = images.map(gl.resize(32), gl.center_crop(32), gl.normalize())

keras.utils.set_random_seed(0)
layers = [keras.layers.Conv2D(32, 3, 2, activation="relu") for _ in range(3)]
model = keras.Sequential([*layers, keras.layers.Flatten(), keras.layers.Dense(len(images.classes or ()))])
loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
# "valid" arrives as the sample weight, so a weighted metric counts each image once.
model.compile(keras.optimizers.Adam(0.002), loss, weighted_metrics=["accuracy"])
model.fit(dataset(augmented.batch(16, drop_remainder=True)), epochs=60, shuffle=False, verbose=2)
print(f"accuracy {model.evaluate(dataset(centred.batch(24, pad=True)), verbose=0)[1]:.2f}")
