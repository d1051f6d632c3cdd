"""The recipes that learn from boxes and masks."""

from gpuloader.core import checks
from gpuloader.ops.base import Op
from gpuloader.ops.colours import color_jitter
from gpuloader.ops.crops import center_crop, random_crop
from gpuloader.ops.decode import decode
from gpuloader.ops.flips import random_flip
from gpuloader.ops.keep_ratio import letterbox, resize_keep_ratio
from gpuloader.ops.mosaic import mosaic
from gpuloader.ops.normalize import normalize
from gpuloader.ops.photometric import random_photometric_distort
from gpuloader.ops.random_sizes import scale_jitter
from gpuloader.ops.resizes import resize
from gpuloader.ops.sanitize_boxes import sanitize_boxes
from gpuloader.ops.ssd import random_iou_crop, random_zoom_out
from gpuloader.pipeline import Pipeline

_MEAN_COLOUR, _GRAY = (123, 117, 104), 114


def ssd(
    source: Pipeline,
    batch_size: int = 32,
    *,
    train: bool = True,
    size: int = 300,
    dtype: str = "float32",
    layout: str = "NCHW",
    max_objects: int | None = None,
) -> Pipeline:
    """The pipeline of SSD, as torchvision trains it, with values from 0 to 1.

    Training zooms out, crops around an object, resizes to a square, flips and distorts the colours. It drops the
    objects that the crop has lost. Evaluation only resizes.

    Args:
        source: A pipeline of encoded images and their boxes, such as `coco` gives.
        batch_size: The samples in a batch on each rank.
        train: False gives the evaluation pipeline, with a padded last batch and the field "valid". It also has the
            fields that `original_boxes` takes.
        size: The side of the images in pixels, in training and in evaluation.
        dtype: "float32", "float16" or "bfloat16", for the images.
        layout: "NHWC", "NCHW" or "HWCN", for the images.
        max_objects: The number of objects that each sample is padded to, as in `batch`. None is the most in its batch.

    Example:
        >>> images = gl.image_folder("gpuloader-demo/images")
        >>> source = images.map(lambda sample: sample | {"boxes": [[60, 50, 180, 150]]}).targets(boxes="boxes")
        >>> gl.presets.ssd(source, 8).element_spec["image"].shape
        (8, 3, 300, 300)
    """
    if not train:
        return _for_scoring(source, resize((size, size)), batch_size, dtype, layout, max_objects)
    geometry = random_zoom_out(_MEAN_COLOUR), random_iou_crop(), resize((size, size)), random_flip()
    return _for_training(
        source, [*geometry, random_photometric_distort(), sanitize_boxes()], batch_size, dtype, layout, max_objects
    )


def lsj(
    source: Pipeline,
    batch_size: int = 16,
    *,
    train: bool = True,
    size: int = 1024,
    dtype: str = "float32",
    layout: str = "NCHW",
    max_objects: int | None = None,
) -> Pipeline:
    """The pipeline of large-scale jitter, as torchvision trains Mask R-CNN with it, with values from 0 to 1.

    Training resizes to between 0.1 and 2 times what fits a square, crops or pads to that square, and flips. Evaluation
    resizes the shorter side to 800, or the longer to 1,333, and pads each batch to a multiple of 32.

    Args:
        source: A pipeline of encoded images and their boxes, such as `coco` gives.
        batch_size: The samples in a batch on each rank.
        train: False gives the evaluation pipeline, with a padded last batch and the field "valid". It also has the
            fields that `original_boxes` takes.
        size: The side of the training crop, in pixels.
        dtype: "float32", "float16" or "bfloat16", for the images.
        layout: "NHWC", "NCHW" or "HWCN", for the images.
        max_objects: The number of objects that each sample is padded to, as in `batch`. None is the most in its batch.

    Example:
        >>> images = gl.image_folder("gpuloader-demo/images")
        >>> source = images.map(lambda sample: sample | {"boxes": [[60, 50, 180, 150]]}).targets(boxes="boxes")
        >>> gl.presets.lsj(source, 2, size=256).element_spec["image"].shape
        (2, 3, 256, 256)
    """
    if not train:
        return _for_scoring(source, resize(800, max_size=1333), batch_size, dtype, layout, max_objects, pad_to=32)
    ops = [scale_jitter(size), random_crop(size, pad_if_needed=True, fill=_MEAN_COLOUR), random_flip()]
    return _for_training(source, [*ops, sanitize_boxes()], batch_size, dtype, layout, max_objects)


