"""Made-up samples with targets, and what Pillow makes of them. None of it needs torchvision or pycocotools."""

import io
import json
from collections import Counter

import numpy as np
from PIL import Image

import gpuloader as gl
from gpuloader.core.rng import Draws, derive, salt
from gpuloader.plan.filters import NEAREST
from gpuloader.plan.geometry import Cropping, Resizing, Warping
from gpuloader.plan.objects import Objects
from gpuloader.plan.target_plan import TargetPlan
from support import pillow_modes
from support.reference import resized


def encoded(values, format="PNG"):
    pillow_modes.as_image(np.atleast_3d(values)).save(file := io.BytesIO(), format)
    return file.getvalue()


def ellipses(size, count, rng):
    """Their masks, and their boxes as left, top, right and bottom."""
    sides = np.maximum(rng.uniform(0.2, 0.9, (count, 2)) * size, 1).astype(int)
    corners = rng.integers(0, size - sides + 1)
    masks = np.zeros((count, *size), np.uint8)
    for mask, (top, left), (height, width) in zip(masks, corners, sides, strict=True):
        y, x = ((np.arange(side) + 0.5) * 2 / side - 1 for side in (height, width))
        mask[top : top + height, left : left + width] = y[:, None] ** 2 + x**2 <= 1
    return masks, np.hstack([corners[:, ::-1], (corners + sides)[:, ::-1]])


def coco_source(file, paths, objects, masks=True):
    """`objects` yields the masks and boxes of each image. The masks are written as uncompressed run lengths."""
    images, annotations = [], []
    for number, (path, (own, boxes)) in enumerate(zip(paths, objects, strict=True)):
        size = own.shape[1:]
        images.append({"id": number, "file_name": "/".join(path.parts[-2:]), "height": size[0], "width": size[1]})
        for mask, (left, top, right, bottom) in zip(own, boxes.tolist(), strict=True):
            changes = np.flatnonzero(np.diff(mask.T.ravel(), prepend=np.uint8(0)))
            runs = {"counts": np.diff([0, *changes, mask.size]).tolist(), "size": size}
            box = [left, top, right - left, bottom - top]
            annotations.append({"image_id": number, "category_id": 1, "bbox": box, "segmentation": runs})
    categories = [{"id": 1, "name": "ellipse"}]
    file.write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))
    return gl.coco(file, paths[0].parents[1], masks)


def drawn(ops, size, position, boxes=()):
    """The plan that the ops make for this sample of a run with the default seed."""
    boxes, uses = np.array(boxes, np.float64).reshape(-1, 4), Counter()
    plan = TargetPlan(np.array([size]), Objects(np.arange(len(boxes)), np.zeros(len(boxes), int), {"boxes": boxes}))
    for op in ops:
        op.edit(plan, Draws(0, derive(0, 0), np.array([position])).keys(salt(op.name, uses[op.name])))
        uses[op.name] += 1
    return plan


def moved_image(pixels, plan):
    return pillow_modes.transformed(np.atleast_3d(pixels), 1, plan.transforms, 0)


def moved_masks(masks, plan, fill):
    """Pillow moves the pixels' numbers, since it has no mode for most types. The last two axes are a mask's."""
    size = masks.shape[-2:]
    numbers = np.arange(1, size[0] * size[1] + 1, dtype=np.int32).reshape(*size, 1)
    numbers = pillow_modes.transformed(numbers, 1, list(map(_nearest_on_zeros, plan.transforms)), 0)[..., 0]
    values = masks.reshape(*masks.shape[:-2], size[0] * size[1])
    return np.where(numbers > 0, values[..., numbers - 1], masks.dtype.type(fill))


def _nearest_on_zeros(transform):
    if isinstance(transform, Cropping):
        return transform._replace(padding=transform.padding._replace(fill=(0, 0, 0)))
    if isinstance(transform, Resizing):
        return transform._replace(filters=np.full_like(transform.filters, NEAREST))
    if isinstance(transform, Warping):
        records = transform.records.copy()
        records["filter"], records["fill"] = NEAREST, 0
        return transform._replace(records=records)
    return transform


def mosaic(tiles, size, centre, fill, interpolation):
    """Of four arrays, each fitted to half of the size and pasted at its corner of the centre."""
    (y, x), canvas = centre, Image.new(Image.fromarray(tiles[0]).mode, size[::-1], fill)
    for quarter, tile in enumerate(tiles):
        own = np.array(tile.shape[:2])
        height, width = np.maximum(np.rint(own / (own / np.divide(size, 2)).max()).astype(int), 1).tolist()
        corner = x - width * (1 - quarter % 2), y - height * (quarter < 2)
        canvas.paste(resized(Image.fromarray(tile), (height, width), interpolation), corner)
    return np.asarray(canvas)


def padded(arrays, multiples, fill=0):
    """Stacked, with each axis filled up to the longest, and on to its multiple."""
    shape = -(-np.max([each.shape for each in arrays], axis=0) // multiples) * multiples
    result = np.full((len(arrays), *shape), fill, arrays[0].dtype)
    for target, array in zip(result, arrays, strict=True):
        target[tuple(map(slice, array.shape))] = array
    return result
