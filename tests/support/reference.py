"""The right pixels, from Pillow."""

import numpy as np
from PIL import Image, ImageOps


def upright(path):
    with Image.open(path) as image:
        return ImageOps.exif_transpose(image).convert("RGB")


def resized(image, size, interpolation="bilinear"):
    """One axis at a time, since a single call of Pillow 13 picks its own order."""
    height, width = size
    method = Image.Resampling[interpolation.upper()]
    return image.resize((width, image.height), method).resize((width, height), method)


def replay(path, sample, size=None, interpolation="bilinear"):
    """Crop, resize and flip as a sample's trace says."""
    top, left, height, width = sample["crop"].tolist()
    image = upright(path).crop((left, top, left + width, top + height))
    image = resized(image, size, interpolation) if size else image
    return ImageOps.mirror(image) if sample["flipped"] else image


def assert_same(actual, expected, note=""):
    expected = np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), note
    assert actual.tobytes() == expected.tobytes(), f"{note}: {np.count_nonzero(actual != expected)} values differ"
