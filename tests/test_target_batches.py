"""Batches of objects and of images of several sizes."""

import numpy as np
import pytest

import gpuloader as gl
from gpuloader.core import tree
from support.dense import pipeline_of, sample, unpadded
from support.reference import assert_same
from support.running import load, plain

SAMPLES = [sample(seed, count=count) for seed, count in enumerate([2, 0, 4, 1, 0, 0])]
SAME_SIZE = [sample(seed, (12, 10), count) for seed, count in enumerate([2, 0, 4, 1, 0, 0])]


def assert_fits(spec, batches):
    for batch in batches:
        assert list(batch) == list(spec)
        for array, (shape, dtype) in zip(tree.leaves(batch), tree.leaves(spec), strict=True):
            assert array.dtype == dtype
            assert all(side in (None, own) for side, own in zip(shape, array.shape, strict=True))


@pytest.mark.parametrize("ops", [[], [gl.random_flip(0)]])
def test_objects_are_padded_to_the_most_and_counted(ops, device):
    source = pipeline_of(SAME_SIZE)
    pipeline = (source.map(*ops) if ops else source).batch(2)
    batches = load(pipeline, device)
    assert [batch["count"].tolist() for batch in batches] == [[2, 0], [4, 1], [0, 0]]
    assert [batch["masks"].shape for batch in batches] == [(2, 2, 12, 10), (2, 4, 12, 10), (2, 0, 12, 10)]
    for index, given in enumerate(SAME_SIZE):
        result = unpadded(batches[index // 2], index % 2)
        for name, values in given.items():
            assert_same(np.asarray(result[name]), values)
    assert pipeline.element_spec["boxes"].shape == (2, None, 4)
    assert_fits(pipeline.element_spec, batches)


def test_empty_lists_are_no_objects():
    image = SAME_SIZE[0]["image"]
    samples = [{"image": image, "boxes": boxes, "labels": [7] * len(boxes)} for boxes in ([], [], [], [[1, 2, 3, 4]])]
    batches = load(gl.from_sequence(samples).targets(boxes="boxes").map(gl.random_flip(1)).batch(2), "cpu")
    assert_same(batches[0]["boxes"], np.zeros((2, 0, 4), np.float32))
    assert_same(batches[0]["labels"], np.zeros((2, 0), np.int64))
    assert (batches[1]["boxes"].tolist(), batches[1]["labels"].tolist()) == ([[[0] * 4], [[7, 2, 9, 4]]], [[-1], [7]])


def test_max_objects_makes_shapes_static_and_drops_no_object(device):
    cropped = pipeline_of(SAMPLES).map(gl.resize((8, 9)))
    pipeline = cropped.batch(2, layout="NCHW", max_objects=5)
    shapes = {name: each.shape for name, each in pipeline.element_spec.items()}
    assert shapes["masks"] == (2, 5, 8, 9) and shapes["after"] == (2, 3, 8, 9) and shapes["keypoints"] == (2, 5, 3, 3)
    assert all({name: each.shape for name, each in batch.items()} == shapes for batch in load(pipeline, device))
    with pytest.raises(gl.SampleError, match=r"sample 2 .* it has 4 objects, but max_objects is 3"):
        load(cropped.batch(2, max_objects=3), device)


@pytest.mark.parametrize("layout", ["NHWC", "NCHW", "HWCN"])
def test_pad_to_pads_right_and_below_with_zeros_after_normalize(layout, device):
    normalized = gl.from_sequence([{"image": each["image"]} for each in SAMPLES]).map(gl.random_flip(), gl.normalize())
    pipeline = normalized.batch(6, layout=layout, pad_to=16)
    (batch,), singles = load(pipeline, device), load(normalized, "cpu")
    sizes = np.array([each["image"].shape[:2] for each in SAMPLES])
    expected = np.zeros((6, *(-(-sizes.max(axis=0) // 16) * 16), 3), np.float32)
    for target, single, (height, width) in zip(expected, singles, sizes, strict=True):
        target[:height, :width] = single["image"]
    assert_same(batch["image"].transpose(*map(layout.index, "NHWC")), expected)
    assert_same(batch["size"], sizes)
    assert pipeline.element_spec["image"].shape == tuple({"N": 6, "C": 3}.get(axis) for axis in layout)


def test_the_spec_of_arrays_is_known_without_a_run():
    arrays = tree.map_leaves(lambda *values: np.stack(values), *(sample(seed, (12, 10), 2) for seed in range(4)))
    kinds = {"after": "image", "mask": "mask", "boxes": "boxes", "masks": "masks", "keypoints": "keypoints"}
    source = gl.from_tensor_slices(arrays).targets(**kinds)
    jittered = source.map(gl.scale_jitter(9), gl.normalize())
    for pipeline in (
        *(source.batch(2, layout=layout) for layout in ("NHWC", "NCHW")),
        source.batch(3, pad=True, pad_to=8, to_original=True, max_objects=2),
        jittered,
        jittered.batch(2, pad_to=4),
        source.map(gl.mosaic(8), gl.views(gl.center_crop(4), [])).batch(2),
    ):
        loader = gl.Loader(pipeline, "cpu", trace=True)
        assert_fits(loader.element_spec, list(loader))
    assert source.batch(2, pad_to=8).element_spec["masks"].shape == (2, None, 16, 16)
    assert "lookup" in jittered.explain()


def test_boxes_go_back_to_the_original_picture(device):
    ops = gl.random_flip(), gl.random_rot90(), gl.random_zoom_out(), gl.letterbox((37, 51)), gl.random_shortest_size(40)
    (batch,) = load(pipeline_of(SAMPLES).map(*ops).batch(6, pad_to=32, to_original=True), device)
    boxes = gl.original_boxes(batch["boxes"], batch["to_original"], batch["original_size"])
    for given, own in zip(SAMPLES, boxes, strict=True):
        np.testing.assert_allclose(own[: len(given["boxes"])], given["boxes"], atol=1e-3)
    whole = gl.original_boxes([[-9e3, -9e3, 9e3, 9e3]], batch["to_original"][0], batch["original_size"][0])
    assert whole.tolist() == [[0, 0, *SAMPLES[0]["mask"].shape[::-1]]]
    with pytest.raises(ValueError, match=r'batch\["to_original"\]\[i\]'):
        gl.original_boxes(batch["boxes"][0], batch["to_original"])


@pytest.mark.parametrize("mosaic", [[], [gl.mosaic(40, 0.7)]])
def test_a_run_resumes_on_other_ranks_with_the_same_targets(mosaic):
    ops = gl.random_iou_crop(), *mosaic, gl.random_resized_crop(16), gl.random_flip(), gl.sanitize_boxes()
    augmented = pipeline_of(SAMPLES * 3).shuffle().map(*ops)

    def samples(batch):
        return plain(unpadded(batch, place) for place in range(len(batch["id"])))

    whole = [each for batch in gl.Loader(augmented.batch(6), "cpu") for each in samples(batch)]
    before = gl.Loader(augmented.batch(3), "cpu", rank=1, world_size=2)
    assert samples(next(iter(before))) == whole[1:6:2]
    for rank in range(3):
        (after := gl.Loader(augmented.batch(2), "cpu", rank=rank, world_size=3)).load_state_dict(before.state_dict())
        assert [each for batch in after for each in samples(batch)] == whole[6 + rank :: 3]


def test_what_a_function_makes_of_padded_fields_may_vary_too():
    batches = pipeline_of(SAMPLES).map(gl.random_flip()).batch(2, pad_to=8)
    spec = batches.map(lambda batch: (batch["image"], {"corners": batch["boxes"][..., :2]})).element_spec
    assert (spec[0].shape, spec[1]["corners"].shape) == ((2, None, None, 3), (2, None, 2))
