"""Batches whose shape changes from step to step, against Pillow."""

import tempfile
from pathlib import Path

import numpy as np

import gpuloader as gl
from gpu_rows.diagnosis.first_wrong import naming_faults
from support import jpegs
from support.aspects import covered
from support.reference import assert_same, upright
from support.running import load


def check_shapes(run):
    scale, count = run.size((16, 48), (1, 12))
    shapes = [(scale * height, scale * width) for height, width in ((24, 24), (16, 36), (36, 16), (19, 29))]
    sizes = np.random.default_rng(0).integers(12 * scale, 48 * scale, (count, 2)).tolist()
    files = [jpegs.encode(jpegs.picture(*size, seed), orientation=seed % 8 + 1) for seed, size in enumerate(sizes)]
    with tempfile.TemporaryDirectory() as folder, naming_faults():
        paths = jpegs.write(Path(folder), files)
        pipeline = gl.image_files(paths).shuffle().map(gl.decode()).batch_by_aspect(3, shapes).repeat(2)
        batches = load(pipeline, "cuda", trace=True)
        for batch in batches:
            for image, row in zip(batch["image"], batch["index"], strict=True):
                assert_same(image, covered(upright(paths[row]), image.shape[:2]), f"image {row} at {image.shape}")
    seen = {batch["image"].shape[1:3] for batch in batches}
    assert len(seen) > 1 and seen <= set(shapes), f"the batches have the shapes {seen}"
    run.say(f"{len(batches)} batches of {len(seen)} shapes equal Pillow's resize and crop")
