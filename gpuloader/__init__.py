"""An image loader that decodes, crops and batches in its own CUDA kernels, with Pillow's pixels.

A `Pipeline` describes what to load. It starts with a source, such as `image_folder`, and continues with stages, such
as `shuffle`, `map` and `batch`. Ops, such as `decode()`, go into `map`. A `Loader` runs a pipeline on a GPU, or on the
CPU if there is none. For a framework's tensors, use `gpuloader.plugins.torch`, `.jax` or `.tensorflow` in its place.
`presets` has ready-made pipelines, and `load_config` reads one from TOML.

A random op draws its parameters from the same distribution as the operation that it reproduces, but not the same
values from the same seed.

Pass `AUTOTUNE` as a prefetch depth, as `num_parallel_calls` or as `threads` to let the loader choose the number.
`IMAGENET_MEAN` and `IMAGENET_STD` are the defaults of `normalize`, for red, green and blue.

Every example in `help()` assumes `import gpuloader as gl`, `import numpy as np`, and the folder
"gpuloader-demo/images" that the command `gpuloader demo` makes, which has 128 images in 4 classes. Those for
list files and shards name files that you would bring.

Example:
    >>> images = gl.image_folder("gpuloader-demo/images").shuffle()
    >>> pipeline = images.map(gl.decode(), gl.random_resized_crop(224), gl.random_flip(), gl.normalize()).batch(64)
    >>> [batch["image"].shape for batch in gl.Loader(pipeline)]
    [(64, 224, 224, 3), (64, 224, 224, 3)]
"""

from gpuloader import presets
from gpuloader.config import load_config
from gpuloader.core.checks import AUTOTUNE
from gpuloader.errors import SampleError
from gpuloader.loader import Loader
from gpuloader.ops.affine import random_affine, random_rotation
from gpuloader.ops.aug_mix import aug_mix
from gpuloader.ops.auto_augment import auto_augment, rand_augment, trivial_augment
from gpuloader.ops.branches import random_apply, random_choice
from gpuloader.ops.colours import color_jitter, random_color_shift
from gpuloader.ops.crops import center_crop, central_crop, random_crop
from gpuloader.ops.decode import decode
from gpuloader.ops.flips import random_flip, random_rot90, random_vertical_flip
from gpuloader.ops.gaussian_blur import gaussian_blur
from gpuloader.ops.keep_ratio import letterbox, resize_keep_ratio
from gpuloader.ops.labels import mixup, one_hot
from gpuloader.ops.mosaic import mosaic
from gpuloader.ops.normalize import IMAGENET_MEAN, IMAGENET_STD, normalize
from gpuloader.ops.pad import pad
from gpuloader.ops.perspective import random_perspective
from gpuloader.ops.photometric import random_channel_permutation, random_photometric_distort
from gpuloader.ops.random_erasing import random_erasing
from gpuloader.ops.random_resized_crop import random_resized_crop
from gpuloader.ops.random_sizes import random_resize, random_shortest_size, scale_jitter
from gpuloader.ops.resizes import resize
from gpuloader.ops.sanitize_boxes import sanitize_boxes
from gpuloader.ops.simple_effects import (
    grayscale,
    random_autocontrast,
    random_equalize,
    random_grayscale,
    random_invert,
    random_posterize,
    random_sharpness,
    random_solarize,
)
from gpuloader.ops.ssd import random_iou_crop, random_zoom_out
from gpuloader.ops.timm_aug_mix import timm_aug_mix
from gpuloader.ops.timm_auto_augment import timm_auto_augment
from gpuloader.ops.timm_rand_augment import timm_rand_augment
from gpuloader.ops.views import views
from gpuloader.pipeline import Pipeline
from gpuloader.pipeline.annotated import image_pairs, voc, yolo
from gpuloader.pipeline.coco import coco
from gpuloader.pipeline.concat import concat
from gpuloader.pipeline.containers import parquet, tfrecord, webdataset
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
from gpuloader.pipeline.mix import mix
from gpuloader.pipeline.originals import original_boxes
from gpuloader.pipeline.tables import image_list, image_table

__all__ = [
    "AUTOTUNE",
    "IMAGENET_MEAN",
    "IMAGENET_STD",
    "Loader",
    "Pipeline",
    "SampleError",
    "aug_mix",
    "auto_augment",
    "center_crop",
    "central_crop",
    "coco",
    "color_jitter",
    "concat",
    "decode",
    "from_generator",
    "from_sequence",
    "from_tensor_slices",
    "from_tensors",
    "gaussian_blur",
    "grayscale",
    "image_files",
    "image_folder",
    "image_list",
    "image_pairs",
    "image_table",
    "letterbox",
    "load_config",
    "mix",
    "mixup",
    "mosaic",
    "normalize",
    "one_hot",
    "original_boxes",
    "pad",
    "parquet",
    "presets",
    "rand_augment",
    "random_affine",
    "random_apply",
    "random_autocontrast",
    "random_channel_permutation",
    "random_choice",
    "random_color_shift",
    "random_crop",
    "random_equalize",
    "random_erasing",
    "random_flip",
    "random_grayscale",
    "random_invert",
    "random_iou_crop",
    "random_perspective",
    "random_photometric_distort",
    "random_posterize",
    "random_resize",
    "random_resized_crop",
    "random_rot90",
    "random_rotation",
    "random_sharpness",
    "random_shortest_size",
    "random_solarize",
    "random_vertical_flip",
    "random_zoom_out",
    "range",
    "resize",
    "resize_keep_ratio",
    "sanitize_boxes",
    "scale_jitter",
    "synthetic",
    "tfrecord",
    "timm_aug_mix",
    "timm_auto_augment",
    "timm_rand_augment",
    "trivial_augment",
    "views",
    "voc",
    "webdataset",
    "yolo",
]
