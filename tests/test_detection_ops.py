"""The ops of detection recipes draw as torchvision's classes do, and give their pixels."""

import itertools

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import stats
from torchvision import tv_tensors
from torchvision.transforms import v2

import gpuloader as gl
from gpuloader.core.rng import Draws, derive, salt, uniforms
from gpuloader.plan.effects import Kind
from gpuloader.plan.passes import PassList
from support import jpegs
from support.augmenting import augmented, drawn, drawn_effects
from support.reference import assert_same
from support.running import load

SIZE, COUNT = (30, 47), 600
PICTURE = jpegs.picture(37, 50) // 2 + jpegs.noise(37, 50) // 2
BOXES = np.float32([[3, 2, 25, 20], [30, 10, 44, 28]])
ORDERS = list(itertools.permutations(range(3)))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def assert_alike(ours, theirs):
    """Both have a row for each draw."""
    for number, (one, other) in enumerate(zip(np.transpose(ours), np.transpose(theirs), strict=True)):
        assert stats.ks_2samp(one, other, method="asymp").pvalue > 3e-4, f"column {number}"


def traced(op):
    source = gl.from_tensors({"image": np.zeros((*SIZE, 3), np.uint8), "boxes": BOXES}).targets(boxes="boxes")
    (batch,) = load(source.repeat(COUNT).map(op, gl.center_crop(1)).batch(COUNT), "cpu", trace=True)
    return batch["drawn"][op.name]


def crop_of(params):
    return [params[name] for name in ("top", "left", "height", "width")] + [1] if params else [0, 0, *SIZE, 0]


def size_of(params):
    return v2.functional.resize(Image.new("L", SIZE[::-1]), params["size"]).size[::-1]


