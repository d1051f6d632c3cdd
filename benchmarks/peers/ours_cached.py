"""gpuloader with the files kept in memory, or with the images kept as decoded and resized."""

from collections.abc import Iterator
from typing import Any

import gpuloader as gl
from benchmarks.job import EVAL_RESIZE, Job
from benchmarks.peers import ours


def batches(job: Job, decoded: bool) -> Iterator[Any]:
    source = gl.image_files(*job.distinct_files())
    if decoded:
        images = source.map(gl.decode(), gl.resize(EVAL_RESIZE)).cache().shuffle().repeat()
    else:
        images = source.cache().shuffle().repeat().map(gl.decode())
    for batch in ours.loader(ours.recipe(images, job), job):
        yield batch["image"]
