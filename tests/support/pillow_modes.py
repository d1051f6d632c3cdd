"""What Pillow makes of an RGBA, I;16 or F image, for a chain of plan/geometry.py's transforms."""

import numpy as np
from PIL import ExifTags, Image, ImageOps

from gpuloader.core.layouts import output_type
from gpuloader.plan.filters import FILTERS, NEAREST
from gpuloader.plan.geometry import Cropping, Flipping, Resizing
from support.reference import resized

SCALES = {"uint8": 255, "uint16": 65535, "float32": 1}
# Pillow 11 clamps only the high byte of an I;16 value that a filter takes past 65535.
_CLAMPS = np.asarray(Image.fromarray(np.uint16([[0, 65535, 65535]])).resize((7, 1)))[0, 4] == 65535


def as_image(pixels):
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def as_pixels(image):
    return np.atleast_3d(np.asarray(image))


def transformed(pixels, orientation, transforms, place):
    """`pixels` are as stored, (height, width, channels), and `place` is the image's in the transforms' batch."""
    image = as_image(pixels)
    image.getexif()[ExifTags.Base.Orientation] = int(orientation)
    image = ImageOps.exif_transpose(image)
    for transform in transforms:
        size = tuple(transform.sizes[place].tolist())
        if isinstance(transform, Cropping):
            image = _cropped(image, transform.corners[place].tolist(), size, transform.padding)
        elif isinstance(transform, Flipping):
            image = (ImageOps.flip, ImageOps.mirror)[transform.axis](image) if transform.chosen[place] else image
        elif isinstance(transform, Resizing):
            image = _resized(image, size, transform.filters[place])
        else:
            image = _warped(image, size, transform.records[place], transform.perspective)
    return as_pixels(image)


def batch(images, orientations, transforms, output):
    """What `lower_pixels` stands for, given the same arguments."""
    dtype, channels = images[0].dtype, images[0].shape[2]
    result = np.zeros((len(images), *output.canvas, channels), output_type(output.dtype) if output.dtype else dtype)
    for place, (pixels, orientation) in enumerate(zip(images, orientations, strict=True)):
        values = transformed(pixels, orientation, transforms, place)
        with np.errstate(all="ignore"):
            if output.dtype:
                values = values.astype(np.float32) / np.float32(SCALES[dtype.name])
                values = (values - np.float32(output.mean)) / np.float32(output.std)
            result[place, : values.shape[0], : values.shape[1]] = values
    return result.transpose(*map("NHWC".index, output.layout))


def _fill(image, colour):
    red, green, blue = map(int, colour[:3])
    return (red, green, blue, red if red == green == blue else 255) if image.mode == "RGBA" else red


def _cropped(image, corner, size, padding):
    (top, left), (height, width) = corner, size
    rows = max(-top, 0), max(top + height - image.height, 0)
    columns = max(-left, 0), max(left + width - image.width, 0)
    if padding.mode == "constant":
        image = ImageOps.expand(image, (columns[0], rows[0], columns[1], rows[1]), _fill(image, padding.fill))
    else:
        image = as_image(np.pad(as_pixels(image), (rows, columns, (0, 0)), padding.mode))
    top, left = max(top, 0), max(left, 0)
    return image.crop((left, top, left + width, top + height))


def _resized(image, size, kind):
    if size == image.size[::-1]:
        return image
    if image.mode == "RGBA" and kind != NEAREST:  # once around both axes, as in a single call
        return resized(image.convert("RGBa"), size, FILTERS[kind]).convert("RGBA")
    if image.mode == "I;16" and kind == NEAREST:  # Pillow picks other pixels than in any other mode
        return _through_floats(image, lambda floats: resized(floats, size, "nearest"))
    if image.mode == "I;16" and not _CLAMPS:
        for part in (image.height, size[1]), size:
            values = np.asarray(resized(image.convert("I"), part, FILTERS[kind]))
            image = Image.fromarray(values.clip(0, 65535).astype(np.uint16))
    return resized(image, size, FILTERS[kind])


def _warped(image, size, record, perspective):
    if image.mode == "I;16":  # Pillow's filters take its bytes for pixels
        return _through_floats(image, lambda floats: _warped(floats, size, record, perspective))
    entries, (width, height) = tuple(record["map"].tolist()), image.size
    turns = {  # for which `rotate` uses no filter
        ((1, 0, 0, 0, 1, 0, 0, 0), (height, width)): 0,
        ((0, -1, width, 1, 0, 0, 0, 0), (width, height)): 90,
        ((-1, 0, width, 0, -1, height, 0, 0), (height, width)): 180,
        ((0, 1, 0, -1, 0, height, 0, 0), (width, height)): 270,
    }
    resample = Image.Resampling[FILTERS[record["filter"]].upper()]
    if (entries, size) in turns:
        return image.rotate(turns[entries, size], resample, expand=True)
    method = Image.Transform.PERSPECTIVE if perspective else Image.Transform.AFFINE
    return image.transform(size[::-1], method, entries, resample, fillcolor=_fill(image, record["fill"]))


def _through_floats(image, change):
    values = np.asarray(change(Image.fromarray(np.asarray(image, np.float32))), np.float64)
    return Image.fromarray(np.floor(values + 0.5).clip(0, 65535).astype(np.uint16))
