"""Fields that follow the image through the ops."""

import io

import numpy as np
import pytest
from PIL import Image, ImageOps
from torchvision import tv_tensors
from torchvision.transforms import v2

import gpuloader as gl
from support import dense, jpegs
from support.dense import assert_alike, pipeline_of, png, replayed, sample, unpadded
from support.reference import assert_same
from support.running import load

SAMPLES = [sample(seed) for seed in range(6)]


def only(name, samples=SAMPLES):
    return [{"image": each["image"], name: each[name]} for each in samples]


def first(pipeline, device="cpu", **options):
    return load(pipeline, device, None, **options)[0]


def check_chain(seed, device):
    rng = np.random.default_rng(seed)
    samples = only("mask") if seed % 4 == 3 else SAMPLES  # without objects, all modes of padding are allowed
    ops = dense.chain(rng, source := pipeline_of(samples), rng.integers(1, 6))
    batch = first(source.map(*ops).batch(len(samples), pad_to=8), device, seed=seed)
    for place, given in enumerate(samples):
        assert_alike(unpadded(batch, place), replayed(given, ops, seed, place), f"{seed} {place} {ops}")


def test_any_chain_of_ops_equals_pillow_and_torchvision(device):
    for seed in range(60 if device == "cpu" else 12):
        check_chain(seed, device)


@pytest.mark.exhaustive
def test_many_chains_of_ops_equal_pillow_and_torchvision(device):
    for seed in range(60, 600 if device == "cpu" else 160):
        check_chain(seed, device)


def painted(seed, size=(60, 80)):
    rng = np.random.default_rng(seed)
    (top, bottom), (left, right) = (sorted(rng.choice(np.arange(0, side, 9), 2, replace=False)) for side in size)
    mask = np.zeros(size, np.uint8)
    mask[top:bottom, left:right] = 1
    image = np.dstack([mask * np.uint8(255), mask * 0, mask * 0])
    return {"image": image, "mask": mask, "masks": mask[None], "boxes": [[left, top, right, bottom]], "labels": [seed]}


def assert_coincide(result):
    assert_same(result["image"][..., 0] == 255, result["mask"] == 1)
    assert_same(result["masks"].any(axis=0), result["mask"] == 1)
    for mask, box in zip(result["masks"], result["boxes"], strict=True):
        ys, xs = np.nonzero(mask)
        np.testing.assert_allclose([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1], box, atol=1.01)


def test_a_painted_rectangle_its_mask_and_its_box_coincide(device):
    ops = gl.random_zoom_out(50), gl.random_flip(), gl.random_crop((70, 70), 0, True), gl.random_rot90()
    ops += gl.random_vertical_flip(), gl.random_resized_crop(90, (0.7, 1), interpolation="nearest"), gl.pad(3, 9)
    batch = first(pipeline_of(list(map(painted, range(24)))).map(*ops, gl.sanitize_boxes(0)).batch(24), device)
    assert batch["count"].sum() > 8
    for place in range(24):
        assert_coincide(unpadded(batch, place))


