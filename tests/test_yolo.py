"""`yolo`."""

import pickle
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.ops import box_convert

import gpuloader as gl
from gpuloader.core.annotations import FRACTIONS
from gpuloader.pipeline.annotated import yolo
from support.skips import public_data

NAMES = "\nnames: [cat, dog]"
LINE, BOX = "1 0.5 0.5 0.25 0.5", [15, 5, 25, 15]
USUAL = {"data.yaml": "train: images" + NAMES, "images/a.jpg": None, "labels/a.txt": LINE}


def write(root, files):
    """None stands for an image. Returns the config."""
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if text is None:
            Image.new("RGB", (40, 20)).save(root / name, "JPEG")
        else:
            (root / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return root / "data.yaml"


def table(pipeline):
    return pipeline._definition.source


def values(pipeline, field):
    return [table(pipeline).element(row)[field].tolist() for row in range(pipeline.cardinality)]


def test_real_boxes_are_converted_as_by_torchvision():
    root = public_data("dense/yolo")
    pipeline = yolo(root / "config.yaml")
    assert (len(pipeline.classes), pipeline.classes[9]) == (80, "traffic light")
    with gl.Loader(pickle.loads(pickle.dumps(pipeline)), "cpu") as loader:
        for sample, file in zip(loader, sorted((root / "images/train2017").iterdir()), strict=True):
            lines = np.loadtxt(root / f"labels/train2017/{file.stem}.txt", ndmin=2)
            with Image.open(file) as image:
                boxes = box_convert(torch.tensor(lines[:, 1:]), "cxcywh", "xyxy").numpy() * (image.size * 2)
            np.testing.assert_allclose(sample["boxes"], boxes, atol=1e-3)
            assert sample["labels"].tolist() == lines[:, 0].tolist()


def test_real_polygons_give_the_box_around_them(tmp_path):
    root = public_data("dense/yolo")
    (tmp_path / "images").symlink_to(root / "images")
    (tmp_path / "labels").symlink_to(root / "polygons")
    fields = table(yolo(write(tmp_path, {"data.yaml": "train: images/train2017\nnc: 91"}))).fields
    lines = [line.split() for file in sorted(root.glob("polygons/*/*")) for line in file.read_text().splitlines()]
    points = [np.float32(line[1:]).reshape(-1, 2) for line in lines]
    assert fields["boxes"].values.tolist() == [[*each.min(axis=0), *each.max(axis=0)] for each in points]
    assert fields["labels"].values.tolist() == [int(line[0]) for line in lines]


def test_the_columns_hold_shares_and_open_no_image(tmp_path, caplog):
    files = {f"images/{name}": "no image" for name in ("a.jpg", "b.png", "c.jpg", "d/e.jpg")}
    files |= {
        "labels/b.txt": "",
        "labels/d/e.txt": "0 1 0.5 0.5 0\n1 0.5 0.25 1 0.5 0.75 1",
        "labels/classes.txt": "cat",
    }
    source = table(yolo(write(tmp_path, USUAL | files)))
    columns = source.columns(np.arange(4))
    assert (list(columns), caplog.text) == (["image", "boxes", "labels"], "")
    assert columns["boxes"].values.tolist() == [[0.375, 0.25, 0.625, 0.75], [0.75, 0.5, 1.25, 0.5], [0.5, 0.25, 1, 1]]
    assert (columns["boxes"].sizes == FRACTIONS).all()
    assert (columns["labels"].starts.tolist(), columns["labels"].values.tolist()) == ([0, 1, 1, 1, 3], [1, 0, 1])
    assert (columns["boxes"].dtype, columns["labels"].dtype) == (np.float32, np.int64)
    assert source.targets.kinds == {"boxes": "boxes", "labels": "per_object"}


@pytest.mark.parametrize(
    ("config", "image", "label"),
    [
        ("path: set\nval: images/val", "set/images/val/a.jpg", "set/labels/val/a.txt"),
        ("path: ROOT/set\nval: [images\\val]", "set/images/val/a.jpg", "set/labels/val/a.txt"),
        ("path: ../datasets/NAME\nval: images", "images/a.jpg", "labels/a.txt"),
        ("val: ../valid/images", "valid/images/a.jpg", "valid/labels/a.txt"),
        ("Valid: ROOT/images/x/images", "images/x/images/a.b.jpg", "images/x/labels/a.b.txt"),
        ("val: Images", "Images/A.JPG", "Labels/a.TXT"),
        ("val: images/val", "images/val/a.jpg", "images/val/a.txt"),
        ("val: lists/own.txt", "lists/images/a.jpg", "lists/labels/a.txt"),
        ("val: lists/from_root.txt", "images/a.jpg", "labels/a.txt"),
    ],
)
def test_layouts(tmp_path, caplog, config, image, label):
    config = config.replace("ROOT", str(tmp_path)).replace("NAME", tmp_path.name) + NAMES
    lists = {"lists/own.txt": "\ufeff./images/a.jpg\r\n\r\n", "lists/from_root.txt": "images\\a.jpg"}
    pipeline = yolo(write(tmp_path, {"data.yaml": config, image: None, label: LINE} | lists), "val")
    assert (table(pipeline).name(0), values(pipeline, "boxes"), caplog.text) == (str(tmp_path / image), [[BOX]], "")


def test_several_places_are_sorted_together(tmp_path):
    files = {
        "data.yaml": "train: [z.txt, images]" + NAMES,
        "z.txt": "z/b.jpg\nb/c.jpg",
        "z/b.jpg": None,
        "b/c.jpg": None,
    }
    assert values(yolo(write(tmp_path, USUAL | files | {"b/c.txt": "0" + LINE[1:]})), "labels") == [[0], [1], []]


@pytest.mark.parametrize(
    ("text", "classes"),
    [
        ("names:\r\n\t1: no\r\n\t0: 010\r\nnc: 2", ("010", "no")),
        ("names: {'0': a, '1': a}", ("a", "a")),
        ("nc: 2", ("class_0", "class_1")),
    ],
)
def test_class_names(tmp_path, text, classes):
    assert yolo(write(tmp_path, USUAL | {"data.yaml": f"\ufefftrain: images\n{text}"})).classes == classes


@pytest.mark.parametrize(
    "saved",
    [
        f"\ufeff\r\n {LINE} \r\n\r\n",
        f"# class x y w h\r{LINE}".replace(" ", "\t"),
        LINE.encode("utf-16"),
        "1.0 5e-1 .5 0.25 0.5",
        LINE.replace(".", ","),
        LINE.replace(" ", ","),
        LINE.replace(" ", ", "),
    ],
)
def test_a_file_as_it_is_saved_gives_the_clean_result(tmp_path, saved):
    pipeline = yolo(write(tmp_path, USUAL | {"labels/a.txt": saved}))
    assert (values(pipeline, "boxes"), values(pipeline, "labels")) == ([[BOX]], [[1]])


@pytest.mark.parametrize(
    ("shape", "points", "expected"),
    [
        (3, "0.5 0.25 2 0 0 0 1 1 1", [[20, 5, 2], [0, 0, 0], [40, 20, 1]]),
        (2, "0.5 0.25 -1 -1 1 1", [[20, 5, 1], [-40, -20, 0], [40, 20, 1]]),
    ],
)
def test_keypoints(tmp_path, shape, points, expected):
    config = f"train: images\nkpt_shape: [3, {shape}]\nflip_idx: [0, 2, 1]{NAMES}"
    files = {"data.yaml": config, "labels/a.txt": f"{LINE} {points}", "images/b.jpg": None}
    pipeline = yolo(write(tmp_path, USUAL | files))
    assert (values(pipeline, "keypoints"), values(pipeline, "boxes")) == ([[expected], []], [[BOX], []])
    assert (table(pipeline).targets.flip_pairs, table(pipeline).targets.kinds["keypoints"]) == (((1, 2),), "keypoints")
    assert table(pipeline).element(1)["keypoints"].dtype == np.float32
    with pytest.raises(ValueError, match=r"a\.txt, line 1: it has 5 numbers, but a class, a box and kpt_shape"):
        yolo(write(tmp_path, {"labels/a.txt": LINE}))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("0 20 10 8 4", "20 is no share of the picture"),
        ("2 .5 .5 .1 .1", "it has the class 2, but the config's classes run from 0 to 1"),
        ("-1 .5 .5 .1 .1", "it has the class -1"),
        ("0.5 .5 .5 .1 .1", "it has the class 0.5"),
        ("cat .5 .5 .1 .1", "'cat .5 .5 .1 .1' is not all numbers"),
        ("0 nan .5 .1 .1", ".* is not all numbers"),
        ("0 .5 .5 .1", "it has 4 numbers"),
        (f"{LINE} 0.9", "it has 6 numbers"),
        (f"{LINE} .5 .5 2", "it has 8 numbers.*kpt_shape"),
        (f"{LINE} .5 .5 2 .5 .5 2", "2 is no share.*kpt_shape"),
    ],
)
def test_a_fault_is_named_with_its_line(tmp_path, line, message):
    with pytest.raises(ValueError, match=f"labels/a.txt, line 3: {message}"):
        yolo(write(tmp_path, USUAL | {"labels/a.txt": f"{LINE}\n\n{line}"}))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("train: images\nnames: a: b", "data.yaml, line 2: it is no valid YAML"),
        ("images/a.jpg", "it has no keys"),
        ("train:\nval: images" + NAMES, "no split 'train'; add it, or pass as split= one of 'val'"),
        ("train: photos" + NAMES, "'photos' does not exist"),
        ("train: labels" + NAMES, "no images in"),
        ("train: labels/a.txt" + NAMES, "a.txt, line 1: .* is no image's path"),
        ("train: memory://images" + NAMES, "is a URL, but it must be local"),
        ("train: images", "neither names nor nc"),
        ("train: images\nnc: 3" + NAMES, "nc is 3, but names has 2"),
        ("train: images\nnames: {1: a, 2: b}", "names has no class 0"),
        ("train: images\nkpt_shape: 17" + NAMES, "kpt_shape is 17"),
        ("train: images\nkpt_shape: [3, 3]\nflip_idx: [1, 2, 0]" + NAMES, r"flip_idx is \[1, 2, 0\]"),
    ],
)
def test_a_faulty_config_is_explained(tmp_path, config, message):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        yolo(write(tmp_path, USUAL | {"data.yaml": config}))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"labels/a.txt": ""}, "no image has an object"),
        ({"labels/z.txt": LINE}, "labels/z.txt, belong to no image"),
        ({"images/b.dng": ""}, "1 files that end in '.dng' are left out"),
        ({"data.yaml": "path: /content/gone\ntrain: images" + NAMES}, "'/content/gone' is no folder"),
        ({"data.yaml": "train: ../images" + NAMES, "../images/a.jpg": None}, "but may be"),
        ({"data.yaml": "train: [images, images]" + NAMES}, "it names images again"),
        ({"data.yaml": "train: l.txt" + NAMES, "l.txt": "images/a.jpg\nz.jpg"}, "l.txt, line 2: "),
    ],
)
def test_doubts_are_told(tmp_path, caplog, files, message):
    yolo(write(tmp_path / "set", USUAL | files))
    assert message in caplog.text


