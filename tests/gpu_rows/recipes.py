"""Recipes for detection and segmentation on whole photographs: their bytes against the CPU's, and their speed."""

import dataclasses
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import gpuloader as gl
from benchmarks.throughput import rate
from gpu_rows import annotated
from support.reference import assert_same
from support.running import load

_MEAN_OBJECTS = 7  # about as in COCO


def measure(run):
    rates = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, (pipeline, size) in _recipes(run, Path(folder)).items():
            batches, steps = pipeline.batch(size := run.size(size, 2), layout="NCHW"), run.size(4, 1)
            on_gpu, on_cpu = (load(batches.take(steps), device, None) for device in ("cuda", "cpu"))
            for batch, expected in zip(on_gpu, on_cpu, strict=True):
                for field, values in expected.items():
                    assert_same(batch[field], values, f"{name}: the field {field} against the CPU back end's")
            with gl.Loader(batches, "cuda") as loader:
                next(endless := iter(loader))
                rates[name] = rate(endless, dataclasses.replace(run.job, batch=size), run.size(3, 0))
            run.say(f"{name}: {rates[name]:,.0f} images/s at batch {size}", **{name: rates[name]})
    run.say(f"{len(rates)} recipes give the CPU back end's bytes")


def _recipes(run, folder):
    """Each with its batch size. The annotations are made up."""
    rng, paths = np.random.default_rng(0), sorted(Path(run.folder).glob("*/*"))[:256]

    def objects():
        for path in paths:
            with Image.open(path) as image:
                masks, boxes = annotated.ellipses(image.size[::-1], rng.poisson(_MEAN_OBJECTS), rng)
            classes = (masks * rng.integers(1, 21, (len(masks), 1, 1), np.uint8)).max(axis=0, initial=0)
            pairs.append({"image": path.read_bytes(), "mask": annotated.encoded(classes)})
            yield masks, boxes

    def decoded(source):
        return source.shuffle().repeat().map(gl.decode())

    pairs = []
    instances = decoded(annotated.coco_source(file := folder / "coco.json", paths, objects()))
    boxes = decoded(gl.coco(file, run.folder))
    classes = decoded(
        gl.from_tensor_slices({name: [each[name] for each in pairs] for name in pairs[0]}).targets(mask="mask")
    )
    small, middle, large = (run.size(side, 24) for side in (300, 480, 640))
    ssd = gl.random_zoom_out((123, 117, 104)), gl.random_iou_crop(), gl.resize((small, small))
    jitter = gl.scale_jitter(run.size(520, 24), (0.5, 2)), gl.random_crop(middle, pad_if_needed=True)
    yolo = gl.mosaic(large), gl.random_affine(10, (0.1, 0.1), (0.5, 1.5), interpolation="bilinear", fill=114)
    last = gl.random_flip(), gl.normalize()
    return {
        "SSD": (boxes.map(*ssd, gl.sanitize_boxes(), *last), 64),
        "segmentation": (classes.map(*jitter, *last), 32),
        "mosaics with masks": (instances.map(*yolo, gl.sanitize_boxes(), *last), 8),
    }