def test_targets_turn_with_the_image_s_exif_orientation(device):
    given, files = sample(1, (24, 40), 2), []
    for orientation in range(1, 9):
        files.append(
            given | {"image": jpegs.encode(given["image"], orientation=orientation), "mask": png(given["mask"])}
        )
    batch = first(pipeline_of(files).map(gl.decode()).batch(8, pad_to=1, to_original=True), device)
    for place in range(8):
        result, (exif := Image.Exif())[0x0112] = unpadded(batch, place), place + 1

        def upright(values, exif=exif):
            (image := Image.fromarray(values)).info["exif"] = exif.tobytes()
            return np.asarray(ImageOps.exif_transpose(image))

        assert_same(result["mask"], upright(given["mask"]))
        assert_same(result["after"], upright(given["after"]))
        assert_same(result["masks"][1], upright(given["masks"][1]))
        # The pixel under a keypoint stays under it, and a mirror swaps left and right.
        xs, ys = np.rint(result["keypoints"][:, :: -1 if place + 1 in (2, 4, 5, 7) else 1, :2]).astype(int).T
        old_xs, old_ys = np.rint(given["keypoints"][..., :2]).astype(int).T
        assert_same(result["mask"][ys, xs], given["mask"][old_ys, old_xs])
        left, top, right, bottom = np.rint(result["boxes"][0]).astype(int)
        old_left, old_top, old_right, old_bottom = np.rint(given["boxes"][0]).astype(int)
        assert (
            result["mask"][top:bottom, left:right].sum() == given["mask"][old_top:old_bottom, old_left:old_right].sum()
        )
        np.testing.assert_allclose(gl.original_boxes(result["boxes"], result["to_original"]), given["boxes"], atol=1e-3)
        assert result["original_size"].tolist() == [24, 40]
    unturned = first(pipeline_of(files[5:6]).map(gl.decode(exif_orientation=False)), device)
    assert_alike(unturned, {name: given[name] for name in dense.KINDS})


def test_a_mask_that_is_upright_already_is_not_turned():
    given, (exif := Image.Exif())[0x0112] = sample(1, (24, 40)), 6
    image, upright = jpegs.encode(given["image"], orientation=6), np.rot90(given["mask"], -1)
    for mask in upright, png(given["mask"], exif=exif):
        assert_same(first(pipeline_of([{"image": image, "mask": mask}]).map(gl.decode()))["mask"], upright)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int32", "int64", "float16", "float32", "float64"])
def test_a_mask_keeps_its_type_and_gets_its_own_fill(dtype, device):
    masks = np.arange(30).reshape(2, 3, 5).astype(dtype)
    fill = np.nan if dtype[0] == "f" else -1 if dtype[0] == "i" else 77
    source = gl.from_tensor_slices({"image": np.zeros((2, 3, 5, 3), np.uint8), "depth": masks, "mask": masks})
    pipeline = source.targets(depth="mask", mask="mask", mask_fill={"depth": fill}).map(gl.random_flip(1), gl.pad(1))
    batch, border = first(pipeline.batch(2), device), ((0, 0), (1, 1), (1, 1))
    assert_same(batch["depth"], np.pad(masks[..., ::-1], border, constant_values=fill))
    assert_same(batch["mask"], np.pad(masks[..., ::-1], border, constant_values=255))
    assert pipeline.element_spec["depth"] == ((5, 7), dtype)


def test_an_encoded_mask_gives_its_values():
    values = SAMPLES[0]["mask"]
    (palette := Image.fromarray(values).convert("P")).putpalette(jpegs.noise(16, 16).ravel().tolist())
    deep, bits = values * np.uint16(300), values > 99
    forms = [(png(palette), values), (palette, values), (png(deep), deep), (png(np.dstack([values] * 3)), values)]
    np.save(file := io.BytesIO(), floats := np.float32(values) / 7)
    forms += [(file.getvalue(), floats), (values[None], values), (png(np.dstack([values] * 4)), values)]
    for mask, expected in *forms, (png(bits), np.uint8(bits)), (bits, np.uint8(bits)), (values[..., None], values):
        source = pipeline_of([{"image": SAMPLES[0]["image"], "mask": mask}])
        assert_same(first(source.map(gl.random_flip(1)))["mask"], expected[:, ::-1])
        assert_same(first(source.batch(1))["mask"][0], expected)


def test_a_list_s_column_of_paths_gives_masks_and_second_images(tmp_path):
    (tmp_path / "data").mkdir()
    for name in "image", "mask", "after":
        (tmp_path / f"data/{name}.png").write_bytes(png(SAMPLES[0][name]))
    rows = "data/image.png,data/mask.png,data/after.png\ndata/image.png,gone.png,data/after.png\n"
    (tmp_path / "list.csv").write_text(f"image,mask,after\n{rows}")
    source = gl.image_list(tmp_path / "list.csv", label=None, fields=["mask", "after"]).targets(
        mask="mask", after="image"
    )
    batches = iter(gl.Loader(source.map(gl.decode(), gl.random_flip(1)), "cpu"))
    assert_alike(next(batches), {name: SAMPLES[0][name][:, ::-1] for name in ("image", "mask", "after")})
    with pytest.raises(gl.SampleError, match=r"its 'mask' in gone\.png: No such file"):
        next(batches)


