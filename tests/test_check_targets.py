"""`gpuloader check` on data sets with boxes and masks, and those in configs."""

import json
import re
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
from PIL import Image
from typer.testing import CliRunner

import gpuloader as gl
from gpuloader.cli import app
from gpuloader.cli.check import check_images
from gpuloader.cli.understood import understood
from gpuloader.config import source
from gpuloader.core.annotations import Coordinates
from gpuloader.core.ragged import Ragged, starts_of
from gpuloader.core.targets import Targets
from gpuloader.pipeline.arguments import start
from gpuloader.sources.annotations.table import AnnotatedTable
from gpuloader.sources.table import pack
from support.skips import public_data


def check(*arguments):
    return CliRunner().invoke(app, ["check", *map(str, arguments)])


def save(path, size=(40, 20), orientation=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.new("L", size).save(path, exif=exif)


def config(folder, text):
    (folder / "set.toml").write_text(f"[source]\n{text}")
    return folder / "set.toml"


def test_boxes_are_compared_with_the_picture_that_they_were_drawn_on(tmp_path):
    # By name: the orientation of an image that is stored 40 wide and 20 high, its annotated size, and its boxes.
    rows = {
        "plain": (1, (20, 40), [[0, 0, 40, 20], [5, 5, 5, 9], [30, 0, 41, 9], [40, 0, 50, 9], [9, 9, 12, 3]]),
        "stored": (6, (20, 40), [[0, 0, 40, 20]]),
        "upright": (6, (40, 20), [[0, 0, 20, 40], [0, 0, 40, 20]]),
        "unknown": (6, (0, 0), [[0, 0, 40, 20]]),
        "shares": (6, (-1, -1), [[-0.001, 0, 1.001, 1], [0, 0, 1, 1.5]]),
        "swapped": (1, (40, 20), []),
        "missing": (1, (9, 9), [[0, 0, 0, 0]]),
    }
    for name, (orientation, _, _) in list(rows.items())[:-1]:
        save(tmp_path / f"{name}.jpg", orientation=orientation)
    _, sizes, boxes = zip(*rows.values(), strict=True)
    starts = starts_of(list(map(len, boxes)))
    fields = {
        "boxes": Coordinates(np.float32([box for own in boxes for box in own]), starts, np.array(sizes)),
        "labels": Ragged(np.array([1] * 9 + [4] * 3), starts),
        "crowd": Ragged(np.zeros(12, bool), starts),
    }
    targets = Targets({"boxes": "boxes", "labels": "per_object", "crowd": "per_object"}, upright=False)
    paths = pack(f"{tmp_path}/", (f"{name}.jpg" for name in rows))
    table = AnnotatedTable("coco()", *paths, None, ("", "cat", "", "eel", "dog"), fields, targets=targets)
    assert list(understood(table))[1:6] == [
        "objects: 12, at most 5 in an image; 1 images have none",
        "classes: 3, with labels from 1 to 4: cat 9, dog 3, eel 0",
        *("  1 = cat: 9", "  3 = eel: 0", "  4 = dog: 3"),
    ]
    findings = check_images(table, start(table)._definition)
    assert findings.report().replace(f"{tmp_path}/", "").splitlines()[:10] == [
        "bad: missing.jpg: No such file or directory",
        "doubtful: plain.jpg: box 2 (5, 5, 5, 9) has no area",
        "doubtful: plain.jpg: box 3 (30, 0, 41, 9) reaches outside the image, which is 40 wide and 20 high",
        "doubtful: plain.jpg: box 4 (40, 0, 50, 9) lies outside the image, which is 40 wide and 20 high",
        "doubtful: plain.jpg: box 5 (9, 9, 12, 3) has no area",
        "doubtful: upright.jpg: box 2 (0, 0, 40, 20) reaches outside the image, which is 20 wide and 40 high",
        "doubtful: shares.jpg: box 2 (0, 0, 20, 60) reaches outside the image, which is 20 wide and 40 high",
        "doubtful: swapped.jpg: it is annotated as 20 wide and 40 high, but is 40 wide and 20 high",
        "boxes with no area: 2; boxes outside their image: 4; annotated sizes that do not fit: 1",
        "coco(): 7 images, 1 bad",
    ]


def test_masks_and_second_images_are_decoded_and_measured(tmp_path):
    for name in "abcde":
        save(tmp_path / f"x/{name}.jpg", orientation=6 if name == "a" else 1)
        save(tmp_path / f"m/{name}_mask.png", (20, 40) if name in "ab" else (40, 20))
        save(tmp_path / f"y/{name}.jpg")
    (tmp_path / "m/c_mask.png").write_bytes((tmp_path / "m/c_mask.png").read_bytes()[:-24])
    (tmp_path / "y/d.jpg").write_bytes(b"")
    save(tmp_path / "x/lone.jpg")
    keys = 'name = "image_pairs"\nimages = "x"\nmask = "m/*_mask.png"\nafter = "y"\nunmatched = "skip"'
    result = check(config(tmp_path, keys))
    assert result.exit_code == 1
    for part in (
        "  x/lone.jpg: it lacks a partner\n",
        "bad: x/b.jpg: its 'mask' in m/b_mask.png: it is 40 high and 20 wide, but the image is 20 high and 40 wide\n",
        "bad: x/c.jpg: its 'mask' in m/c_mask.png: ",
        "bad: x/d.jpg: its 'after' in y/d.jpg: the file is empty\n",
        "5 images, 3 bad\n",
    ):
        assert part in result.stdout.replace(f"{tmp_path}/", "")


def test_real_data_sets_are_taken_from_a_config_or_as_they_are(tmp_path):
    (tmp_path / "dense").symlink_to(root := public_data("dense"))
    (tmp_path / "two.txt").write_text("BloodImage_00000\nBloodImage_00001")
    result = check(config(tmp_path, 'name = "voc"\nroot = "dense/voc"\nimage_set = "two.txt"'))
    cells = sum((root / f"voc/Annotations/BloodImage_0000{at}.xml").read_text().count(">RBC<") for at in (0, 1))
    assert (result.exit_code, f"  1 = RBC: {cells}\n" in result.stdout, "2 images, 0 bad" in result.stdout) == (0, 1, 1)
    for path in config(tmp_path, 'name = "yolo"\nconfig = "dense/yolo/config.yaml"'), root / "yolo/config.yaml":
        assert "boxes with no area: 0; boxes outside their image: 0;" in check(path).stdout
    assert "voc(" in check(root / "voc").stdout
    assert gl.load_config(config(tmp_path, 'name = "voc"'), data=root / "voc").cardinality == 12


def test_coco_s_paths_count_from_the_config(tmp_path, monkeypatch):
    monkeypatch.setitem(source._SOURCES, "coco", lambda annotations, images: (annotations, images))
    path = config(tmp_path, 'name = "coco"\nannotations = "a.json"\nimages = "train"')
    assert gl.load_config(path) == (f"{tmp_path}/a.json", f"{tmp_path}/train")
    assert gl.load_config(path, data="/elsewhere") == ("/elsewhere/a.json", "/elsewhere/train")


def bad_rows(path):
    """By `check`, once it is sure that the loader skips the same."""
    output = check(path).stdout
    bad = {re.search(r"(\w+)\.jpg", line)[1] for line in output.splitlines() if line.startswith("bad: ")}
    pipeline = gl.load_config(path)
    good = {int(each["index"]) for each in gl.Loader(pipeline, "cpu", on_error="skip", max_errors=9, trace=True)}
    assert bad == {Path(file).stem for row, file in enumerate(pipeline.paths) if row not in good}
    return sorted(bad)


@pytest.mark.parametrize("field", ["mask", "After-Rain"])
@pytest.mark.parametrize("exif", [True, False])
def test_a_partner_is_bad_exactly_if_the_loader_refuses_it(tmp_path, field, exif):
    # By name: the image's orientation, and its partner's size and orientation.
    wide, high = (40, 20), (20, 40)
    rows = {"a": (1, wide, 1), "b": (1, wide, 6), "c": (1, high, 6), "d": (6, high, 1), "e": (6, high, 8)}
    for name, (orientation, *partner) in (rows | {"f": rows["a"]}).items():
        save(tmp_path / f"x/{name}.jpg", orientation=orientation)
        save(tmp_path / f"y/{name}.png", *partner)
    Image.new("RGB", wide, "red").save(tmp_path / "y/f.png")
    stage = f'[[stage]]\nname = "decode"\nexif_orientation = {str(exif).lower()}'
    bad = bad_rows(config(tmp_path, f'name = "image_pairs"\nimages = "x"\n{field} = "y"\n{stage}'))
    assert bad == list("be" + "f" * (field == "mask"))


@pytest.mark.parametrize("kind", ["list", "shards"])
def test_the_fields_of_a_targets_stage_are_checked(tmp_path, kind):
    boxes = {"a": [[0, 0, 9, 9]], "b": [[30, 0, 50, 9]], "c": [[0, 0, 9, 9]], "d": [[1, 2, 3]], "e": []}
    for name in boxes:
        save(tmp_path / f"{name}.jpg")
        save(tmp_path / f"{name}.png", (9, 9) if name == "c" else (40, 20))
    rows = [{"image": f"{name}.jpg", "Seg-Map": f"{name}.png", "Boxes": own} for name, own in boxes.items()]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    files = [row | {key: (tmp_path / row[key]).read_bytes() for key in ("image", "Seg-Map")} for row in rows]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(files), tmp_path / "rows.parquet")
    text = 'name = "image_list"\npath = "rows.jsonl"' if kind == "list" else 'name = "parquet"\nfiles = "rows.parquet"'
    text += (
        '\nlabel = false\nfields = ["Seg-Map", "Boxes"]\n[[stage]]\nname = "targets"\nSeg-Map = "mask"\nBoxes = "boxes"'
    )
    output = check(config(tmp_path, text)).stdout
    for part in "'Seg-Map'", "it is 9 high and 9 wide", "its 'Boxes' is", "(30, 0, 50, 9) reaches", "5 images, 2 bad":
        assert part in output
    output = check(config(tmp_path, text + '\n[[stage]]\nname = "map"\nfn = "builtins:dict"')).stdout
    assert "a function may change them: Seg-Map, Boxes\n" in output and "5 images, 0 bad" in output


def test_annotations_are_checked_or_pointed_to(tmp_path):
    save(tmp_path / "train/a.jpg")
    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
    (tmp_path / "train/a.xml").write_text(f"<annotation><object><name>cat</name>{box}</object></annotation>")
    (tmp_path / "data.yaml").write_text("train: train\nnames: [cat]")
    content = {"images": [{"id": 1, "file_name": "a.jpg"}], "categories": [{"id": 1, "name": "cat"}]}
    content["annotations"] = [{"image_id": 1, "category_id": 1, "bbox": [1, 1, 8, 8]}]
    (file := tmp_path / "instances.json").write_text(json.dumps(content, indent=1))
    for arguments in (
        [tmp_path / "train"],
        [tmp_path, "--set", "image_set=train"],
        [file, "--root", tmp_path / "train"],
        [config(tmp_path, 'name = "voc"'), "--data", tmp_path / "train"],
    ):
        assert "objects: 1, at most 1" in check(*arguments).output
    assert re.findall(r"annotations in (\w+)'s format", check(tmp_path).output) == ["YOLO", "COCO", "VOC"]
    with pytest.raises(ValueError, match="it is a COCO file"):
        gl.image_list(file)
