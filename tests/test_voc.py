"""`voc`."""

import pickle
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from torchvision.datasets import VOCDetection

import gpuloader as gl
from gpuloader.pipeline.annotated import voc
from support.skips import public_data

CORNERS = "xmin", "ymin", "xmax", "ymax"
SIZE = "<size><width>40</width><height>30</height></size>"


def box(*corners):
    return f"<bndbox>{''.join(f'<{tag}>{at}</{tag}>' for tag, at in zip(CORNERS, corners, strict=False))}</bndbox>"


def thing(name="cat", corners=(1, 2, 11, 12), more=""):
    return f"<object><name>{name}</name>{more}{box(*corners)}</object>"


def xml(*lines):
    """The first of the lines is the file's second."""
    return "\n".join(["<annotation>", *lines, "</annotation>"])


def write(root, files):
    """None stands for an image."""
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if text is None:
            Image.new("RGB", (40, 30)).save(root / name, "JPEG")
        else:
            (root / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return root


def usual(**xmls):
    return {f"Annotations/{name}.xml": text for name, text in xmls.items()} | {
        f"JPEGImages/{name}.jpg": None for name in xmls
    }


def table(pipeline):
    return pipeline._definition.source


def names(pipeline):
    return [table(pipeline).name(row).rpartition("/")[2] for row in range(pipeline.cardinality)]


def values(pipeline, field):
    return [table(pipeline).element(row)[field].tolist() for row in range(pipeline.cardinality)]


THREE = usual(a=xml(SIZE, thing("dog"), thing("cat")), b=xml(), c=xml(thing("bird")))


def test_real_annotations_are_read_as_by_torchvision():
    root = public_data("dense/voc")
    pipeline, files = voc(root), sorted((root / "Annotations").iterdir())
    assert pipeline.classes == ("Platelets", "RBC", "WBC")
    with gl.Loader(pickle.loads(pickle.dumps(pipeline)), "cpu") as loader:
        for sample, file in zip(loader, files, strict=True):
            theirs = VOCDetection.parse_voc_xml(ElementTree.parse(file).getroot())["annotation"]
            objects = theirs["object"]
            assert sample["boxes"].tolist() == [[int(each["bndbox"][tag]) for tag in CORNERS] for each in objects]
            assert [pipeline.classes[label] for label in sample["labels"]] == [each["name"] for each in objects]
            assert sample["difficult"].tolist() == [each["difficult"] == "1" for each in objects]
    assert table(pipeline).element(11)["image"] == (root / "JPEGImages" / theirs["filename"]).read_bytes()


def test_the_columns_keep_every_object_but_no_part(tmp_path):
    person = thing(
        "person", (1.5, 2, 90, 12), f"<part><name>head</name>{box(3, 3, 4, 4)}</part><difficult>1</difficult>"
    )
    files = usual(a=xml(SIZE, person, thing("cat", (5, 5, 5, -1))), b=xml(SIZE.replace("40", "0")), c=xml(thing()))
    pipeline = voc(write(tmp_path, files))
    columns = table(pipeline).columns(np.array([2, 1, 0]))
    assert list(columns) == ["image", "boxes", "labels", "difficult"]
    assert columns["boxes"].values.tolist() == [[1, 2, 11, 12], [1.5, 2, 90, 12], [5, 5, 5, -1]]
    assert columns["boxes"].starts.tolist() == [0, 1, 1, 3]
    assert columns["boxes"].sizes.tolist() == [[0, 0], [0, 0], [30, 40]]
    assert (pipeline.classes, columns["labels"].values.tolist()) == (("cat", "person"), [0, 1, 0])
    assert columns["difficult"].values.tolist() == [False, True, False]
    assert [columns[name].dtype for name in list(columns)[1:]] == [np.float32, np.int64, bool]
    assert table(pipeline).targets.kinds == {"boxes": "boxes", "labels": "per_object", "difficult": "per_object"}
    assert table(pipeline).element(1)["boxes"].shape == (0, 4)


def test_image_sets_keep_their_order_and_share_the_numbers(tmp_path):
    lists = {"train": "\ufeffc\r\n\r\n A \r\n", "val": "JPEGImages\\a.jpg", "dog_train": "a  1\nb -1\nc\t0\n"}
    write(tmp_path, THREE | {f"ImageSets/Main/{name}.txt": text for name, text in lists.items()})
    write(tmp_path, {"ImageSets/Segmentation/val.txt": "b"})
    train, val, dogs = (voc(tmp_path, name) for name in ("train", "VAL", "dog_train"))
    assert (names(train), values(train, "labels"), values(val, "labels")) == (
        ["c.jpg", "a.jpg"],
        [[0], [2, 1]],
        [[2, 1]],
    )
    assert (names(dogs), *table(dogs).notes.left_out.values()) == (["a.jpg", "c.jpg"], ["b"])
    for path in tmp_path / "ImageSets/Segmentation/val.txt", "ImageSets/Segmentation/val.txt", "Segmentation/val":
        assert names(voc(tmp_path, path)) == ["b.jpg"]
    with pytest.raises(FileNotFoundError, match="pass one of 'train', 'val', 'dog_train'"):
        voc(tmp_path, "test")
    with pytest.raises(FileNotFoundError, match=r"odd.txt, line 3: 'z' has no .xml file.*1 more"):
        voc(write(tmp_path, {"odd.txt": "a\n\nz\ny"}), "odd.txt")


def test_given_classes(tmp_path):
    write(tmp_path, THREE)
    assert values(voc(tmp_path, classes=["background", "dog", "cat", "bird"]), "labels") == [[1, 2], [], [3]]
    with pytest.raises(ValueError, match=r"a\.xml, line 4: the object has the class 'cat'"):
        voc(tmp_path, classes=["dog", "bird"])
    write(tmp_path, usual(d=xml(thing("Cat"))))
    with pytest.raises(ValueError, match=r"'Cat' \(.*d.xml, line 2\) and 'cat' \(.*a.xml, line 4\).*classes="):
        voc(tmp_path)
    assert values(voc(tmp_path, classes=["Cat", "cat", "dog", "bird"]), "labels")[3] == [0]


@pytest.mark.parametrize(
    ("annotation", "image", "filename"),
    [
        ("VOCdevkit/VOC2012/Annotations/a.xml", "VOCdevkit/VOC2012/JPEGImages/a.jpg", "a.jpg"),
        ("annotations/a.XML", "images/A.PNG", ""),
        ("Annotations/day/a.xml", "photos/day/a.jpg", "stale.jpg"),
        ("xmls/a.xml", "images/a.jpg", ""),
        ("Annotations/a.xml", "a.jpg", ""),
        ("a.xml", "a.jpg", "stale.jpg"),
        ("train/a.jpg.xml", "train/a.jpg", ""),
        ("1.xml", "a.b.jpg", "a.b"),
        ("1.xml", "a.jpg", "C:\\photos\\a.JPG"),
    ],
)
def test_layouts(tmp_path, caplog, annotation, image, filename):
    files = {annotation: xml(f"<filename>{filename}</filename>", thing()), image: None}
    pipeline = voc(write(tmp_path, files | {".idea/x.xml": "<x/>", "._a.xml": "junk"}))
    assert (pipeline.cardinality, table(pipeline).name(0), caplog.text) == (1, str(tmp_path / image), "")


def test_subfolders_serve_as_image_sets(tmp_path, caplog):
    write(tmp_path, {"train/a.xml": xml(thing()), "train/a.jpg": None, "valid/b.xml": xml(thing("dog"))})
    assert (values(voc(write(tmp_path, {"valid/b.jpg": None}), "val"), "labels"), caplog.text) == ([[1]], "")
    assert voc(tmp_path).cardinality == 2
    assert "'train', 'valid' look like splits" in caplog.text


CLEAN = xml(SIZE, thing("猫", more="<difficult>1</difficult>"))


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n\t"),
        '\n<?xml version="1.0"?>' + CLEAN.replace("猫", "\n  猫 ").replace(">40<", "> 40.0 <"),
        ('<?xml version="1.0" encoding="GBK"?>' + CLEAN).encode("gbk"),
        '<?xml version="1.0" encoding="utf-16"?>' + CLEAN,
        CLEAN.encode("utf-16"),
        CLEAN.upper().replace(">1</DIFF", ">True</DIFF"),
        CLEAN.replace("<object>", "<objects><object>").replace("</object>", "</object></objects>"),
    ],
    ids=range(7),
)
def test_a_file_as_it_is_saved_gives_the_clean_result(tmp_path, saved):
    pipeline = voc(write(tmp_path, usual(a=saved)))
    assert (pipeline.classes, values(pipeline, "difficult")) == (("猫",), [[True]])
    assert (values(pipeline, "boxes"), table(pipeline).fields["boxes"].sizes.tolist()) == (
        [[[1, 2, 11, 12]]],
        [[30, 40]],
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (thing("R&D"), "it is no well-formed XML"),
        (thing(""), "the object has no <name>"),
        ("<object><name>cat</name></object>", "the object has no <bndbox>"),
        (thing(more=box(1, 1, 2, 2)), "the object has 2 <bndbox>"),
        (thing(corners=(1, 2, 3)), "the <bndbox> has no <ymax>"),
        (thing(corners=(1, "NaN", 3, 4)), "<ymin> is 'NaN'"),
        (thing(corners=("", 2, 3, 4)), "<xmin> is ''"),
        (thing(more="<difficult>2</difficult>"), "<difficult> is '2'"),
        (thing("é"), "it cannot be read as UTF-8"),
    ],
)
def test_a_fault_is_named_with_its_line(tmp_path, line, message):
    with pytest.raises(ValueError, match=f"a.xml, line 3: {message}"):
        voc(write(tmp_path, usual(a=xml(thing(), line).encode("latin-1"))))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (THREE | {"Annotations/z.xml": xml()}, "1 annotations in .* have no image in .*'z.xml'"),
        (THREE | {"JPEGImages/a.png": None}, "a.xml may be of 'a.jpg', 'a.png'; name one in its <filename>"),
        (THREE | {"Annotations/z.xml": xml("<filename>a.jpg</filename>")}, "'a.xml' and 'z.xml' .* both of"),
        ({f"VOC{year}/{name}": text for year in (2007, 2012) for name, text in THREE.items()}, "several data sets"),
        ({"a.xml": "<annotations/>", "a.jpg": None}, "line 1: it starts with <annotations>"),
        ({"Annotations/a.xml": xml(), "x/a.jpg": None, "y/a.jpg": None}, "no JPEGImages .* images in 'x/', 'y/'"),
        ({"a.jpg": None}, "no .xml files in"),
    ],
)
def test_what_does_not_fit_together_is_named(tmp_path, files, message):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        voc(write(tmp_path, files))