@pytest.mark.parametrize(
    ("ours", "theirs", "row"),
    [
        (gl.random_iou_crop(trials=3), v2.RandomIoUCrop(trials=3), crop_of),
        (gl.random_iou_crop((0.4, 0.8), (1, 3), [0, 0.4], 2), v2.RandomIoUCrop(0.4, 0.8, 1, 3, [0, 0.4], 2), crop_of),
        (gl.random_zoom_out(p=1), v2.RandomZoomOut(), lambda params: params["padding"]),
        (gl.scale_jitter((70, 40), (0.3, 2)), v2.ScaleJitter((40, 70), (0.3, 2)), size_of),
        (gl.random_shortest_size([20, 31, 44], 60), v2.RandomShortestSize([20, 31, 44], 60), size_of),
        (gl.random_resize(20, 24), v2.RandomResize(20, 24), size_of),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_geometry_is_drawn_as_torchvision_s(ours, theirs, row):
    inputs = [Image.new("RGB", SIZE[::-1]), tv_tensors.BoundingBoxes(BOXES, format="XYXY", canvas_size=SIZE)]
    assert_alike(traced(ours), [row(theirs.make_params(inputs)) for _ in range(COUNT)])


def test_zooming_out_changes_its_share_of_the_images():
    assert traced(gl.random_zoom_out(0, (2, 3), 0.3)).any(axis=1).mean() == pytest.approx(0.3, abs=0.06)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (gl.scale_jitter((64, 100), (1, 1)), v2.ScaleJitter((100, 64), (1, 1))),
        (gl.random_shortest_size(64, 100), v2.RandomShortestSize(64, 100)),
        (gl.random_resize(64, 65), v2.RandomResize(64, 65)),
        (gl.random_zoom_out(0, (2.3, 2.3), 1), v2.RandomZoomOut(0, (2.3, 2.3), 1)),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_sizes_round_as_torchvision_s(ours, theirs):
    for size in itertools.product(range(40, 110, 3), (49, 50, 103)):
        assert drawn(ours, 1, size).size == theirs(Image.new("L", size[::-1])).size[::-1], size


def distortions(op, count):
    """What the op draws, as torchvision's parameters."""
    names, ranges = ("brightness", "contrast", "saturation", "hue"), (op.brightness, op.contrast, op.saturation, op.hue)
    for draws in uniforms(Draws(0, derive(0, 0), np.arange(count)).keys(salt(op.name, 0)), 11).T.tolist():
        params = {
            f"{name}_factor": low + (high - low) * amount if chance < op.p else None
            for name, (low, high), chance, amount in zip(names, ranges, draws[:4], draws[5:9], strict=True)
        }
        order = ORDERS[int(draws[10] * 6)] if draws[4] < op.p else None
        yield params | {"contrast_before": draws[9] >= 0.5, "channel_permutation": order}


@pytest.mark.parametrize(
    "arguments",
    [(), ((0, 3), (0, 3), (0, 3), (-0.5, 0.5), 0.8), ((1, 1), (1, 1), (0.5, 2), (0, 0), 0.8)],
    ids=["default", "strong", "no contrast"],
)
def test_photometric_distortion_equals_torchvision_s(device, arguments):
    op, theirs, count = gl.random_photometric_distort(*arguments), v2.RandomPhotometricDistort(*arguments), 48
    for result, params in zip(augmented([PICTURE] * count, [op], device), distortions(op, count), strict=True):
        assert_same(result, theirs.transform(Image.fromarray(PICTURE), params), str(params))


def test_photometric_distortion_is_drawn_as_torchvision_s():
    def row(params):
        order = params.pop("channel_permutation")
        return [-1 if value is None else value for value in params.values()] + list(
            range(3) if order is None else map(int, order)
        )

    theirs, inputs = v2.RandomPhotometricDistort(p=0.7), [Image.fromarray(PICTURE)]
    ours = distortions(gl.random_photometric_distort(p=0.7), COUNT)
    assert_alike(list(map(row, ours)), [row(theirs.make_params(inputs)) for _ in range(COUNT)])


def test_photometric_distortion_takes_two_passes():
    ops = gl.random_photometric_distort(), gl.random_photometric_distort(contrast=(1, 1))
    assert [len(op.declare(PassList(decoded=True)).effects) for op in ops] == [2, 1]


def test_every_order_of_the_channels_is_equally_likely(device):
    op = gl.random_channel_permutation()
    (records,) = drawn_effects(op, COUNT, SIZE)
    orders = records["values"][:, 3:].astype(int)
    found, counts = np.unique(orders, axis=0, return_counts=True)
    assert (records["kind"] == Kind.RECOLOUR).all() and len(found) == 6 and stats.chisquare(counts).pvalue > 1e-3
    assert len(np.unique(orders[:32], axis=0)) == 6
    for result, order in zip(augmented([PICTURE] * 32, [op], device), orders.tolist(), strict=False):
        assert_same(result, v2.functional.permute_channels(Image.fromarray(PICTURE), order))


@pytest.mark.parametrize(
    ("function", "arguments", "words"),
    [
        (gl.random_iou_crop, {"scale": (0.5, 2)}, "scales up to 1"),
        (gl.random_iou_crop, {"scale": (0.9, 0.5)}, "scale is"),
        (gl.random_iou_crop, {"ratio": 2}, "ratio is"),
        (gl.random_iou_crop, {"overlaps": []}, "some overlaps"),
        (gl.random_iou_crop, {"overlaps": [2]}, "overlaps is"),
        (gl.random_iou_crop, {"trials": 0}, "trials is"),
        (gl.random_zoom_out, {"side_range": (0.5, 2)}, "from 1 to 16"),
        (gl.random_zoom_out, {"side_range": (1, 17)}, "from 1 to 16"),
        (gl.random_zoom_out, {"fill": (1, 2)}, "fill is"),
        (gl.random_zoom_out, {"p": 2}, "p is"),
        (gl.scale_jitter, {"size": 0}, "size is"),
        (gl.scale_jitter, {"size": 9, "scale": (1, 101)}, "up to 100"),
        (gl.scale_jitter, {"size": 9, "interpolation": "cubic"}, "interpolation is"),
        (gl.random_shortest_size, {"sizes": []}, "no sizes"),
        (gl.random_shortest_size, {"sizes": [9, 0]}, "sizes is"),
        (gl.random_shortest_size, {"sizes": 9, "max_size": 0}, "max_size is"),
        (gl.random_resize, {"min_size": 0, "max_size": 9}, "min_size is"),
        (gl.random_resize, {"min_size": 9, "max_size": 9}, "max_size is"),
        (gl.random_photometric_distort, {"brightness": 0.2}, r"brightness is 0.2; pass \(low, high\)"),
        (gl.random_photometric_distort, {"contrast": (2, 1)}, "contrast is"),
        (gl.random_photometric_distort, {"hue": (0, 0.6)}, "hue is"),
        (gl.random_photometric_distort, {"p": -1}, "p is"),
    ],
)
def test_bad_arguments_are_named(function, arguments, words):
    with pytest.raises(ValueError, match=f"{function.__name__}.*{words}"):
        function(**arguments)
