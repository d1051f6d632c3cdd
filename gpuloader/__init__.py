"""An image loader that decodes, crops and batches in its own CUDA kernels, with Pillow's pixels."""

from gpuloader import presets
from gpuloader.config import load_config
from gpuloader.core.checks import AUTOTUNE
from gpuloader.errors import SampleError
from gpuloader.loader import Loader
from gpuloader.ops.auto_augment import rand_augment, trivial_augment
from gpuloader.ops.colours import (
    color_jitter,
    random_autocontrast,
    random_color_shift,
    random_equalize,
    random_grayscale,
    random_posterize,
    random_solarize,
)
from gpuloader.ops.crops import center_crop, central_crop, random_crop, random_resized_crop
from gpuloader.ops.decode import decode
from gpuloader.ops.gaussian_blur import gaussian_blur
from gpuloader.ops.geometry import random_flip, resize
from gpuloader.ops.labels import mixup, one_hot
from gpuloader.ops.normalize import IMAGENET_MEAN, IMAGENET_STD, normalize
from gpuloader.ops.random_erasing import random_erasing
from gpuloader.ops.timm_rand_augment import timm_rand_augment
from gpuloader.ops.views import views
from gpuloader.pipeline import Pipeline
from gpuloader.pipeline.containers import image_list, parquet, tfrecord, webdataset
from gpuloader.pipeline.inputs import (
    from_generator,
    from_sequence,
    from_tensor_slices,
    from_tensors,
    image_files,
    image_folder,
    range,
    synthetic,
)

__all__ = [
    "AUTOTUNE",
    "IMAGENET_MEAN",
    "IMAGENET_STD",
    "Loader",
    "Pipeline",
    "SampleError",
    "center_crop",
    "central_crop",
    "color_jitter",
    "decode",
    "from_generator",
    "from_sequence",
    "from_tensor_slices",
    "from_tensors",
    "gaussian_blur",
    "image_files",
    "image_folder",
    "image_list",
    "load_config",
    "mixup",
    "normalize",
    "one_hot",
    "parquet",
    "presets",
    "rand_augment",
    "random_autocontrast",
    "random_color_shift",
    "random_crop",
    "random_equalize",
    "random_erasing",
    "random_flip",
    "random_grayscale",
    "random_posterize",
    "random_resized_crop",
    "random_solarize",
    "range",
    "resize",
    "synthetic",
    "tfrecord",
    "timm_rand_augment",
    "trivial_augment",
    "views",
    "webdataset",
]
