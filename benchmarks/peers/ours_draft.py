"""gpuloader with JPEGs decoded at a half, a quarter or an eighth of their size, which changes the pixels."""

from collections.abc import Iterator
from typing import Any

import gpuloader as gl
from benchmarks.job import Job
from benchmarks.peers import ours

setups = ours.setups


def batches(job: Job) -> Iterator[Any]:
    decoded = gl.image_files(*job.files()).shuffle().repeat().map(gl.decode(draft=True))
    for batch in ours.loader(ours.recipe(decoded, job), job):
        yield batch["image"]
