"""Holds a GPU to the CPU's bytes, on generated images."""

import io
import itertools
import os
from typing import Any

import numpy as np
from PIL import Image

from gpuloader.backends.devices import call_on
from gpuloader.backends.entry_points import always_searching
from gpuloader.batch.maker import BatchMaker
from gpuloader.batch.schedule import Schedule
from gpuloader.core import cache, tree
from gpuloader.core.digest import digest
from gpuloader.core.layouts import LAYOUTS, MODES, PIXEL_MODES
from gpuloader.errors import SampleError
from gpuloader.ops.affine import random_rotation
from gpuloader.ops.aug_mix import aug_mix
from gpuloader.ops.auto_augment import rand_augment
from gpuloader.ops.colours import color_jitter
from gpuloader.ops.decode import decode
from gpuloader.ops.flips import random_flip
from gpuloader.ops.gaussian_blur import gaussian_blur
from gpuloader.ops.keep_ratio import letterbox
from gpuloader.ops.labels import mixup
from gpuloader.ops.mosaic import mosaic
from gpuloader.ops.normalize import normalize
from gpuloader.ops.perspective import random_perspective
from gpuloader.ops.random_erasing import random_erasing
from gpuloader.ops.random_resized_crop import random_resized_crop
from gpuloader.ops.resizes import resize
from gpuloader.ops.timm_auto_augment import timm_auto_augment
from gpuloader.order.base import Lap
from gpuloader.pipeline import Pipeline, inputs

_trusted: set[int] = set()


def generated_jpegs(size: tuple[int, int]) -> list[bytes]:
    """Every kind that the GPU decodes, with and without restart markers."""
    rng, files = np.random.default_rng(0), []
    for (mode, sampling), restarts in itertools.product([("L", 0), ("RGB", 0), ("RGB", 1), ("RGB", 2)], (0, 3)):
        image = Image.fromarray(rng.integers(0, 256, (*size, 3), np.uint8)).convert(mode)
        image.save(file := io.BytesIO(), "JPEG", quality=90, subsampling=sampling, restart_marker_blocks=restarts)
        files.append(file.getvalue())
    return files


def thorough_pipelines() -> dict[str, Pipeline]:
    files = generated_jpegs((37, 53)) + generated_jpegs((480, 640))[2:4]  # the last span several sections
    source = inputs.from_tensor_slices({"image": files, "label": np.arange(len(files))}).map(decode())
    cropped = source.map(random_resized_crop(48, interpolation="bicubic"), random_flip())
    pipelines = {f"crop, {each}": cropped.map(normalize()).batch(len(files), layout=each) for each in LAYOUTS}
    effects = rand_augment(4, interpolation="bicubic"), color_jitter(0.4, 0.4, 0.4, 0.2), gaussian_blur(9)
    augmented = cropped.map(*effects, normalize(dtype="float16"), random_erasing(value="random"))
    pipelines["augment before the crop"] = source.map(*effects, random_resized_crop(48)).batch(len(files))
    warps = (
        random_rotation(40, "bicubic", expand=True),
        random_perspective(p=0.9),
        letterbox(48, interpolation="lanczos"),
    )
    pipelines["warp and blend"] = cropped.map(*warps, aug_mix(), timm_auto_augment("3a")).batch(len(files))
    pipelines["augment and mix"] = augmented.batch(len(files)).map(mixup(len(files), 1.0))
    return pipelines | _dense_pipelines(files[:4])


def _dense_pipelines(files: list[bytes]) -> dict[str, Pipeline]:
    rng, count = np.random.default_rng(0), len(files)
    geometry = random_rotation(40, "bicubic"), random_perspective(p=0.9), letterbox((31, 45)), random_flip()
    fields = {"image": files, "after": files[::-1], "mask": rng.integers(0, 256, (count, 37, 53), np.uint8)}
    masked = inputs.from_tensor_slices(fields).targets(after="image", mask="mask")
    pipelines = {"masks and mosaics": masked.map(decode(), mosaic(48, 0.7), *geometry).batch(count, pad_to=8)}
    for mode in "L", *PIXEL_MODES:
        dtype, channels = MODES[mode]
        images = inputs.from_tensor_slices(rng.integers(0, 65536, (count, 37, 53, channels)).astype(dtype))
        pipelines[f"mode {mode}"] = images.map(decode(mode=mode), *geometry, normalize(0.5, 0.3)).batch(count)
    return pipelines


def require_right_pixels(gpu: int) -> None:
    """Once for each card, driver, compiler and version of the kernels, a tiny comparison with Pillow.

    Pillow stands in for the CPU back end, whose kernels would first take many seconds to compile.
    """
    from gpuloader.backends.cuda.device import toolchain

    if gpu in _trusted:
        return
    passed = any(map(os.path.exists, cache.places("checked", name := digest(toolchain(gpu)))))
    if not (passed or agrees_with_pillow(gpu)):
        raise RuntimeError(
            f"GPU {gpu} decodes test images to other bytes than Pillow's, so gpuloader will not use it; "
            "run `gpuloader doctor`, or pass device='cpu'"
        )
    _trusted.add(gpu)
    if not passed:
        cache.store("checked", name, 0, lambda _: None)


def agrees_with_pillow(gpu: int | None) -> bool:
    files, bilinear = generated_jpegs((37, 53)), Image.Resampling.BILINEAR
    images = (Image.open(io.BytesIO(file)).convert("RGB") for file in files)
    expected = b"".join(image.resize((24, 37), bilinear).resize((24, 40), bilinear).tobytes() for image in images)
    pipeline = inputs.from_tensor_slices(files).map(decode(), resize((40, 24))).batch(len(files))
    return _first_batch(pipeline, gpu) == [expected]


def agrees_with_cpu(pipeline: Pipeline, gpu: int) -> bool:
    return _first_batch(pipeline, gpu) == _first_batch(pipeline, None)


def _first_batch(pipeline: Pipeline, gpu: int | None) -> list[Any]:
    return call_on(gpu, lambda: _produce(pipeline, gpu))


def _produce(pipeline: Pipeline, gpu: int | None) -> list[Any]:
    with always_searching():
        maker = BatchMaker(pipeline._definition, gpu)
    try:
        fields = maker.make_now(Schedule(pipeline._definition).step(0, Lap()))
        return [(array if gpu is None else array.get()).tobytes() for array in tree.leaves(fields)]
    except SampleError:  # the files are sound
        return []
    finally:
        maker.backend.release()
