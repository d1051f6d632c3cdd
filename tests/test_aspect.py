"""batch_by_aspect: its pixels, the sizes that it finds, and what it refuses."""

import io
import pickle
from unittest import mock

import numpy as np
import pytest
from PIL import Image, ImageOps

import gpuloader as gl
from gpuloader.sources import aspects
from support import jpegs
from support import shards as real
from support.aspects import SHAPES, covered, covering, drawn_sizes, nearest
from support.reference import assert_same, upright
from support.running import load, samples, values

SIZES = drawn_sizes(14)


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    files = [jpegs.encode(jpegs.picture(*size, seed), orientation=seed % 8 + 1) for seed, size in enumerate(SIZES)]
    return jpegs.write(tmp_path_factory.mktemp("aspect"), files)


@pytest.fixture
def decoded(paths):
    return gl.image_files(paths).map(gl.decode())


def shapes_by_row(pipeline):
    return {int(batch["index"][0]): batch["image"].shape[1:3] for batch in load(pipeline, "cpu", None, trace=True)}


def test_the_recipe_equals_pillow(paths, decoded, device):
    pipeline = decoded.shuffle().map(gl.random_flip(), gl.normalize(0.5, 0.5)).batch_by_aspect(3, SHAPES, layout="NCHW")
    found = samples(pipeline, device)
    assert sorted(each["index"] for each in found) == list(range(len(paths)))
    assert len({each["image"].shape for each in found}) > 2 and len({each["flipped"] for each in found}) == 2
    for each in found:
        image = upright(paths[each["index"]])
        pixels = covered(ImageOps.mirror(image) if each["flipped"] else image, each["image"].shape[1:])
        assert_same(each["image"], ((pixels / np.float32(255) - 0.5) / 0.5).transpose(2, 0, 1))


def test_to_original_tells_the_size_and_the_random_crop(paths, decoded, device):
    options = {"crop": "random", "interpolation": "lanczos", "to_original": True}
    corners = set()
    for each in samples(decoded.map(gl.random_flip()).batch_by_aspect(4, SHAPES, **options), device):
        image, (height, width, _), matrix = upright(paths[each["index"]]), each["image"].shape, each["to_original"]
        assert each["original_size"].tolist() == [image.height, image.width]
        top = round(matrix[1, 2] / matrix[1, 1])
        left = round((matrix[0, 2] - image.width * (matrix[0, 0] < 0)) / matrix[0, 0])
        whole = covering(ImageOps.mirror(image) if each["flipped"] else image, (height, width), "lanczos")
        assert_same(each["image"], np.asarray(whole)[top : top + height, left : left + width])
        corners.add((top, left))
    assert len(corners) > 4


def test_ops_and_functions_work_before_and_after_it(paths, decoded, device):
    before = decoded.map(lambda image: 255 - image).batch_by_aspect(4, SHAPES)
    after = before.map(gl.random_flip(p=1), gl.random_invert(p=1)).map(lambda batch: batch)
    assert before.element_spec["image"].shape == after.element_spec["image"].shape == (None, None, None, 3)
    for each in samples(after, device):
        pixels = covered(ImageOps.invert(upright(paths[each["index"]])), each["image"].shape[:2])
        assert_same(each["image"], 255 - pixels[:, ::-1])


def test_masks_and_boxes_follow_as_they_do_through_the_two_ops():
    elements = [
        {"image": (pixels := jpegs.noise(*size)), "mask": pixels[..., 0], "boxes": np.float32([[2, 3, 9, 11]])}
        for size in SIZES
    ]
    source = gl.from_sequence(elements).targets(mask="mask", boxes="boxes")
    pipeline = source.batch_by_aspect(2, SHAPES, max_objects=2)
    assert pipeline.element_spec["mask"].shape == (2, None, None)
    for each in samples(pipeline, "cpu"):
        ops = gl.resize_keep_ratio(each["mask"].shape), gl.center_crop(each["mask"].shape)
        (expected,) = samples(source.subset([each["index"]]).map(*ops).batch(1, max_objects=2), "cpu")
        for name in "image", "mask", "boxes":
            assert_same(each[name], expected[name], name)


def test_the_spec_has_the_sides_only_for_a_single_shape_and_reads_no_size(decoded):
    with mock.patch.object(aspects.Aspects, "of", side_effect=AssertionError):
        several, one = (decoded.batch_by_aspect(7, shapes, layout="NCHW") for shapes in (SHAPES, [(8, 12)]))
        assert (several.cardinality, several.element_spec["image"].shape) == (2, (7, 3, None, None))
        assert several.map(lambda batch: batch["image"].reshape(7, -1)).element_spec.shape == (7, None)
        assert "batch_by_aspect(7, [(24, 24), " in several.explain()
        assert one.element_spec["image"].shape == load(one, "cpu")[1]["image"].shape == (7, 3, 8, 12)


