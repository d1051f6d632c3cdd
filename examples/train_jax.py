"""Plain JAX, with batches spread over all devices: python examples/train_jax.py gpuloader-demo/images"""

import sys
from typing import Any

import jax
import jax.numpy as jnp
from jax.example_libraries import optimizers, stax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import gpuloader as gl
from gpuloader.plugins.jax import DataLoader

images = gl.image_folder(sys.argv[1]).map(gl.decode())
augmented = images.shuffle().map(gl.random_resized_crop(32, scale=(0.7, 1)), gl.random_flip(), gl.normalize())
centred = images.map(gl.resize(32), gl.center_crop(32), gl.normalize())
sharding = NamedSharding(Mesh(jax.devices(), "data"), PartitionSpec("data"))
train = DataLoader(augmented.batch(16, drop_remainder=True), sharding)
test = DataLoader(centred.batch(16, pad=True), sharding)

layers = [stax.Conv(32, (3, 3), (2, 2)), stax.Relu] * 3
initialize, predict = stax.serial(*layers, stax.Flatten, stax.Dense(len(images.classes or ())), stax.LogSoftmax)
start, update, weights_of = optimizers.adam(0.002)
state = start(initialize(jax.random.key(0), (1, 32, 32, 3))[1])


def loss(weights: Any, inputs: Any, labels: Any) -> Any:
    return -jnp.take_along_axis(predict(weights, inputs), labels[:, None], 1).mean()


def train_step(step: int, state: Any, inputs: Any, labels: Any) -> Any:
    return update(step, jax.grad(loss)(weights_of(state), inputs, labels), state)


compiled_step = jax.jit(train_step)
for epoch in range(60):
    for step, (inputs, labels) in enumerate(train, epoch * len(train)):
        state = compiled_step(step, state, inputs, labels)

right = total = 0
for inputs, labels, valid in test:
    right += ((predict(weights_of(state), inputs).argmax(1) == labels) & valid).sum()
    total += valid.sum()
print(f"accuracy {right / total:.2f}")
