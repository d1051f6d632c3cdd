"""`python -m gpuloader.cli.prebuild` compiles the usual host kernels into the installation, for `core/prebuilt.py`.

A process compiles for one kind of processor. So this one runs some pipelines to learn which kernels they take, and has
a process for each level compile those.
"""

import functools
import importlib
import os
import pickle
import platform
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numba.core.serialize import dumps
from PIL import Image

import gpuloader as gl
from gpuloader.backends.cpu.backend import CpuBackend
from gpuloader.backends.cuda.staging import Stager
from gpuloader.backends.cuda.tuning import TUNING
from gpuloader.batch.reading import ImageReader
from gpuloader.core import jit, prebuilt
from gpuloader.core.rng import Draws
from gpuloader.core.stopwatch import Stopwatch
from gpuloader.core.workers import Inline
from gpuloader.plan.job import lower
from gpuloader.plan.plan import Plan


def _run_pipelines(folder: Path) -> None:
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (120, 160, 3), np.uint8))
    for name in "a/baseline.jpg", "a/progressive.jpg", "b/picture.png", "b/picture.bmp":
        (folder / name).parent.mkdir(exist_ok=True)
        image.save(folder / name, progressive="progressive" in name)
    files, crop = gl.image_folder(folder), (gl.decode(), gl.random_resized_crop(32), gl.random_flip(), gl.normalize())
    train = files.shuffle().map(*crop).batch(4)
    for pipeline in train, files.map(gl.decode(), gl.resize(40), gl.center_crop(32)), gl.presets.deit(files, 4):
        list(gl.Loader(pipeline, "cpu"))
    _stage_for_a_gpu(train)


def _stage_for_a_gpu(pipeline: gl.Pipeline) -> None:
    """The CUDA back end's work on the host, which needs no GPU."""
    definition, rows = pipeline._definition, np.arange(4)
    ops, backend = definition.ops, CpuBackend(definition.setup(None, None))
    assert ops
    with backend.slot() as slot:
        column, buffer = definition.source.columns(rows)["image"], slot.staging
        images = ImageReader().read(column, ops.passes, backend, slot, Inline(), Stopwatch(), [], print)
        job = lower(ops.passes, ops.plans(functools.partial(Plan, images.sizes), Draws(0, 0, rows)), images, buffer)
        stager = Stager(ops.passes, "NCHW", TUNING)
        part = stager.whole(job, buffer)
        stager.remember(part._replace(learns=True, scans=part.scans._replace(images=0)), buffer)


def _build(level: str, kernels: list[tuple[str, str, Any]]) -> None:
    (prebuilt.FOLDER / level).mkdir(parents=True, exist_ok=True)
    for module, name, signature in kernels:
        (kernel := getattr(importlib.import_module(module), name)).compile(signature)
        path = prebuilt.path_of(level, kernel.py_func, signature, jit.source_digest(kernel.py_func))
        path.write_bytes(dumps(kernel.overloads[signature]._reduce()))


def main() -> None:
    if sys.argv[1:]:
        _build(sys.argv[1], pickle.load(sys.stdin.buffer))
        return
    with tempfile.TemporaryDirectory() as folder:
        _run_pipelines(Path(folder))
    used = [(each.__module__, each.__name__, signature) for each in jit.kernels for signature in each.signatures]
    for level, features in prebuilt.LEVELS.items() if platform.machine() == "x86_64" else ():
        with tempfile.TemporaryDirectory() as cache:
            target = {"NUMBA_CPU_NAME": level, "NUMBA_CPU_FEATURES": ",".join(f"+{each}" for each in features)}
            command, environment = [sys.executable, "-m", __spec__.name, level], os.environ | target
            subprocess.run(command, input=pickle.dumps(used), env=environment | {"NUMBA_CACHE_DIR": cache}, check=True)


if __name__ == "__main__":
    main()
