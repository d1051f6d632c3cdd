"""What `gpuloader preview` draws of targets, and of images that are not RGB bytes."""

import json

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import gpuloader as gl
from gpuloader.cli import app
from gpuloader.cli.overlays import colour_of
from gpuloader.cli.preview import save_preview
from gpuloader.cli.visible import as_rgb
from gpuloader.plan.passes import Store
from support import dense
from support.reference import assert_same

GAP, GRAY = 6, 100


@pytest.fixture
def sheet(tmp_path):
    def draw(pipeline, device="cpu"):
        save_preview(pipeline, tmp_path / "sheet.png", device, 0, 24)
        return np.asarray(Image.open(tmp_path / "sheet.png"))[GAP:, GAP:]

    return draw


def scene():
    mask, masks = np.zeros((256, 256), np.uint8), np.zeros((1, 256, 256), np.uint8)
    mask[200:, :50], masks[0, 60:80, 60:80] = 5, 1
    pictures = {"image": np.full((256, 256, 3), GRAY, np.uint8), "after": np.full((256, 256, 3), 30, np.uint8)}
    objects = {"boxes": [[40, 40, 140, 140]], "labels": [3], "keypoints": [[[100, 100, 2], [120, 120, 0], [0, 0, 0]]]}
    return pictures | objects | {"mask": mask, "masks": masks}


def tinted(number):
    return pytest.approx((np.array(colour_of(number)) + GRAY) / 2, abs=1)


@pytest.mark.parametrize("layout", ["NHWC", "NCHW", "HWCN"])
def test_each_target_is_drawn_where_it_is(sheet, layout, device):
    pipeline = dense.pipeline_of([scene()]).map(gl.random_flip(1), gl.normalize())
    pixels = sheet(pipeline.batch(1, layout=layout, pad_to=96, max_objects=3), device)
    picture, own = pixels[:, 255::-1], list(colour_of(0))  # with the flip undone
    assert [picture[y, x].tolist() for y, x in [(90, 40), (139, 90), (100, 100)]] == [own] * 3
    assert [picture[y, x].tolist() for y, x in [(120, 120), (90, 43), (1, 254)]] == [[GRAY] * 3] * 3
    assert (picture[70, 70], picture[220, 20]) == (tinted(0), tinted(5))
    assert len(np.unique(pixels[100, 260:288], axis=0)) == 2  # the stripes of the fill
    assert (pixels[:256, 288 + GAP :][:, :256] == 30).all()


def test_each_view_has_its_own_targets(sheet):
    views = gl.views([gl.random_flip(0)], [gl.random_flip(1)], [gl.pad((0, 0, 0, -230)), gl.sanitize_boxes()])
    pixels = sheet(dense.pipeline_of([scene()]).map(views).batch(1))
    plain, _, flipped, _, empty, _ = (pixels[:256, at * (256 + GAP) :][:, :256] for at in range(6))
    assert_same(plain[50:230], flipped[50:230, ::-1])
    assert plain[90, 40].tolist() == list(colour_of(0)) and (empty[:10] == GRAY).all()


def test_a_mosaic_a_depth_map_and_a_batch_without_ops(sheet):
    depth = np.where(np.eye(256), np.nan, np.arange(256.0))
    source = dense.pipeline_of([scene() | {"depth": depth}]).targets(depth="mask", mask_fill={"depth": np.nan})
    pixels = sheet(source.batch(1, layout="NCHW"))
    near, far = pixels[100, 256 + GAP + 1], pixels[100, 256 + GAP + 255]
    assert near[2] > near[0] and far[0] > far[2] and (pixels[:200, 2 * (256 + GAP) :][:, :256] == 30).all()
    pixels = sheet(source.map(gl.mosaic(512)).batch(1))
    assert all((pixels == colour_of(number)).all(axis=2).any() for number in range(4))


@pytest.mark.parametrize("name", ["two\nlines\x1b[0m", "猫", "x" * 100_000, "\ud800", "{0} %s", ""], ids=range(6))
def test_a_class_name_stays_on_one_short_line(sheet, tmp_path, name):
    Image.new("L", (400, 256), GRAY).save(tmp_path / "a.png")
    file = {"images": [{"id": 1, "file_name": "a.png"}], "categories": [{"id": 1, "name": name}]}
    file["annotations"] = [{"image_id": 1, "category_id": 1, "bbox": [20, 100, 50, 50]}]
    (tmp_path / "a.json").write_text(json.dumps(file))
    pixels = sheet(gl.coco(tmp_path / "a.json", tmp_path).map(gl.decode()).batch(1))[:256, :400]
    rows, columns = np.nonzero((pixels != GRAY).any(axis=2))
    assert (rows.min(), rows.max()) == (85, 149) and columns.max() < 300
    assert pixels[85:100, 20:, 0].min() < 80  # the ink


@pytest.mark.parametrize("layout", ["NHWC", "NCHW", "HWCN"])
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.uint8([[7], [90], [200]]), [7, 90, 200]),
        (np.uint16([[1000], [1200], [2000]]), [0, 51, 255]),
        (np.float32([[-4], [np.nan], [6]]), [0, 0, 255]),
        (np.float32([[3], [3], [3]]), [128] * 3),
        (np.uint8([[0, 0, 0, 255], [0, 0, 0, 51], [9, 9, 9, 0]]), [0, 160, 200]),
    ],
)
def test_other_types_and_channels_are_made_visible(sheet, layout, values, expected):
    pixels = sheet(gl.from_tensors({"image": np.tile(values, (6, 32, 1))}).batch(1, layout=layout))
    assert pixels[0, :3].tolist() == [[level] * 3 for level in expected]


def test_normalizing_is_undone_only_if_the_values_were_bytes():
    store = gl.from_tensors(scene()["image"]).map(gl.normalize(0.4, 0.2))._definition.ops.passes.store
    gray, deep = store.levels[0, [50, 60]].reshape(1, 2, 1), np.float32([[[0.001], [0.002]]])
    assert as_rgb(gray, store)[0, :, 0].tolist() == [50, 60]
    assert as_rgb(np.dstack([gray] * 3 + [np.ones_like(gray)]), store)[0, :, 0].tolist() == [50, 60]
    assert as_rgb(deep, store)[0, :, 0].tolist() == as_rgb(deep, Store(0))[0, :, 0].tolist() == [0, 255]


def test_every_command_takes_a_config_with_targets(tmp_path):
    for name, size in ("a", (40, 20)), ("b", (30, 50)):
        Image.new("L", size).save(tmp_path / f"{name}.png")
    rows = [{"image": f"{name}.png", "Seg-Map": f"{name}.png", "Boxes": [[1, 1, 9, 9]]} for name in "ab"]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (config := tmp_path / "own.toml").write_text("""
        source = { name = "image_list", path = "rows.jsonl", label = false, fields = ["Seg-Map", "Boxes"] }
        stage = [
            { name = "targets", Seg-Map = "mask", Boxes = "boxes" },
            { name = "decode" },
            { name = "batch", size = 2, max-objects = 5, pad_to = 32 },
        ]""")
    for (command, *options), expected in [
        (["explain"], "float32 (2, 5, 4)"),
        (["check"], "2 images, 0 bad"),
        (["run", "--device=cpu"], "2 images in"),
        (["preview", "--device=cpu", "-o", str(tmp_path / "sheet.png")], "Saved 2 samples"),
    ]:
        result = CliRunner().invoke(app, [command, str(config), *options])
        assert (result.exit_code, expected in result.stdout) == (0, True), result.output
