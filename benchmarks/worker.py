"""Runs one loader in this process and prints what it measured as JSON."""

import importlib
import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import psutil

from benchmarks.job import SIZE, Job, Peer


def _cpu_seconds() -> float:
    return time.process_time() + sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children(recursive=True))


def _training_step() -> Callable[[Any], None]:
    import torch
    from torchvision.models import resnet50

    model = resnet50().cuda().to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)

    def step(batch: Any) -> None:
        images = torch.utils.dlpack.from_dlpack(batch).contiguous(memory_format=torch.channels_last)
        with torch.autocast("cuda", torch.bfloat16):
            loss = torch.nn.functional.cross_entropy(model(images), images.new_zeros(len(images), dtype=torch.int64))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss.item()

    return step


def measure(peer: Peer, job: Job, setup: dict[str, Any], seconds: float, training: bool) -> dict[str, float]:
    batches = peer.batches(job, **setup)
    first = next(batches)
    first_batch_at = time.time()
    first = first[0] if isinstance(first, tuple) else first  # of the views
    if not isinstance(first, list):
        shape = first.shape() if callable(first.shape) else first.shape
        assert sorted(shape) == sorted([job.batch, 3, SIZE, SIZE]), f"the loader gave {shape}"
    consume = _training_step() if training else lambda batch: None
    del first

    def run(duration: float) -> tuple[int, float]:
        count, began = 0, time.perf_counter()
        # Whole rounds of the threads, since a loader with a batch for each worker delivers them in bursts.
        while time.perf_counter() - began < duration or count % (1 if job.gpu else job.threads):
            consume(next(batches))
            count += 1
        return count * job.batch, time.perf_counter() - began

    run(10.0 if training else max(seconds / 4, 1.0))  # empties the prefetch queue, and lets autotuning settle
    cpu = _cpu_seconds()
    images, elapsed = run(seconds)
    return {"rate": images / elapsed, "cpu": (_cpu_seconds() - cpu) / images, "first_batch_at": first_batch_at}


def main() -> None:
    request = json.loads(sys.argv[1])
    job = Job(**request["job"])
    # The same cores for every loader, whatever threads it starts.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: job.threads])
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
