"""One of two JAX processes with two devices each: PORT INDEX."""

import json
import sys

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import gpuloader as gl
from gpuloader.plugins.jax import DataLoader

address = f"127.0.0.1:{sys.argv[1]}"
jax.config.update("jax_num_cpu_devices", 2)
jax.distributed.initialize(
    address, 2, int(sys.argv[2]), coordinator_bind_address=address, cluster_detection_method="deactivate"
)
mesh, pipeline = Mesh(np.reshape(jax.devices(), (2, 2)), ("hosts", "local")), gl.range(16).batch(4)


def shards(axes):
    batch = next(iter(DataLoader(pipeline, NamedSharding(mesh, PartitionSpec(axes)))))
    return [list(batch.shape), [shard.data.tolist() for shard in batch.addressable_shards]]


report = {"plain": [batch.tolist() for batch in DataLoader(pipeline)]}
print(json.dumps(report | {"data": shards(("hosts", "local")), "model": shards("local")}))
