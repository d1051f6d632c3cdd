"""SPDL as in its ImageNet example: each thread makes whole batches, and FFmpeg's filters crop and resize."""

import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import spdl.io
from spdl.pipeline import PipelineBuilder

from benchmarks.job import MEAN, SIZE, STD, Job


def setups(job: Job) -> list[dict[str, Any]]:
    return [{"scaler": scaler, "probe": probe} for scaler in ("bilinear", "fast_bilinear") for probe in (True, False)]


def batches(job: Job, scaler: str, probe: bool) -> Iterator[Any]:
    demuxer = None if probe else spdl.io.demux_config(format="image2")  # which trusts the file's suffix
    paths = job.files()[0]
    # Spelled out along a row, since broadcasting over three channels is slow.
    scale = np.tile(1 / (255 * np.array(STD, np.float32)), (SIZE, 1))
    shift = np.tile(np.divide(MEAN, STD, dtype=np.float32), (SIZE, 1))

    def source() -> Iterator[str]:
        while True:
            yield from random.sample(paths, len(paths)) if job.train else paths

    def decode(path: str) -> Any:
        packets = spdl.io.demux_image(path, demux_config=demuxer)
        top, left, height, width = job.crop(packets.height, packets.width)
        flip = "hflip," if job.train and random.random() < 0.5 else ""
        filters = f"crop={width}:{height}:{left}:{top},scale={SIZE}:{SIZE}:flags={scaler},format=rgb24,{flip}"
        return spdl.io.decode_packets(packets, filter_desc=filters.rstrip(","))

    def load(batch: list[str]) -> Any:
        images = spdl.io.to_numpy(spdl.io.convert_frames(list(map(decode, batch)))) * scale
        images -= shift
        return images

    stages = PipelineBuilder().add_source(source()).aggregate(job.batch).pipe(load, concurrency=job.threads)
    # By default it would drop a batch that fails.
    pipeline = stages.add_sink(2).build(num_threads=job.threads, max_failures=0)
    with pipeline.auto_stop():
        yield from pipeline
