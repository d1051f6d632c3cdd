from collections.abc import Iterator
from typing import Any

from nvidia.dali import fn, pipeline_def, types

from benchmarks.job import EVAL_RESIZE, MEAN, SIZE, STD, Job


def setups(job: Job) -> list[dict[str, Any]]:
    if not job.gpu:
        decoders: list[dict[str, Any]] = [{}] if job.png else [{}, {"use_fast_idct": True}]
        return [{"antialias": smooth, "decoder": decoder} for smooth in (True, False) for decoder in decoders]
    # Its defaults come first, since the GPU check may lack the time for all. The hints spare it reallocations.
    hints = {"preallocate_width_hint": 1280, "preallocate_height_hint": 1280}
    return [
        {"antialias": True, "decoder": {"hw_decoder_load": load, "hybrid_huffman_threshold": threshold, **hints}}
        for threshold in (1_000_000, 0)
        for load in (0.65, 0.9, 1.0, 0.0)
    ]


def batches(job: Job, antialias: bool, decoder: dict[str, Any]) -> Iterator[Any]:
    paths, labels = job.files()
    decoder = decoder | {"device": "mixed" if job.gpu else "cpu", "output_type": types.RGB}
    resize = {"interp_type": types.INTERP_LINEAR, "antialias": antialias}

    def graph() -> tuple[Any, Any]:
        data, label = fn.readers.file(files=paths, labels=labels, shuffle_after_epoch=job.train)
        if job.train:
            image = fn.decoders.image_random_crop(
                data, random_area=[0.08, 1], random_aspect_ratio=[3 / 4, 4 / 3], **decoder
            )
            image = fn.resize(image, size=[SIZE, SIZE], **resize)
        else:
            image = fn.resize(fn.decoders.image(data, **decoder), resize_shorter=EVAL_RESIZE, **resize)
        image = fn.crop_mirror_normalize(
            image,
            crop=(SIZE, SIZE),
            mirror=fn.random.coin_flip() if job.train else 0,
            mean=[255 * mean for mean in MEAN],
            std=[255 * std for std in STD],
            output_layout="CHW",
        )
        return image, label

    device = 0 if job.gpu else None
    pipeline = pipeline_def(graph)(batch_size=job.batch, num_threads=job.threads, device_id=device, seed=0)
    pipeline.build()
    while True:
        yield pipeline.run()[0].as_tensor()
