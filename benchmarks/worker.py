"""Runs one loader in this process and prints what it measured as JSON."""

import functools
import importlib
import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import psutil

from benchmarks.job import Job, Peer
from benchmarks.throughput import count_images, require_shape


def _cpu_seconds() -> float:
    return time.process_time() + sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children(recursive=True))


def _training() -> Callable[[Any], None]:
    import torch

    from benchmarks.training import training_step

    step = training_step(torch.device("cuda"))

    def consume(batch: Any) -> None:
        images = torch.utils.dlpack.from_dlpack(batch).contiguous(memory_format=torch.channels_last)
        # It waits for the step, since most loaders here do not know of PyTorch's stream.
        step(images, images.new_zeros(len(images), dtype=torch.int64)).item()

    return consume


def measure(peer: Peer, job: Job, setup: dict[str, Any], seconds: float, training: bool) -> dict[str, float]:
    batches = peer.batches(job, **setup)
    require_shape(next(batches), job)
    first_batch_at = time.time()
    run = functools.partial(count_images, map(_training(), batches) if training else batches, job)
    run(10.0 if training else max(seconds / 4, 1.0))  # empties the prefetch queue, and lets autotuning settle
    cpu = _cpu_seconds()
    images, elapsed = run(seconds)
    return {"rate": images / elapsed, "cpu": (_cpu_seconds() - cpu) / images, "first_batch_at": first_batch_at}


def main() -> None:
    request = json.loads(sys.argv[1])
    job = Job(**request["job"])
    # The same cores for every loader, whatever threads it starts.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: job.threads])
    if checkout := request["checkout"]:
        sys.path.insert(0, checkout)  # for its gpuloader only, since the benchmark's package is imported by now
    peer: Any = importlib.import_module(f"benchmarks.peers.{request['peer']}")
    if request["setup"] is None:
        print(json.dumps(peer.setups(job)), flush=True)
    else:
        print(json.dumps(measure(peer, job, request["setup"], request["seconds"], request["training"])), flush=True)
    for child in psutil.Process().children(recursive=True):
        child.kill()
    os._exit(0)  # some loaders take seconds to wind down


if __name__ == "__main__":
    main()
