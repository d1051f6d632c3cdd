"""An image loader that decodes, crops and batches in its own CUDA kernels, with Pillow's pixels."""

from gpuloader.checks import AUTOTUNE
from gpuloader.config import load_config
from gpuloader.containers import image_list, parquet, tfrecord, webdataset
from gpuloader.errors import SampleError
from gpuloader.inputs import (
    from_generator,
    from_sequence,
    from_tensor_slices,
    from_tensors,
    image_files,
    image_folder,
    range,
    synthetic,
)
from gpuloader.loader import Loader
from gpuloader.ops.center_crop import center_crop
from gpuloader.ops.decode import decode
from gpuloader.ops.normalize import IMAGENET_MEAN, IMAGENET_STD, normalize
from gpuloader.ops.one_hot import one_hot
from gpuloader.ops.random_crop import random_crop
from gpuloader.ops.random_flip import random_flip
from gpuloader.ops.random_resized_crop import random_resized_crop
from gpuloader.ops.resize import resize
from gpuloader.pipeline import Pipeline

__all__ = [
    "AUTOTUNE",
    "IMAGENET_MEAN",
    "IMAGENET_STD",
    "Loader",
    "Pipeline",
    "SampleError",
    "center_crop",
    "decode",
    "from_generator",
    "from_sequence",
    "from_tensor_slices",
    "from_tensors",
    "image_files",
    "image_folder",
    "image_list",
    "load_config",
    "normalize",
    "one_hot",
    "parquet",
    "random_crop",
    "random_flip",
    "random_resized_crop",
    "range",
    "resize",
    "synthetic",
    "tfrecord",
    "webdataset",
]
