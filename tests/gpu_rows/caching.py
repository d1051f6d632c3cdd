"""cache() on the device: later epochs start from pixels that stay there."""

import time
from pathlib import Path

import numpy as np

import gpuloader as gl
from gpu_rows.diagnosis.first_wrong import naming_faults
from support.reference import assert_same
from support.running import on_host


def check_cache(run):
    paths, side, batch = sorted(Path(run.folder).glob("*/*"))[: run.size(1024, 4)], run.size(256, 24), run.size(256, 2)
    resized, crop = gl.image_files(paths).map(gl.decode(), gl.resize(side)), gl.random_crop(side * 7 // 8)

    def loader(pipeline):
        return gl.Loader(pipeline.shuffle().map(crop, gl.random_flip(), gl.normalize()).batch(batch), "cuda")

    # The small one holds about half, so its batches mix cached pixels with files.
    for max_bytes in 2 * side * side * len(paths), None:
        with loader(resized) as plain, loader(resized.cache(max_bytes)) as cached, naming_faults():
            for epoch in range(2):
                for ours, theirs in zip(cached, plain, strict=True):
                    assert_same(on_host(ours)["image"], on_host(theirs)["image"], f"epoch {epoch}, {max_bytes=}")
    run.say("two epochs with cache() equal those without it, also with a cache that is too small")

    rates, repeated = {}, resized.repeat(run.size(20, 1))
    for name, pipeline in ("plain", repeated), ("cached", repeated.cache()):
        with loader(pipeline) as timed:
            rates[name] = float(np.max([_rate(timed, pipeline.cardinality) for _ in range(3)]))
    run.say(f"{rates['cached']:,.0f} images/s from the cache, and {rates['plain']:,.0f} without it", **rates)


def _rate(loader, images):
    began = time.perf_counter()
    for _ in loader:
        pass
    return images / (time.perf_counter() - began)
