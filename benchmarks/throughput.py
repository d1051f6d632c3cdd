"""Counts the images that a loader delivers in a given time."""

import time
from collections.abc import Iterator
from typing import Any

from benchmarks.job import DENSE_SIZES, SIZE, Job


def require_shape(batch: Any, job: Job) -> None:
    images = batch[0] if isinstance(batch, tuple) else batch  # of the views
    if not isinstance(images, list):
        side = DENSE_SIZES.get(job.recipe, SIZE)
        shape = images.shape() if callable(images.shape) else images.shape
        assert sorted(shape) == sorted([job.batch, 3, side, side]), f"the loader gave {shape}"


def count_images(batches: Iterator[Any], job: Job, seconds: float) -> tuple[int, float]:
    """The images and the seconds that they took. At both ends it waits for all that is queued on the GPU."""
    _wait_for_device(job)
    count, began = 0, time.perf_counter()
    # Whole rounds of the threads, since a loader with a batch for each worker delivers them in bursts.
    while not count or time.perf_counter() - began < seconds or count % (1 if job.gpu else job.threads):
        next(batches)
        count += 1
    _wait_for_device(job)
    return count * job.batch, time.perf_counter() - began


def rate(batches: Iterator[Any], job: Job, seconds: float) -> float:
    """Images a second, after a third as long of warming up, which uses up the batches that were made ahead."""
    count_images(batches, job, seconds / 3)
    images, elapsed = count_images(batches, job, seconds)
    return images / elapsed


def _wait_for_device(job: Job) -> None:
    if job.gpu:
        import cupy

        cupy.cuda.runtime.deviceSynchronize()
