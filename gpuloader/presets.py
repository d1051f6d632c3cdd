"""Published recipes. Each takes a source, and gives the pipeline for training or, with train=False, for evaluation.

Training drops a short last batch, and evaluation pads it.
"""

from typing import Any

from gpuloader.ops.auto_augment import trivial_augment
from gpuloader.ops.base import Op
from gpuloader.ops.colours import color_jitter, random_color_shift, random_grayscale, random_solarize
from gpuloader.ops.crops import center_crop, central_crop, random_crop, random_resized_crop
from gpuloader.ops.decode import decode
from gpuloader.ops.gaussian_blur import gaussian_blur
from gpuloader.ops.geometry import random_flip, resize
from gpuloader.ops.labels import mixup, one_hot
from gpuloader.ops.normalize import IMAGENET_MEAN, normalize
from gpuloader.ops.random_erasing import random_erasing
from gpuloader.ops.timm_rand_augment import timm_rand_augment
from gpuloader.ops.views import views
from gpuloader.pipeline import Pipeline
from gpuloader.sources.synthetic import Synthetic

__all__ = ["amoebanet", "cifar", "deit", "dino", "resnet_v2", "simclr"]

_CIFAR_MEAN, _CIFAR_STD = (0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)


def resnet_v2(
    source: Pipeline,
    batch_size: int = 128,
    *,
    train: bool = True,
    size: int = 176,
    num_classes: int = 1000,
    dtype: str = "float32",
    layout: str = "NCHW",
) -> Pipeline:
    """torchvision's IMAGENET1K_V2. `size` is the training crop's."""
    if not train:
        return _centred(source, 232, "bilinear", dtype).batch(batch_size, pad=True, layout=layout)
    augment = random_resized_crop(size), random_flip(), trivial_augment(interpolation="bilinear")
    repeated = source.shuffle().repeat_each(4, same_length=True)
    samples = repeated.map(decode(), *augment, normalize(dtype=dtype), random_erasing(0.1))
    return samples.batch(batch_size, True, layout=layout).map(mixup(num_classes, 0.2, 1.0, smoothing=0.1))


def deit(
    source: Pipeline,
    batch_size: int = 128,
    *,
    train: bool = True,
    size: int = 224,
    num_classes: int = 1000,
    dtype: str = "float32",
    layout: str = "NCHW",
) -> Pipeline:
    """DeiT, as timm runs it. `size` is the training crop's."""
    if not train:
        return _centred(source, 256, "bicubic", dtype).batch(batch_size, pad=True, layout=layout)
    augment = timm_rand_augment("rand-m9-mstd0.5-inc1", "bicubic", [round(255 * mean) for mean in IMAGENET_MEAN])
    erase = random_erasing(0.25, (0.02, 1 / 3), (0.3, 1 / 0.3), "random")
    ops = random_resized_crop(size, interpolation="bicubic"), random_flip(), augment, normalize(dtype=dtype), erase
    repeated = source.shuffle().repeat_each(3, same_length=True)
    batches = repeated.map(decode(), *ops).batch(batch_size, True, layout=layout)
    return batches.map(mixup(num_classes, 0.8, 1.0, smoothing=0.1, pairing="flip"))


def dino(
    source: Pipeline,
    batch_size: int = 64,
    *,
    train: bool = True,
    local_views: int = 8,
    dtype: str = "float32",
    layout: str = "NCHW",
) -> Pipeline:
    """DINO: two views of 224 pixels, and then the local ones of 96."""
    if not train:
        return _centred(source, 256, "bicubic", dtype).batch(batch_size, pad=True, layout=layout)

    def view(size: int, scale: tuple[float, float], blur: float) -> list[Op]:
        colours = color_jitter(0.4, 0.4, 0.2, 0.1, p=0.8), random_grayscale(0.2), gaussian_blur(23, p=blur)
        return [random_resized_crop(size, scale, interpolation="bicubic"), random_flip(), *colours]

    large = view(224, (0.4, 1.0), 1.0), [*view(224, (0.4, 1.0), 0.1), random_solarize(128, 0.2)]
    return _contrastive(source, [*large, *[view(96, (0.05, 0.4), 0.5)] * local_views], dtype, batch_size, layout)


def simclr(
    source: Pipeline, batch_size: int = 128, *, train: bool = True, dtype: str = "float32", layout: str = "NCHW"
) -> Pipeline:
    """SimCLR: two views of 224 pixels."""
    if not train:
        return _centred(source, 256, "bicubic", dtype).batch(batch_size, pad=True, layout=layout)
    colours = color_jitter(0.8, 0.8, 0.8, 0.2, p=0.8), random_grayscale(0.2), gaussian_blur(23, p=0.5)
    view = [random_resized_crop(224, interpolation="bicubic"), random_flip(), *colours]
    return _contrastive(source, [view, view], dtype, batch_size, layout)


def cifar(
    source: Pipeline, batch_size: int = 128, *, train: bool = True, dtype: str = "float32", layout: str = "NCHW"
) -> Pipeline:
    """CIFAR with random erasing, for a source of uint8 arrays."""
    scaled = normalize(_CIFAR_MEAN, _CIFAR_STD, dtype)
    if not train:
        return source.map(scaled).batch(batch_size, pad=True, layout=layout)
    ops = random_crop(32, padding=4), random_flip(), scaled, random_erasing(0.5, (0.02, 0.4), (0.3, 1 / 0.3))
    return source.shuffle().map(*ops).batch(batch_size, True, layout=layout)


def amoebanet(
    source: Pipeline,
    batch_size: int = 128,
    *,
    train: bool = True,
    size: int = 299,
    num_classes: int = 1000,
    dtype: str = "float32",
    layout: str = "HWCN",
) -> Pipeline:
    """AmoebaNet: values in [-1, 1], one-hot labels, and only full batches. The source may be `synthetic(299)`."""
    ops: tuple[Any, ...] = ()
    if not isinstance(source._definition.source, Synthetic):
        augment = random_resized_crop(size, scale=(0.1, 1.0)), random_flip(), random_color_shift()
        ops = decode(), *(augment if train else (central_crop(0.875), resize((size, size)))), normalize(0.5, 0.5, dtype)
        source = source.shuffle() if train else source
    return source.map(*ops, one_hot(num_classes)).batch(batch_size, train, not train, layout)


def _centred(source: Pipeline, shorter_side: int, interpolation: str, dtype: str) -> Pipeline:
    return source.map(decode(), resize(shorter_side, interpolation), center_crop(224), normalize(dtype=dtype))


def _contrastive(source: Pipeline, op_lists: list[list[Op]], dtype: str, batch_size: int, layout: str) -> Pipeline:
    return (
        source.shuffle().map(decode(), views(*op_lists), normalize(dtype=dtype)).batch(batch_size, True, layout=layout)
    )
