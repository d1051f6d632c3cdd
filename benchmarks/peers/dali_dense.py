"""DALI's nearest equivalents of the dense recipes. It decodes and resizes only what the crop needs, where it can."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nvidia.dali import fn, math, pipeline_def, types

from benchmarks.job import DENSE_SIZES, MEAN, SHORTER_SIDES, STD, ZOOM_FILL, Job


def setups(job: Job) -> list[dict[str, Any]]:
    return [{"antialias": smooth, "use_fast_idct": not smooth} for smooth in (True, False)]


def _normalized(image: Any, **options: Any) -> Any:
    scaled: dict[str, Any] = {"mean": [255 * mean for mean in MEAN], "std": [255 * std for std in STD]}
    return fn.crop_mirror_normalize(image, output_layout="CHW", **scaled, **options)


def _size(data: Any) -> Any:
    return fn.cast(fn.peek_image_shape(data)[:2], dtype=types.FLOAT)


def batches(job: Job, antialias: bool, use_fast_idct: bool) -> Iterator[Any]:
    folder, side = Path(job.folder), DENSE_SIZES[job.recipe]
    decoder: dict[str, Any] = {"device": "mixed" if job.gpu else "cpu", "use_fast_idct": use_fast_idct}

    def ssd() -> Any:
        read: Any = fn.readers.coco
        draw_crop: Any = fn.random_bbox_crop
        files: dict[str, Any] = {
            "file_root": str(folder / "images"),
            "annotations_file": str(folder / "instances.json"),
        }
        data, boxes, labels = read(**files, ltrb=True, ratio=True, shuffle_after_epoch=True)
        ratio, place = 1.0, fn.random.uniform(range=(0, 1), shape=2)
        if job.recipe == "ssd":
            ratio = 1 + fn.random.coin_flip() * fn.random.uniform(range=(0, 3))
            boxes = fn.bbox_paste(boxes, ratio=ratio, paste_x=place[0], paste_y=place[1], ltrb=True)
        limits: dict[str, Any] = {
            "aspect_ratio": [0.5, 2],
            "scaling": [0.3, 1],
            "thresholds": [0, 0.1, 0.3, 0.5, 0.7, 0.9],
        }
        corner, shape, boxes, labels = draw_crop(boxes, labels, bbox_layout="xyXY", num_attempts=40, **limits)
        if job.recipe == "ssd":
            window = corner * ratio - place * (ratio - 1), shape * ratio
            image = fn.slice(
                fn.decoders.image(data, **decoder), *window, out_of_bounds_policy="pad", fill_values=ZOOM_FILL
            )
        else:
            image = fn.decoders.image_slice(data, corner, shape, **decoder)
        image = fn.resize(image, size=[side, side], interp_type=types.INTERP_LINEAR, antialias=antialias)
        bounds = {"brightness": (0.875, 1.125), "contrast": (0.5, 1.5), "saturation": (0.5, 1.5), "hue": (-18, 18)}
        image = fn.color_twist(image, **{name: fn.random.uniform(range=bounds[name]) for name in bounds})
        flip = fn.random.coin_flip()
        return _normalized(image, mirror=flip), fn.bb_flip(boxes, ltrb=True, horizontal=flip), labels

    def segmentation() -> Any:
        data, masks = (
            fn.readers.file(files=sorted(map(str, (folder / name).iterdir())), random_shuffle=True, seed=0)[0]
            for name in ("images", "masks")
        )
        size, flip = _size(data), fn.random.coin_flip()
        scale = fn.random.uniform(range=SHORTER_SIDES) / math.min(size[0], size[1])
        shown = math.min(size * scale, side)
        first = fn.random.uniform(range=(0, 1), shape=2) * math.max(size - shown / scale, 0)
        window: dict[str, Any] = {"size": shown, "roi_start": first, "roi_end": first + shown / scale}
        crop: dict[str, Any] = {"crop": (side, side), "out_of_bounds_policy": "pad", "mirror": flip}
        image = fn.resize(
            fn.decoders.image(data, **decoder), interp_type=types.INTERP_LINEAR, antialias=antialias, **window
        )
        mask = fn.decoders.image(masks, output_type=types.GRAY, **decoder)
        mask = fn.resize(mask, interp_type=types.INTERP_NN, antialias=False, **window)
        return _normalized(image, **crop), fn.crop_mirror_normalize(mask, dtype=types.UINT8, fill_values=255, **crop)

    graph = pipeline_def(segmentation if job.recipe == "segmentation" else ssd)
    pipeline = graph(batch_size=job.batch, num_threads=job.threads, device_id=0 if job.gpu else None, seed=0)
    pipeline.build()
    while True:
        yield pipeline.run()[0].as_tensor()
