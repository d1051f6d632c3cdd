"""DALI's nearest equivalents of the DeiT and DINO recipes. It has no MixUp or CutMix, so it does less for DeiT."""

from collections.abc import Iterator
from typing import Any

from nvidia.dali import fn, pipeline_def, types
from nvidia.dali.auto_aug import augmentations, rand_augment

from benchmarks.job import DINO_VIEWS, MEAN, SIZE, STD, Job


def setups(job: Job) -> list[dict[str, Any]]:
    return [{}]


def _normalized(image: Any) -> Any:
    scaled: dict[str, Any] = {"mean": [255 * mean for mean in MEAN], "std": [255 * std for std in STD]}
    return fn.crop_mirror_normalize(image, mirror=fn.random.coin_flip(), output_layout="CHW", **scaled)


def _chance(probability: float) -> Any:
    return fn.random.coin_flip(probability=probability, dtype=types.BOOL)


def batches(job: Job) -> Iterator[Any]:
    (paths, labels), device = job.files(), "mixed" if job.gpu else "cpu"

    def deit() -> Any:
        data, _ = fn.readers.file(files=paths, labels=labels, shuffle_after_epoch=True)
        image = fn.decoders.image_random_crop(data, device=device, random_area=[0.08, 1])
        image = fn.resize(image, size=[SIZE, SIZE], interp_type=types.INTERP_CUBIC)
        for _ in range(2):
            if _chance(0.5):
                image = rand_augment.rand_augment(image, n=1, m=27, shape=(SIZE, SIZE))
        if _chance(0.25):
            corner, sides = (fn.random.uniform(range=bounds, shape=2) for bounds in ((0, 0.5), (0.14, 0.5)))
            image = fn.erase(image, anchor=corner, shape=sides, axis_names="HW", normalized=True)
        return _normalized(image)

    def view(image: Any, size: int, scale: tuple[float, float], blur: float, solarize: float) -> Any:
        image = fn.random_resized_crop(image, size=size, random_area=scale, interp_type=types.INTERP_CUBIC)
        if _chance(0.8):
            bounds = {"brightness": (0.6, 1.4), "contrast": (0.6, 1.4), "saturation": (0.8, 1.2), "hue": (-36, 36)}
            image = fn.color_twist(image, **{name: fn.random.uniform(range=bounds[name]) for name in bounds})
        if _chance(0.2):
            image = fn.saturation(image, saturation=0.0)
        if _chance(blur):
            image = fn.gaussian_blur(image, sigma=fn.random.uniform(range=(0.1, 2.0)))
        if _chance(solarize):
            image = augmentations.solarize(image, magnitude_bin=1, num_magnitude_bins=3)
        return _normalized(image)

    def dino() -> Any:
        data, _ = fn.readers.file(files=paths, labels=labels, shuffle_after_epoch=True)
        image, views = fn.decoders.image(data, device=device), []
        for settings in DINO_VIEWS:
            views.append(view(image, *settings))
        return tuple(views)

    graph = pipeline_def(enable_conditionals=True)(dino if job.recipe == "dino" else deit)
    pipeline = graph(batch_size=job.batch, num_threads=job.threads, device_id=0 if job.gpu else None, seed=0)
    pipeline.build()
    while True:
        yield pipeline.run()[0].as_tensor()
