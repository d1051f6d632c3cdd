"""Translates torchvision's and timm's transforms into ops. A step is reproduced, or named: never dropped."""

import logging
from typing import Any

from gpuloader.core import checks
from gpuloader.ops.base import Op
from gpuloader.ops.decode import decode as decode_op
from gpuloader.plugins.torch_transforms._targets import checking
from gpuloader.plugins.torch_transforms._translator import Translation, UnknownTransformError, translate

__all__ = ["Translation", "UnknownTransformError", "from_torchvision", "translate"]


def from_torchvision(transform: Any, decode: bool = True) -> list[Op]:
    """Return the ops that do what a transform does to a PIL image, for `pipeline.map(*ops)`.

    The ops leave the order of the axes to the `layout` of `batch`. A step that they reproduce only closely, such as a
    resize of a tensor, is named in a logged warning.

    The pipeline's targets follow the ops. If a v2 step would give a mask another fill than `targets(mask_fill=)` says,
    `map` raises, or warns if both have only their defaults.

    Args:
        transform: A transform of torchvision v1 or v2 or of timm, a `Compose` or a list of them, or what a weights
            object's `transforms()` returns.
        decode: Whether the ops start with `decode(exif_orientation=False)`. torchvision's and timm's data sets
            ignore the EXIF orientation too.

    Raises:
        ValueError: A step has no op. The message names it, and says what to write instead.

    Example:
        >>> from torchvision import transforms
        >>> from gpuloader.plugins.torch import from_torchvision
        >>> transform = transforms.Compose([transforms.RandomResizedCrop(64), transforms.ToTensor()])
        >>> images = gl.image_folder("gpuloader-demo/images").map(*from_torchvision(transform))
        >>> images.batch(16, layout="NCHW").element_spec["image"].shape
        (16, 3, 64, 64)
    """
    first = [decode_op(exif_orientation=False)] if checks.flag("from_torchvision's decode", decode) else []
    translation = translate(transform)
    if translation.channels != 3:
        raise UnknownTransformError(
            "Grayscale(num_output_channels=1) has no op, as images keep three channels; write Grayscale(3), and take "
            "images[:, :1] of each NCHW batch"
        )
    for note in translation.notes:
        logging.getLogger("gpuloader").warning("gpuloader: %s", note)
    if translation.ops:
        return [*first, *checking(translation.ops, translation.conditions)]
    return checking(first, translation.conditions)
