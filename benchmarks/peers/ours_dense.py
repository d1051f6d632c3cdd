from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gpuloader as gl
from benchmarks.job import DENSE_SIZES, SHORTER_SIDES, ZOOM_FILL, Job


def pipeline(job: Job) -> gl.Pipeline:
    folder, side = Path(job.folder), DENSE_SIZES[job.recipe]
    if job.recipe == "segmentation":
        source = gl.image_pairs(folder / "images", mask=folder / "masks")
        ops = [gl.random_resize(*SHORTER_SIDES), gl.random_flip(), gl.random_crop(side, 0, True)]
    else:
        source = gl.coco(folder / "instances.json", folder / "images")
        ops = [gl.random_zoom_out(ZOOM_FILL)] * (job.recipe == "ssd")
        ops += gl.random_iou_crop(), gl.random_flip(), gl.sanitize_boxes(), gl.resize((side, side))
        ops.append(gl.random_photometric_distort())
    return source.shuffle().repeat().map(gl.decode(), *ops, gl.normalize()).batch(job.batch, layout="NCHW")


def setups(job: Job) -> list[dict[str, Any]]:
    return [{}]


def batches(job: Job) -> Iterator[Any]:
    for batch in gl.Loader(pipeline(job), "cuda" if job.gpu else "cpu", threads=job.threads):
        yield batch["image"]