def test_each_view_has_its_own_targets(device):
    pipeline = (
        pipeline_of(SAMPLES).map(gl.views(gl.resize((9, 12)), [gl.center_crop(20), gl.sanitize_boxes()])).batch(6)
    )
    batch = first(pipeline, device)
    for view, ops in enumerate([[gl.resize((9, 12))], [gl.center_crop(20), gl.sanitize_boxes()]]):
        own = {name: values if name == "id" else values[view] for name, values in batch.items()}
        for place, given in enumerate(SAMPLES):
            assert_alike(unpadded(own, place), replayed(given, ops))
    assert [each.shape for each in pipeline.element_spec["masks"]] == [(6, None, 9, 12), (6, None, 20, 20)]


def test_targets_move_with_the_ops_on_either_side_of_a_function(device):
    before, after = [gl.random_crop(22), gl.random_flip()], [gl.random_rotation(30), gl.sanitize_boxes()]
    for rest in after, []:
        batch = first(pipeline_of(SAMPLES).map(*before, np.copy, *rest).batch(6), device)
        for place, given in enumerate(SAMPLES):
            assert_alike(unpadded(batch, place), replayed(given, before + rest, 0, place))


def test_a_filter_after_ops_sees_the_objects_that_are_left():
    pipeline = pipeline_of(SAMPLES).map(gl.center_crop(12), gl.sanitize_boxes(4))
    counts = [len(each["boxes"]) for each in load(pipeline, "cpu")]
    assert [len(each["boxes"]) for each in load(pipeline.filter(lambda each: len(each["boxes"]) > 0), "cpu")] == [
        count for count in counts if count
    ]
    assert counts != [len(each["boxes"]) for each in SAMPLES]


def test_a_name_alone_moves_nothing_and_none_leaves_a_field_behind():
    given = sample(0, (8, 8), 2)
    for source in gl.from_tensors(given), pipeline_of([given]).targets(boxes=None):
        assert_same(first(source.map(gl.random_flip(1)))["boxes"], given["boxes"])


def test_a_field_that_keeps_the_rows_of_dropped_objects_is_named(caplog):
    given = {"image": SAMPLES[0]["image"], "boxes": [[0, 0, 0, 0], [0, 0, 5, 5]], "area": [0, 25]}
    source = gl.from_tensors(given).targets(boxes="boxes")
    assert first(source.targets(area="per_object").map(gl.sanitize_boxes()))["area"].tolist() == [25]
    assert not caplog.text
    assert first(source.map(gl.sanitize_boxes()))["area"].tolist() == [0, 25]
    assert '.targets(area="per_object")' in caplog.text


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (tv_tensors.BoundingBoxes([[1, 2, 4, 6]], format="XYWH", canvas_size=(20, 20)), [[1, 2, 5, 8]]),
        (tv_tensors.BoundingBoxes([[3, 5, 4, 6]], format="CXCYWH", canvas_size=(20, 20)), [[1, 2, 5, 8]]),
        (" [[1, 2, 5, 8]]", [[1, 2, 5, 8]]),
        (np.fromiter([np.array([1, 2, 5, 8])], object), [[1, 2, 5, 8]]),
        *((empty, []) for empty in (None, "", np.nan)),
    ],
)
def test_boxes_as_tables_and_torchvision_hold_them(given, expected):
    source = pipeline_of([{"image": SAMPLES[0]["image"], "boxes": given}])
    assert first(source.map(gl.random_flip(0)))["boxes"].tolist() == expected