def test_a_label_file_is_of_one_image(tmp_path):
    assert values(yolo(write(tmp_path, USUAL | {"images/A.png": None})), "labels") == [[], [1]]
    with pytest.raises(ValueError, match=r"a\.txt may be of .*a\.jpg or of .*a\.webp"):
        yolo(write(tmp_path, {"images/a.webp": None}))


def test_the_fingerprint_follows_the_labels_but_not_the_root(tmp_path):
    first = table(yolo(write(tmp_path / "here", USUAL))).fingerprint
    moved = shutil.move(tmp_path / "here", tmp_path / "there")
    assert table(yolo(moved / "data.yaml")).fingerprint == first
    changes = {"labels/a.txt": "0" + LINE[1:]}, {"labels/a.txt": LINE + "1"}, {"images/b.jpg": None}
    assert len({first, *(table(yolo(write(moved, change))).fingerprint for change in changes)}) == 4


@pytest.mark.parametrize(
    ("line", "shape"),
    [
        ("0 .25 .4167 .25 .5 .2 .2 1 .3 .3 1", "[2, 3]"),
        ("0 .25 .4167 .25 .5 .2 .2 .3 .3", "[2, 2]"),
        ("0 .1 .1 .9 .1 .9 .9 .1 .9", None),
    ],
)
def test_a_pose_without_kpt_shape_is_no_polygon_in_silence(tmp_path, caplog, line, shape):
    yolo(write(tmp_path, USUAL | {"labels/a.txt": line}))
    assert f"kpt_shape: {shape}" in caplog.text if shape else not caplog.text


def test_a_keypoint_at_the_origin_is_visible_with_a_warning(tmp_path, caplog):
    files = {"data.yaml": "train: images\nkpt_shape: [2, 2]" + NAMES, "labels/a.txt": LINE + " 0 0 -1 -1"}
    assert [point[2] for point in values(yolo(write(tmp_path, USUAL | files)), "keypoints")[0][0]] == [1, 0]
    assert "1 keypoints lie at 0 0" in caplog.text


def test_cvat_s_export(tmp_path):
    files = {"data.yaml": "train: train.txt" + NAMES, "train.txt": "data/images/train/a.jpg"}
    pipeline = yolo(write(tmp_path, files | {"images/train/a.jpg": None, "labels/train/a.txt": LINE}))
    assert (values(pipeline, "boxes"), table(pipeline).folder) == ([[BOX]], str(tmp_path))


def test_other_class_numbers_are_settled_on_the_source_that_can(tmp_path, caplog):
    pipeline = yolo(write(tmp_path, USUAL | {"data.yaml": "train: images\nnames: [yak, gnu]"}))
    gl.image_files(["a.jpg", "b.jpg"], pipeline.classes)
    assert "pass this one that pipeline's .classes" in caplog.text
