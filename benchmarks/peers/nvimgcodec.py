"""DALI's decoder alone, on the crops' regions: a ceiling for DALI where DALI itself cannot be installed."""

import math
import random
from collections.abc import Iterator
from typing import Any

from nvidia import nvimgcodec

from benchmarks.job import EVAL_RESIZE, SIZE, Job


def setups(job: Job) -> list[dict[str, Any]]:
    return [{"backends": names} for names in (None, ["HW_GPU_ONLY", "HYBRID_CPU_GPU"], ["GPU_ONLY", "HYBRID_CPU_GPU"])]


def _region(job: Job, height: int, width: int) -> Any:
    down = across = min(height, width) * SIZE // EVAL_RESIZE
    for _ in range(10 * job.train):
        area, ratio = height * width * random.uniform(0.08, 1), (4 / 3) ** random.uniform(-1, 1)
        if math.sqrt(area / ratio) <= height and math.sqrt(area * ratio) <= width:
            down, across = math.ceil(math.sqrt(area / ratio)), math.ceil(math.sqrt(area * ratio))
            break
    top, left = random.randint(0, height - down), random.randint(0, width - across)
    return nvimgcodec.Region(start=[top, left], end=[top + down, left + across])


def batches(job: Job, backends: list[str] | None) -> Iterator[Any]:
    chosen = (
        {"backends": [nvimgcodec.Backend(getattr(nvimgcodec.BackendKind, name)) for name in backends]}
        if backends
        else {}
    )
    paths, decoder = job.files()[0], nvimgcodec.Decoder(max_num_cpu_threads=job.threads, **chosen)
    while True:
        streams = [nvimgcodec.CodeStream(path) for path in random.sample(paths, job.batch)]
        images = decoder.decode(
            [each.get_sub_code_stream(region=_region(job, each.height, each.width)) for each in streams]
        )
        assert all(image is not None for image in images), "nvImageCodec failed to decode an image"
        yield images