def test_keypoints_without_visibility_are_visible_unless_they_are_no_numbers():
    source = pipeline_of([{"image": SAMPLES[0]["image"], "keypoints": [[[1, 2], [np.nan, np.nan], [3, 4]]]}])
    assert first(source.map(gl.random_flip(0)))["keypoints"].tolist() == [[[1, 2, 1], [0, 0, 0], [3, 4, 1]]]


def test_boxes_that_seem_to_count_otherwise_or_stay_behind_are_named(caplog):
    image = SAMPLES[0]["image"]
    for boxes, words in ([[15, 15, 4, 4]], "ends before it starts"), ([[0.1, 0.1, 0.5, 1]], "as shares are"):
        first(pipeline_of([{"image": image, "boxes": boxes}]).map(gl.sanitize_boxes()))
        assert words in caplog.text
    first(gl.from_sequence([{"image": image, "bboxes": [[1, 2, 3, 4]]}]).map(gl.random_flip()))
    assert '.targets(bboxes="boxes")' in caplog.text


def test_a_function_after_an_op_treats_a_second_image_alike():
    source = pipeline_of([{"image": SAMPLES[0]["image"], "after": SAMPLES[0]["image"]}])
    result = first(source.map(gl.random_flip(), lambda image, rng: image * rng.random()))
    assert result["image"].dtype == float
    assert_same(result["after"], result["image"])


def test_keypoints_with_no_pairs_are_not_swapped_and_that_is_said(caplog):
    given = sample(0, (8, 8), 2)
    flipped = first(gl.from_tensors(given).targets(keypoints="keypoints").map(gl.random_flip(1)))
    np.testing.assert_allclose(flipped["keypoints"][..., 0], 7 - given["keypoints"][..., 0], atol=1e-5)
    assert "flip_pairs" in caplog.text


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda source: source.map(gl.aug_mix()), "aug_mix.*no meaning for the mask"),
        (lambda source: source.map(gl.random_apply(gl.timm_aug_mix("augmix-m3"))), "timm_aug_mix.*no meaning"),
        (lambda source: source.map(gl.center_crop(8)).batch(2).map(gl.mixup(3, 1)), "mixup.*no meaning"),
        (lambda source: source.map(gl.pad(2, padding_mode="reflect")), "pad.*no meaning for the boxes"),
        (lambda source: source.map(gl.views(gl.random_crop(2, 1, padding_mode="edge"))), "no meaning for the boxes"),
        (lambda source: source.map(gl.random_invert(), v2.RandomCrop(3)), "RandomCrop would move the image"),
        (lambda source: pipeline_of(only("mask")).map(v2.RandomCrop(3)), "would move the image and leave 'mask'"),
        (lambda source: source.batch(2).map(dict, gl.random_flip()), "follows a function on batches"),
        (lambda source: source.batch(2, pad_to=8).map(gl.normalize()), "would change the padding"),
        (lambda source: source.map(gl.random_flip()).targets(id="mask"), "put it first"),
        (lambda source: source.targets(id="box"), "the kind of 'id' is 'box'; pass one of"),
        (lambda source: source.targets(image="mask"), "leave it out"),
        (lambda source: source.targets(), "names no field"),
        (lambda source: source.targets(mask_fill={"boxes": 0}), "mask_fill is"),
        (lambda source: source.targets(flip_pairs=[(0, 1), (1, 2)]), "no keypoint twice"),
        (lambda source: source.targets(boxes=None).map(gl.sanitize_boxes()), "needs boxes"),
        (lambda source: gl.from_tensors(SAMPLES[0]).targets(bboxes="boxes"), "names the field 'bboxes'"),
        (lambda source: gl.from_tensors(SAMPLES[0]).batch(1, max_objects=3), "there are no objects"),
    ],
)
def test_what_has_no_meaning_is_refused_when_the_pipeline_is_built(build, words):
    with pytest.raises(ValueError, match=words):
        build(pipeline_of(SAMPLES))


