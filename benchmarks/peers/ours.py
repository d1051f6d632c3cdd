from collections.abc import Iterator
from typing import Any

import gpuloader as gl
from benchmarks.job import EVAL_RESIZE, SIZE, Job


def pipeline(job: Job) -> gl.Pipeline:
    source = gl.image_files(*job.files())
    if job.recipe != "imagenet":
        return getattr(gl.presets, job.recipe)(source, job.batch).repeat()  # type: ignore[no-any-return]
    return recipe((source.shuffle() if job.train else source).repeat().map(gl.decode()), job)


def recipe(decoded: gl.Pipeline, job: Job) -> gl.Pipeline:
    if job.train:
        cropped = decoded.map(gl.random_resized_crop(SIZE), gl.random_flip())
    else:
        cropped = decoded.map(gl.resize(EVAL_RESIZE), gl.center_crop(SIZE))
    return cropped.map(gl.normalize()).batch(job.batch, layout="NCHW")


def loader(batched: gl.Pipeline, job: Job) -> gl.Loader:
    return gl.Loader(batched, "cuda" if job.gpu else "cpu", threads=job.threads)


def setups(job: Job) -> list[dict[str, Any]]:
    return [{}]


def batches(job: Job) -> Iterator[Any]:
    for batch in loader(pipeline(job), job):
        yield batch["image"]
