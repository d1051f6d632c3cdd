"""Samples with every kind of target, and what Pillow and torchvision v2 make of them in the place of our ops."""

import io
from collections import Counter

import numpy as np
import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional as F

import gpuloader as gl
from gpuloader.core.rng import Draws, derive, salt
from gpuloader.plan.effects import Kind
from gpuloader.plan.objects import Objects
from gpuloader.plan.target_plan import TargetPlan
from support import chains, jpegs
from support.reference import assert_same

KINDS = {"after": "image", "mask": "mask", "boxes": "boxes", "masks": "masks", "keypoints": "keypoints"}
OF_OBJECTS = {"boxes", "labels", "masks", "keypoints", "crowd", "difficult"}
PAIRS = [(0, 2)]
NEAREST = InterpolationMode.NEAREST


def png(values, **options):
    (values if isinstance(values, Image.Image) else Image.fromarray(values)).save(
        file := io.BytesIO(), "PNG", **options
    )
    return file.getvalue()


def sample(seed, size=None, count=None):
    rng = np.random.default_rng(seed)
    height, width = size or rng.integers(24, 70, 2).tolist()
    count = rng.integers(5) if count is None else count
    corners = np.sort(rng.uniform(0, 1, (count, 2, 2)) * (width, height), axis=1)
    return {
        "image": jpegs.picture(height, width, seed),
        "after": jpegs.noise(height, width, seed),
        "mask": rng.integers(0, 200, (height, width), np.uint8),
        "boxes": corners.reshape(count, 4).astype(np.float32),
        "labels": rng.integers(1, 9, count),
        "masks": rng.integers(0, 2, (count, height, width), np.uint8),
        "keypoints": (rng.uniform(0, 1, (count, 3, 3)) * (width - 1, height - 1, 0) + (0, 0, 2)).astype(np.float32),
        "id": seed,
    }


def pipeline_of(samples):
    kinds = {name: kind for name, kind in KINDS.items() if name in samples[0]}
    return gl.from_sequence(samples).targets(**kinds, flip_pairs=PAIRS)


def detection_op(rng):
    ops = [
        gl.sanitize_boxes(rng.uniform(1, 6)),
        gl.random_iou_crop(),
        gl.random_zoom_out([0, (9, 80, 200)][rng.integers(2)], (1, 2), 0.7),
        gl.scale_jitter((40, 50), (0.4, 2)),
        gl.random_shortest_size([20, 33, 41], 50, "bicubic"),
        gl.random_apply([gl.random_iou_crop(), gl.sanitize_boxes(3)]),
    ]
    return ops[rng.integers(len(ops))]


def chain(rng, source, length):
    """Of ops that the source's targets allow."""
    ops = []
    while len(ops) < length:
        op = [chains.any_op, chains.any_op, chains.changing_size_op, detection_op][rng.integers(4)](rng)
        try:
            source.map(*ops, op)
        except ValueError:
            continue
        ops.append(op)
    return ops


def replayed(given, ops, seed=0, position=0, pairs=PAIRS):
    draws, uses = Draws(seed, derive(0, 0), np.array([position])), Counter()
    for op in ops:
        given = _applied(op, given, draws.keys(salt(op.name, uses[op.name])), pairs)
        uses[op.name] += 1
    return given


def moved(given, function, swapped=()):
    """`function` takes a PIL image or one of torchvision's tensors, and the fill. `swapped` are pairs of keypoints."""
    result, size = dict(given), given["image"].shape[:2]
    canvas = function(Image.new("L", size[::-1]), 0).size[::-1]
    if "mask" in given:
        result["mask"] = np.asarray(function(Image.fromarray(given["mask"]), 255))
    if "masks" in given:
        masks = [function(Image.fromarray(each), 0) for each in given["masks"]]
        result["masks"] = np.array(masks, np.uint8).reshape(-1, *canvas)
    if len(given.get("boxes", ())):
        boxes = tv_tensors.BoundingBoxes(given["boxes"], format="XYXY", canvas_size=size)
        result["boxes"] = function(boxes, 0).numpy().clip(0, canvas[::-1] * 2).astype(np.float32)
    if len(given.get("keypoints", ())):
        points = function(tv_tensors.KeyPoints(given["keypoints"][..., :2].copy(), canvas_size=size), 0).numpy()
        inside = ((points > -1e-4) & (points < canvas[::-1])).all(axis=-1, keepdims=True)
        points = np.concatenate([points, given["keypoints"][..., 2:] * inside], axis=-1)
        for left, right in swapped:
            points[:, [left, right]] = points[:, [right, left]]
        result["keypoints"] = points
    return result


def _crop(top, left, height, width, mode="constant"):
    border = abs(top) + abs(left) + height + width

    def function(value, fill):
        if isinstance(value, Image.Image):
            return F.crop(F.pad(value, border, fill, mode), top + border, left + border, height, width)
        return F.crop(value, top, left, height, width)

    return function


def _resize(size):
    return lambda value, fill: F.resize(value, size, NEAREST)


def _affine(entries):
    """torchvision's policies take no boxes, but its perspective takes any map."""

    def function(value, fill):
        if isinstance(value, Image.Image):
            return value.transform(value.size, Image.Transform.AFFINE, entries, fillcolor=fill)
        return F.perspective(value, None, None, coefficients=[*entries, 0, 0])

    return function


