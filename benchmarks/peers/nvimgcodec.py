"""DALI's decoder alone, on the crops' regions: a ceiling for DALI where DALI itself cannot be installed."""

import random
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from nvidia import nvimgcodec

from benchmarks.job import Job

_GPU_HUFFMAN = "nvjpeg_cuda_decoder:hybrid_huffman_threshold=0"


def setups(job: Job) -> list[dict[str, Any]]:
    if not job.gpu:
        return [{"backends": ["CPU_ONLY"], "options": ""}]
    # Without a list of back ends, the hardware decoder comes first where there is one.
    return [
        {"backends": names, "options": options}
        for options in ("", _GPU_HUFFMAN)
        for names in ([], ["GPU_ONLY", "HYBRID_CPU_GPU", "CPU_ONLY"])
    ]


def _region(job: Job, height: int, width: int) -> Any:
    top, left, down, across = job.crop(height, width)
    return nvimgcodec.Region(start=[top, left], end=[top + down, left + across])


def batches(job: Job, backends: list[str], options: str) -> Iterator[Any]:
    decoder = nvimgcodec.Decoder(
        device_id=0 if job.gpu else nvimgcodec.NVIMGCODEC_DEVICE_CPU_ONLY,
        max_num_cpu_threads=job.threads,
        backends=[nvimgcodec.Backend(getattr(nvimgcodec.BackendKind, name)) for name in backends] or None,
        options=options,
    )
    # Regions are in stored pixels.
    paths, params = job.files()[0], nvimgcodec.DecodeParams(apply_exif_orientation=False)

    def read() -> list[Any]:
        streams = [nvimgcodec.CodeStream(path) for path in random.sample(paths, job.batch)]
        return [each.get_sub_code_stream(region=_region(job, each.height, each.width)) for each in streams]

    with ThreadPoolExecutor(1) as pool:
        ahead = pool.submit(read)
        while True:
            streams, ahead = ahead.result(), pool.submit(read)
            images = decoder.decode(streams, params=params)
            assert all(image is not None for image in images), "nvImageCodec failed to decode an image"
            yield images