def test_doubts_are_told(tmp_path, caplog):
    files = usual(a=xml("<filename>b.jpg</filename>", thing()), c=xml("<filename>c.png</filename>"))
    pipeline = voc(write(tmp_path, files | {"JPEGImages/b.jpg": None, "JPEGImages/c.png": None, "z.xml": xml()}))
    assert names(pipeline) == ["a.jpg", "c.png"]
    assert table(pipeline).notes.left_out == {
        "it lies outside Annotations/": [f"{tmp_path}/z.xml"],
        "it has no annotation": [f"{tmp_path}/JPEGImages/{name}.jpg" for name in "bc"],
    }
    assert "'a.xml' is taken to be of 'a.jpg', but its <filename> is 'b.jpg'" in caplog.text
    assert "2 images, such as 'b.jpg', have no .xml file" in caplog.text
    with pytest.raises(ValueError, match="is a URL, but it must be local"):
        voc("memory://voc")


def test_the_fingerprint_follows_the_annotations_but_not_the_root(tmp_path):
    first = table(voc(write(tmp_path / "here", THREE))).fingerprint
    moved = shutil.move(tmp_path / "here", tmp_path / "there")
    assert table(voc(moved)).fingerprint == first
    changes = usual(c=xml(thing("bird", (1, 2, 11, 13)))), usual(c=xml(thing("eel"))), usual(d=xml())
    assert len({first, *(table(voc(write(moved, change))).fingerprint for change in changes)}) == 4