def _functions(op, plan, size):
    """What the op comes to, each with whether it mirrors."""
    (box,), (flipped,) = plan.trace()
    drawn, mode = plan.drawn[0][0].tolist() if plan.drawn else None, getattr(op, "padding_mode", "constant")
    match op.name:
        case "center_crop" | "central_crop" | "random_crop" | "pad":
            return [(_crop(*box.tolist(), mode), False)]
        case "random_iou_crop":
            return [(_crop(*drawn[:4]), False)]
        case "random_zoom_out":
            return [(lambda value, fill: F.pad(value, drawn, fill), False)]
        case "resize" | "resize_keep_ratio" | "scale_jitter" | "random_shortest_size":
            return [(_resize(drawn or plan.size), False)]
        case "random_resized_crop":
            return [(_crop(*box.tolist()), False), (_resize(op.size), False)]
        case "letterbox":
            fitted = [
                max(side, 1)
                for side in chains.timm.ResizeKeepRatio.get_params(Image.new("L", size[::-1]), op.size, 1.0)
            ]
            top, left = (-((whole - own) // 2) for whole, own in zip(op.size, fitted, strict=True))
            return [(_resize(fitted), False), (_crop(top, left, *op.size), False)]
        case "random_flip":
            return [(lambda value, fill: F.horizontal_flip(value), True)] * int(flipped)
        case "random_vertical_flip":
            return [(lambda value, fill: F.vertical_flip(value), True)] * drawn[0]
        case "random_rot90":
            return [(lambda value, fill: F.rotate(value, 90 * drawn[0], expand=True), False)]
        case "random_rotation":
            return [(lambda value, fill: F.rotate(value, drawn[0], NEAREST, op.expand, op.center, fill), False)]
        case "random_affine":
            return [
                (lambda value, fill: F.affine(value, drawn[0], drawn[1:3], drawn[3], drawn[4:], NEAREST, fill), False)
            ]
        case "random_perspective":
            return [(lambda value, fill: F.perspective(value, None, None, NEAREST, fill, drawn), False)]
    return [(_affine(own["values"].tolist()), False) for (own,) in plan.records[1:] if own["kind"] == Kind.AFFINE]


def _applied(op, given, keys, pairs):
    boxes, size = given.get("boxes", np.zeros((0, 4))).astype(np.float64), given["image"].shape[:2]
    objects = Objects(np.arange(len(boxes)), np.zeros(len(boxes), np.int64), {"boxes": boxes})
    op.edit(plan := TargetPlan(np.array([size]), objects), keys)
    drawn = plan.drawn[0][0].tolist() if plan.drawn else None
    if op.name in ("random_apply", "random_choice"):
        for branch, inner, own_keys in op.keyed_ops(keys):
            given = _applied(inner, given, own_keys, pairs) if [branch] == drawn else given
        return given
    if op.name == "sanitize_boxes":
        boxes = torch.tensor(given["boxes"])
        kept = F.sanitize_bounding_boxes(boxes, "XYXY", size, op.min_size)[1].numpy()
        return given | {name: given[name][kept] for name in OF_OBJECTS.intersection(given)}

    result = given
    for function, mirrors in _functions(op, plan, size):
        result = moved(result, function, pairs if mirrors else ())
        result["image"] = np.asarray(function(Image.fromarray(result["image"]), 0))  # for its size
    if op.name == "random_iou_crop" and drawn[4]:
        centres = (given["boxes"][:, :2] + given["boxes"][:, 2:]) / 2 - drawn[1::-1]
        result["boxes"] = result["boxes"] * ((centres > 0) & (centres < drawn[3:1:-1])).all(axis=1)[:, None]
    pictures = {name: Image.fromarray(given[name]) for name in ("image", "after") if name in given}
    return result | {name: np.asarray(_picture(op, each, drawn, keys)) for name, each in pictures.items()}


def _picture(op, image, drawn, keys):
    match op.name:
        case "random_iou_crop":
            return F.crop(image, *drawn[:4])
        case "random_zoom_out":
            return F.pad(image, drawn, op.fill)
        case "scale_jitter" | "random_shortest_size":
            return chains.resized(image, drawn, op.interpolation)
    return chains.applied(op, image, keys)


def unpadded(batch, place):
    """One sample of an NHWC batch, without what padding added."""
    result = {name: values[place] for name, values in batch.items() if not isinstance(values, dict)}
    for name in OF_OBJECTS.intersection(batch):
        assert (result[name][result["count"] :] == (-1 if name == "labels" else 0)).all()
        result[name] = result[name][: result["count"]]
    height, width = result.get("size", result["image"].shape[:2])
    for name in {"image", "after", "mask", "masks"}.intersection(batch):
        own = (slice(None),) * (name == "masks") + (slice(height), slice(width))
        outside = result[name].copy()
        outside[own] = fill = 255 if name == "mask" else 0
        assert (outside == fill).all()
        result[name] = result[name][own]
    return result


def assert_alike(actual, expected, note=""):
    for name, values in expected.items():
        if name in ("boxes", "keypoints"):
            assert actual[name].dtype == np.float32 and len(actual[name]) == len(values), note
            np.testing.assert_allclose(actual[name].ravel(), values.ravel(), 0, 1e-3, err_msg=f"{name} {note}")
        else:
            assert_same(np.asarray(actual[name]), values, f"{name} {note}")
