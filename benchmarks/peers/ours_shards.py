"""The training recipe on tar shards, streamed or indexed."""

import os
import tempfile
from collections.abc import Iterator
from typing import Any

import gpuloader as gl
from benchmarks.job import SHARD_SAMPLES, SIZE, Job


def batches(job: Job, streaming: bool) -> Iterator[Any]:
    os.environ["GPULOADER_CACHE"] = tempfile.mkdtemp()  # so that every run fetches all that it reads
    source = gl.webdataset(job.folder, streaming=streaming, counts=SHARD_SAMPLES if streaming else None)
    ops = gl.decode(), gl.random_resized_crop(SIZE), gl.random_flip(), gl.normalize()
    pipeline = source.shuffle().repeat().map(*ops).batch(job.batch, layout="NCHW")
    for batch in gl.Loader(pipeline, "cuda" if job.gpu else "cpu", threads=job.threads):
        yield batch["image"]