def test_what_only_a_run_shows_is_refused_then():
    with pytest.raises(ValueError, match="changes the image's size"):
        first(pipeline_of(SAMPLES).map(gl.random_flip(), lambda image: image[2:]))
    with pytest.raises(ValueError, match="names the field 'mask'"):
        first(pipeline_of(only("mask")).map(lambda each: (each["image"], each["mask"]), gl.random_flip()))
    with pytest.raises(ValueError, match="cannot hold the mask_fill -1"):
        first(pipeline_of(only("mask")).targets(mask_fill=-1).map(gl.pad(1)))
    with pytest.raises(gl.SampleError, match='area="per_object"'):
        first(pipeline_of([each | {"area": each["labels"]} for each in SAMPLES]).map(gl.center_crop(8)).batch(6))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"mask": np.zeros((5, 7), np.uint8)}, "its 'mask': it is 5 high and 7 wide, but the image is 30 high and 40"),
        ({"after": np.zeros((5, 7, 3), np.uint8)}, "its 'after': it is 5 high and 7 wide"),
        ({"masks": np.zeros((2, 5, 7), np.uint8)}, "its 'masks': it is 5 high and 7 wide"),
        ({"mask": png(jpegs.noise(30, 40))}, "its 'mask': it has colours"),
        ({"mask": b"damaged"}, "its 'mask': not an image"),
        ({"after": b"damaged"}, "its 'after': not an image"),
        ({"mask": np.zeros((2, 30, 40))}, 'declare the field as "masks"'),
        ({"labels": [1]}, "its 'labels' has 1 rows, but its 'boxes' has 2"),
        ({"boxes": [1, 2, 3, 4]}, r"its 'boxes' is int64 of shape \(4,\); pass \(objects, 4\)"),
        ({"boxes": [[1, 2, 3, 4], [1, 2, 3]]}, "the rows of its 'boxes' differ"),
        ({"boxes": [[1, 2, 3, 4], [1, 2, 3, np.nan]]}, "its 'boxes' holds nan"),
        ({"keypoints": np.zeros((2, 3, 4))}, "for x, y and visibility"),
        ({"mask": png(np.uint8(np.eye(30, 40))[..., None] * np.uint8([0, 0, 0, 255]))}, "the mask may be its alpha"),
    ],
)
def test_a_bad_target_makes_a_bad_sample_whose_substitute_brings_its_own(change, words):
    samples = [sample(seed, (30, 40), 2) for seed in range(5)]
    pipeline = (
        pipeline_of([*samples[:3], samples[3] | change, samples[4]])
        .map(gl.decode(), gl.random_flip(1))
        .batch(5, pad_to=1)
    )
    with pytest.raises(gl.SampleError, match=words) as caught:
        first(pipeline)
    assert caught.value.index == 3
    result = unpadded(first(pipeline, on_error="replace"), 3)
    assert result["id"] != 3
    assert_alike(result, replayed(samples[result["id"]], [gl.random_flip(1)]))


@pytest.mark.parametrize("layout", ["NHWC", "NCHW", "HWCN"])
def test_a_zoom_out_and_the_resize_after_it_share_one_pass(layout, device):
    samples, fill = only("boxes", [sample(seed, (70, 90), 1) for seed in range(6)]), (9, 80, 200)
    zoom, small = (
        gl.random_zoom_out(fill, (1, 5), 0.9),
        gl.random_resized_crop((40, 75), (0.01, 0.4), interpolation="bicubic"),
    )
    for ops, passes in (
        ([zoom, gl.random_iou_crop(), gl.random_flip(), gl.resize((40, 75), "lanczos")], 1),
        ([zoom, small], 1),
        ([gl.pad(3), zoom, gl.resize((40, 75), "nearest"), gl.center_crop(60)], 3),
        ([zoom, gl.random_zoom_out(70), gl.center_crop(99)], 3),
    ):
        pipeline = pipeline_of(samples).map(*ops).batch(6, layout=layout)
        assert pipeline.explain().count("resize_taps") == passes
        for place, image in enumerate(first(pipeline, device)["image"].transpose(*map(layout.index, "NHWC"))):
            assert_same(image, replayed(samples[place], ops, 0, place)["image"], ops)