def yolo(
    source: Pipeline,
    batch_size: int = 16,
    *,
    train: bool = True,
    size: int = 640,
    dtype: str = "float32",
    layout: str = "NCHW",
    max_objects: int | None = None,
) -> Pipeline:
    """A pipeline in the manner of YOLOv5, with values from 0 to 1.

    Training makes a mosaic of twice the size, scales it by 0.5 to 1.5, and crops within a tenth of `size` from its
    middle. A flip and colour jitter follow. Evaluation fits each image into a gray square.

    Args:
        source: A pipeline of encoded images and their boxes, such as `gl.yolo` gives.
        batch_size: The samples in a batch on each rank.
        train: False gives the evaluation pipeline, with a padded last batch and the field "valid". It also has the
            fields that `original_boxes` takes.
        size: The side of the images in pixels, in training and in evaluation.
        dtype: "float32", "float16" or "bfloat16", for the images.
        layout: "NHWC", "NCHW" or "HWCN", for the images.
        max_objects: The number of objects that each sample is padded to, as in `batch`. None is the most in its batch.

    Example:
        >>> images = gl.image_folder("gpuloader-demo/images")
        >>> source = images.map(lambda sample: sample | {"boxes": [[60, 50, 180, 150]]}).targets(boxes="boxes")
        >>> gl.presets.yolo(source, 4, size=320).element_spec["image"].shape
        (4, 3, 320, 320)
    """
    size = checks.integer("yolo's size", size, 2, checks.MAX_SIDE // 2)
    if not train:
        return _for_scoring(source, letterbox(size), batch_size, dtype, layout, max_objects)
    # A resize and crops cost less than random_affine would on the whole mosaic.
    moved = scale_jitter(2 * size, (0.5, 1.5)), center_crop(size + 2 * (size // 10), _GRAY), random_crop(size)
    ops = [mosaic(2 * size), *moved, random_flip(), color_jitter(0.4, 0, 0.7, 0.015), sanitize_boxes(2)]
    return _for_training(source, ops, batch_size, dtype, layout, max_objects)


def segmentation(
    source: Pipeline,
    batch_size: int = 8,
    *,
    train: bool = True,
    size: int = 480,
    dtype: str = "float32",
    layout: str = "NCHW",
) -> Pipeline:
    """The pipeline of torchvision's reference for semantic segmentation, normalized as for ImageNet.

    Training resizes the shorter side to between 260 and 1,040, flips, and takes a random crop, which pads the image
    with black and the mask with its fill. Evaluation resizes the shorter side to 520, and pads to a batch's largest.

    Args:
        source: A pipeline of encoded images and their masks, such as `image_pairs` gives.
        batch_size: The samples in a batch on each rank.
        train: False gives the evaluation pipeline, with a padded last batch and the field "valid".
        size: The side of the training crop, in pixels. The other lengths change in proportion, also in evaluation.
        dtype: "float32", "float16" or "bfloat16", for the images.
        layout: "NHWC", "NCHW" or "HWCN", for the images.

    Example:
        >>> import pathlib, tempfile
        >>> from PIL import Image
        >>> root = pathlib.Path(tempfile.mkdtemp(dir="."))
        >>> Image.new("RGB", (64, 48)).save(root / "0.jpg")
        >>> Image.new("L", (64, 48)).save(root / "0.png")
        >>> source = gl.image_pairs(root / "*.jpg", mask=root / "*.png")
        >>> gl.presets.segmentation(source, 1).element_spec["mask"].shape
        (1, 480, 480)
    """
    shorter = round(checks.integer("segmentation's size", size, 1, checks.MAX_SIDE) * 520 / 480)
    if not train:
        resized = source.map(decode(), resize(shorter), normalize(dtype=dtype))
        return resized.batch(batch_size, pad=True, layout=layout, pad_to=1)
    ops = resize_keep_ratio(shorter, scale_p=1, scale=(0.5, 2)), random_flip(), random_crop(size, pad_if_needed=True)
    return source.shuffle().map(decode(), *ops, normalize(dtype=dtype)).batch(batch_size, True, layout=layout)


def _for_training(
    source: Pipeline, ops: list[Op], batch_size: int, dtype: str, layout: str, max_objects: int | None
) -> Pipeline:
    # torchvision's detection models subtract a mean by themselves, and YOLO subtracts none.
    augmented = source.shuffle().map(decode(), *ops, normalize(0, 1, dtype))
    return augmented.batch(batch_size, True, layout=layout, max_objects=max_objects)


def _for_scoring(
    source: Pipeline,
    op: Op,
    batch_size: int,
    dtype: str,
    layout: str,
    max_objects: int | None,
    pad_to: int | None = None,
) -> Pipeline:
    resized = source.map(decode(), op, normalize(0, 1, dtype))
    return resized.batch(batch_size, pad=True, layout=layout, max_objects=max_objects, pad_to=pad_to, to_original=True)
