from collections.abc import Iterator
from typing import Any

import gpuloader as gl
from benchmarks.job import EVAL_RESIZE, SIZE, Job


def pipeline(job: Job) -> gl.Pipeline:
    source = gl.image_files(*job.files())
    if job.recipe != "imagenet":
        return getattr(gl.presets, job.recipe)(source, job.batch).repeat()  # type: ignore[no-any-return]
    if job.train:
        cropped = source.shuffle().repeat().map(gl.decode(), gl.random_resized_crop(SIZE), gl.random_flip())
    else:
        cropped = source.repeat().map(gl.decode(), gl.resize(EVAL_RESIZE), gl.center_crop(SIZE))
    return cropped.map(gl.normalize()).batch(job.batch, layout="NCHW")


def setups(job: Job) -> list[dict[str, Any]]:
    return [{}]


def batches(job: Job) -> Iterator[Any]:
    for batch in gl.Loader(pipeline(job), "cuda" if job.gpu else "cpu", threads=job.threads):
        yield batch["image"]
