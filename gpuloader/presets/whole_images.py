"""The recipes that learn from whole images, with a label for each or with none."""

from typing import Any

from gpuloader.ops.auto_augment import trivial_augment
from gpuloader.ops.base import Op
from gpuloader.ops.colours import color_jitter, random_color_shift
from gpuloader.ops.crops import center_crop, central_crop, random_crop
from gpuloader.ops.decode import decode
from gpuloader.ops.flips import random_flip
from gpuloader.ops.gaussian_blur import gaussian_blur
from gpuloader.ops.labels import mixup, one_hot
from gpuloader.ops.normalize import IMAGENET_MEAN, normalize
from gpuloader.ops.random_erasing import random_erasing
from gpuloader.ops.random_resized_crop import random_resized_crop
from gpuloader.ops.resizes import resize
from gpuloader.ops.simple_effects import random_grayscale, random_solarize
from gpuloader.ops.timm_rand_augment import timm_rand_augment
from gpuloader.ops.views import views
from gpuloader.pipeline import Pipeline
from gpuloader.sources.synthetic import Synthetic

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
    """The pipeline of torchvision's IMAGENET1K_V2 recipe.

    Training repeats each image 4 times in an epoch of unchanged length, and applies a random crop and flip,
    TrivialAugmentWide, erasing, and MixUp or CutMix. Its labels are probabilities that are already smoothed by 0.1.
    Evaluation resizes to 232 and crops the central 224 pixels.

    Args:
        source: A pipeline of encoded images and their labels, such as `image_folder` gives.
        batch_size: The samples in a batch on each rank.
        train: False gives the evaluation pipeline, with integer labels, a padded last batch and the field "valid".
        size: The side of the training crop, in pixels.
        num_classes: The length of each training label.
        dtype: "float32", "float16" or "bfloat16", for the images.
        layout: "NHWC", "NCHW" or "HWCN", for the images.

    Example:
        >>> train = gl.presets.resnet_v2(gl.image_folder("gpuloader-demo/images"), 32, num_classes=4)
        >>> train.element_spec["image"].shape, train.element_spec["label"].shape
        ((32, 3, 176, 176), (32, 4))
    """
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
    """The pipeline of DeiT, as timm runs it.

    Training repeats each image 3 times in an epoch of unchanged length, and applies a bicubic random crop, a flip,
    RandAugment, erasing with noise, and MixUp or CutMix. Its labels are probabilities that are already smoothed by 0.1.
    Evaluation resizes to 256, bicubic, and crops the central 224 pixels.

    Args:
        source: A pipeline of encoded images and their labels, such as `image_folder` gives.
        batch_size: The samples in a batch on each rank.
        train: False gives the evaluation pipeline, with integer labels, a padded last batch and the field "valid".
        size: The side of the training crop, in pixels.
        num_classes: The length of each training label.
        dtype: "float32", "float16" or "bfloat16", for the images.
        layout: "NHWC", "NCHW" or "HWCN", for the images.

    Example:
        >>> evaluation = gl.presets.deit(gl.image_folder("gpuloader-demo/images"), 48, train=False)
        >>> sorted(evaluation.element_spec)
        ['image', 'label', 'valid']
    """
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
    """The pipeline of DINO, whose "image" is a tuple of two views of 224 pixels and then the local views of 96.

    The views get a random crop and flip, colour jitter, grayscale and blur, and the second also solarize.

    Args:
        source: A pipeline of encoded images, such as `image_folder` gives.
        batch_size: The samples in a batch on each rank.
        train: False gives the evaluation pipeline of `deit`, which has no views.
        local_views: The number of views of 96 pixels, from 0 up.
        dtype: "float32", "float16" or "bfloat16", for the images.
        layout: "NHWC", "NCHW" or "HWCN", for the images.

    Example:
        >>> train = gl.presets.dino(gl.image_folder("gpuloader-demo/images"), 8, local_views=1)
        >>> [view.shape for view in train.element_spec["image"]]
        [(8, 3, 224, 224), (8, 3, 224, 224), (8, 3, 96, 96)]
    """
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
    """The pipeline of SimCLR in its common PyTorch form, whose "image" is a tuple of two views of 224 pixels.

    The views get a random crop and flip, strong colour jitter, grayscale and blur.

    Args:
        source: A pipeline of encoded images, such as `image_folder` gives.
        batch_size: The samples in a batch on each rank.
        train: False gives the evaluation pipeline of `deit`, which has no views.
        dtype: "float32", "float16" or "bfloat16", for the images.
        layout: "NHWC", "NCHW" or "HWCN", for the images.

    Example:
        >>> train = gl.presets.simclr(gl.image_folder("gpuloader-demo/images"), 8)
        >>> [view.shape for view in train.element_spec["image"]]
        [(8, 3, 224, 224), (8, 3, 224, 224)]
    """
    if not train:
        return _centred(source, 256, "bicubic", dtype).batch(batch_size, pad=True, layout=layout)
    colours = color_jitter(0.8, 0.8, 0.8, 0.2, p=0.8), random_grayscale(0.2), gaussian_blur(23, p=0.5)
    view = [random_resized_crop(224, interpolation="bicubic"), random_flip(), *colours]
    return _contrastive(source, [view, view], dtype, batch_size, layout)


def cifar(
    source: Pipeline, batch_size: int = 128, *, train: bool = True, dtype: str = "float32", layout: str = "NCHW"
) -> Pipeline:
    """The usual pipeline for CIFAR: a random crop of 32 pixels with padding 4, a flip, and erasing.

    It normalizes with CIFAR-10's customary mean and standard deviation, and fills erased boxes with the mean colour.

    Args:
        source: A pipeline of uint8 arrays of shape (32, 32, 3), such as `from_tensor_slices` gives.
        batch_size: The samples in a batch on each rank.
        train: False gives the evaluation pipeline, which only normalizes, pads its last batch and adds "valid".
        dtype: "float32", "float16" or "bfloat16", for the images.
        layout: "NHWC", "NCHW" or "HWCN", for the images.

    Example:
        >>> arrays = {"image": np.zeros((100, 32, 32, 3), np.uint8), "label": np.arange(100) % 10}
        >>> gl.presets.cifar(gl.from_tensor_slices(arrays), 16).element_spec["image"].shape
        (16, 3, 32, 32)
    """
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
    """The pipeline of AmoebaNet, with values in [-1, 1] and one-hot labels.

    Training applies a random crop, a flip and a colour shift. Evaluation resizes the central 87.5% of each side.

    Args:
        source: A pipeline of encoded images and their labels. It may also be `synthetic(299)`, whose images are used
            as they are, whatever `size` and `dtype` say.
        batch_size: The samples in a batch on each rank.
        train: False gives the evaluation pipeline, with a padded last batch and the field "valid".
        size: The side of the images in pixels, in training and in evaluation.
        num_classes: The length of each label.
        dtype: "float32", "float16" or "bfloat16", for the images.
        layout: "NHWC", "NCHW" or "HWCN", for the images.

    Example:
        >>> train = gl.presets.amoebanet(gl.image_folder("gpuloader-demo/images"), 8, num_classes=4)
        >>> train.element_spec["image"].shape, train.element_spec["label"].shape
        ((299, 299, 3, 8), (8, 4))
    """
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