@pytest.mark.parametrize("oriented", [True, False])
def test_sizes_come_upright_from_the_headers_of_any_format(tmp_path, oriented):
    pixels, exif = jpegs.noise(200, 400), Image.Exif()
    exif[0x0112] = 6
    files = [plain := jpegs.encode(pixels, orientation=6), jpegs.encode(pixels, orientation=6, progressive=True)]
    for _ in range(3):  # each puts the frame further back
        files.append(plain := jpegs.with_segment(plain, 0xFE, bytes(60_000)))
    for kind in "PNG", "WEBP":
        Image.fromarray(pixels).save(file := io.BytesIO(), kind, exif=exif, lossless=True)
        files.append(file.getvalue())
    source = gl.image_files(jpegs.write(tmp_path, files)).map(gl.decode(exif_orientation=oriented))
    assert list(shapes_by_row(source.batch_by_aspect(1, SHAPES)).values()) == [(32, 16) if oriented else (16, 32)] * 7


@pytest.mark.usefixtures("cache")
@pytest.mark.parametrize("kind", real.KINDS)
def test_sizes_come_from_each_kind_of_shard(shards, kind):
    source, shapes = real.source(kind, shards / kind).take(12).map(gl.decode()), [(20, side) for side in range(8, 50)]
    sizes = {row: real.pixels(row).size[::-1] for row in range(12)}
    assert shapes_by_row(source.batch_by_aspect(1, shapes)) == {row: nearest(sizes[row], shapes) for row in sizes}


def test_sizes_come_from_images_in_memory_or_from_fields():
    forms = jpegs.encode, Image.fromarray, np.asarray, lambda pixels: pixels.transpose(2, 0, 1)
    elements = [
        {"image": forms[row % 4](jpegs.noise(*size)), "down": size[1], "across": size[0]}
        for row, size in enumerate(SIZES)
    ]
    source = gl.from_sequence(elements).map(gl.decode())
    assert shapes_by_row(source.batch_by_aspect(1, SHAPES)) == dict(enumerate(map(nearest, SIZES)))
    misled = source.batch_by_aspect(1, SHAPES, sizes=("down", "across"))
    assert shapes_by_row(misled) == {row: nearest(size[::-1]) for row, size in enumerate(SIZES)}


def test_each_header_is_read_once_for_all_epochs_and_without_pillow(decoded):
    pipeline = decoded.shuffle().batch_by_aspect(2, SHAPES)
    with (
        mock.patch.object(aspects, "read_starts", wraps=aspects.read_starts) as read,
        mock.patch.object(aspects, "open_image", side_effect=SystemExit),
    ):
        loader = gl.Loader(pipeline, "cpu")
        assert [len(list(loader)) for _ in range(2)] == [7, 7]
    assert [len(call.args[1].files) for call in read.call_args_list] == [len(SIZES)]
    assert values(pickle.loads(pickle.dumps(pipeline))) == values(pipeline)


def test_a_config_has_the_stage(paths, tmp_path):
    (path := tmp_path / "aspect.toml").write_text(
        f'[source]\nname = "image_files"\npaths = {list(map(str, paths))}\n[[stage]]\nname = "decode"\n'
        '[[stage]]\nname = "batch_by_aspect"\nsize = 7\nshapes = [[8, 12], [12, 8]]\ncrop = "random"\n'
    )
    assert {batch["image"].shape for batch in load(gl.load_config(path), "cpu")} == {(7, 8, 12, 3), (7, 12, 8, 3)}


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda p: p.batch_by_aspect(2, (24, 24)), "pairs of height and width"),
        (lambda p: p.batch_by_aspect(2, []), "pairs of height and width"),
        (lambda p: p.batch_by_aspect(2, [(8, 12), (16, 24)]), "same aspect"),
        (lambda p: p.batch_by_aspect(2, SHAPES, True, True), "both drop_remainder and pad"),
        (lambda p: p.batch_by_aspect(2, SHAPES, crop="top"), "'center', 'random'"),
        (lambda p: p.batch_by_aspect(2, SHAPES, sizes="height"), "name two fields"),
        (lambda p: p.batch_by_aspect(2, SHAPES, sizes=("h", "w")), "add it to the source's fields"),
        (lambda p: p.batch_by_aspect(2, SHAPES, shares=[1] * 4), "drop shares="),
        (lambda p: p.batch(1).batch_by_aspect(2, SHAPES), "keep one"),
        (lambda p: p.shard(2, 0).batch_by_aspect(2, SHAPES), "rank and world_size"),
        (lambda p: p.map(gl.center_crop(8)).batch_by_aspect(2, SHAPES), r"all have the size \(8, 8\)"),
        (lambda p: p.map(gl.normalize(), gl.random_erasing()).batch_by_aspect(2, SHAPES), "put it after"),
        (lambda p: p.map(gl.views([], [])).batch_by_aspect(2, SHAPES), r"put views\(\) after"),
        (lambda p: p.batch_by_aspect(2, SHAPES).map(gl.mosaic(8)), r"use batch\(\)"),
        (lambda p: gl.Loader(p.batch_by_aspect(2, SHAPES), "cuda", max_memory=1 << 30), "batches of one shape"),
        (lambda p: gl.image_files(["a.jpg"]).batch_by_aspect(2, SHAPES), r"put gl.decode\(\) before"),
        (lambda p: gl.from_generator(list, 1).batch_by_aspect(2, SHAPES), "from_sequence"),
        (lambda p: gl.from_sequence(["a.jpg"]).map(upright).batch_by_aspect(2, SHAPES), "finds no image"),
    ],
)
def test_it_refuses_what_cannot_work(decoded, build, message):
    with pytest.raises(ValueError, match=message):
        build(decoded)
