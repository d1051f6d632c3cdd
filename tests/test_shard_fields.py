"""Labels and fields of shards, and which members of a tar make a sample."""

import json
import struct

import numpy as np
import pytest

import gpuloader as gl
from support.running import load, values
from support.shards import causes, cropped, image, source, tar_bytes, write_parquet, write_tar, write_tfrecord

pytestmark = pytest.mark.usefixtures("cache")
every_format = pytest.mark.parametrize("kind", ["tar", "json", "tfrecord", "parquet"])


def holding(folder, kind, *columns, role="label"):
    """A shard for each list of values. None is a null, or else a member or feature that is absent."""
    for number, column in enumerate(columns):
        path = folder / f"{number}.{kind.replace('json', 'tar')}"
        if kind == "parquet":
            write_parquet(path, [{"image": image(0), "v": value} for value in column])
        elif kind == "tfrecord":
            lists = [
                each if isinstance(each, list) else [each.encode() if isinstance(each, str) else each]
                for each in column
            ]
            write_tfrecord(path, [{"image/encoded": [image(0)]} | ({} if v == [None] else {"v": v}) for v in lists])
        else:
            samples = [{"__key__": str(row), "jpg": image(0)} for row in range(len(column))]
            for sample, value in zip(samples, column, strict=True):
                if kind == "json":
                    sample["json"] = {"in": {"v": value}}
                elif value is not None:
                    sample["v"] = value if isinstance(value, bytes) else str(value).encode()
            write_tar(path, samples)
    name = "json.in.v" if kind == "json" else "v"
    options = {"label": name} if role == "label" else {"label": None, "fields": name}
    return source(kind.replace("json", "tar"), folder, **options)


def column(pipeline):
    (batch,) = load(cropped(pipeline).batch(99), "cpu")
    return next(batch[name] for name in ("label", "v", "json.in.v") if name in batch)


def tar_of(folder, names, **options):
    """Each label is its member's place, and each image is its name."""
    members = {name: b"%d" % at if name.endswith("cls") else name.encode() for at, name in enumerate(names.split())}
    (folder / "a.tar").write_bytes(tar_bytes(members))
    return gl.webdataset(folder, **options)


@every_format
@pytest.mark.parametrize(
    ("columns", "labels", "classes"),
    [
        ([["2", "-1"], ["10", " 07"]], np.int64([2, -1, 10, 7]), None),
        ([["elm", "oak"], ["ash", "747"]], np.int64([2, 3, 1, 0]), ("747", "ash", "elm", "oak")),
        ([[1, 2], [0.5, 2.25]], np.float32([1, 2, 0.5, 2.25]), None),
    ],
)
def test_the_whole_column_decides_what_the_labels_are(tmp_path, kind, columns, labels, classes):
    pipeline = holding(tmp_path, kind, *columns)
    np.testing.assert_array_equal(column(pipeline), labels, strict=True)
    assert pipeline.classes == classes


@pytest.mark.parametrize("kind", ["json", "tfrecord", "parquet"])
def test_lists_of_fractions_are_a_vector_and_other_lists_are_refused(tmp_path, kind):
    pipeline = holding(tmp_path, kind, [[0.5, 1.0], [0.0, 2.0], [1.0, 2.0, 3.0]])
    np.testing.assert_array_equal(column(pipeline.take(2)), np.float32([[0.5, 1], [0, 2]]), strict=True)
    assert list(causes(pipeline)) == [2]
    with pytest.raises(ValueError, match=r"\[3, 4\].*label=None"):
        holding(tmp_path, kind, [[3, 4], [1, 2]])


@pytest.mark.parametrize(
    ("kind", "stray"),
    [("tar", "n/a"), ("tar", "1.5"), ("tar", b"\xff"), ("json", None), ("json", "?"), ("json", float("nan"))],
)
def test_a_stray_label_among_numbers_is_a_bad_record(tmp_path, kind, stray):
    pipeline = holding(tmp_path, kind, [10, 2, 3, 4], [stray])
    assert (list(causes(pipeline)), pipeline.classes) == ([4], None)
    np.testing.assert_array_equal(column(pipeline.take(4)), np.int64([10, 2, 3, 4]), strict=True)


def test_a_word_among_numbers_in_a_text_column_is_told(tmp_path, caplog):
    assert holding(tmp_path, "parquet", ["10", "2", "n/a"]).classes == ("10", "2", "n/a")
    assert "numbers and words such as 'n/a'" in caplog.text


@pytest.mark.parametrize("kind", ["tar", "tfrecord", "parquet"])
@pytest.mark.parametrize("layout", ["B", "<i", ">q", "<f"])
def test_labels_in_binary_are_refused(tmp_path, kind, layout):
    with pytest.raises(ValueError, match="label 'v' holds binary bytes"):
        holding(tmp_path, kind, [struct.pack(layout, label) for label in (3, 65, 66)])


@pytest.mark.parametrize("kind", ["tar", "tfrecord", "parquet"])
@pytest.mark.parametrize("columns", [[[b"text", b""], [b"\xff\xfe"]], [[b"\0\0\0@", b"\1\2"]]])
def test_a_binary_field_is_bytes_throughout(tmp_path, kind, columns):
    assert column(holding(tmp_path, kind, *columns, role="field")).tolist() == [v for each in columns for v in each]


@pytest.mark.parametrize("kind", ["tfrecord", "parquet"])
def test_lists_of_bytes_stay_lists_of_bytes(tmp_path, kind):
    lists = [[b"a", b"\xff"], [b"b"], [b"c", b"d"]]
    assert column(holding(tmp_path, kind, lists, role="field")).tolist() == lists


@every_format
def test_a_missing_value_spares_its_image(tmp_path, kind, caplog):
    assert column(holding(tmp_path, kind, ["a", None], [None], role="field")).tolist() == ["a", None, None]
    assert "2 samples lack the field" in caplog.text
    if kind != "tar":
        numbers = column(holding(tmp_path, kind, [1, None], [2.5], role="field"))
        np.testing.assert_array_equal(numbers, [1, np.nan, 2.5], strict=True)


def test_a_missing_label_shows_the_keys_of_the_json_member(tmp_path):
    write_tar(tmp_path / "a.tar", [{"__key__": "a", "jpg": image(0), "json": {"id": 1, "meta": {"Class": [5]}}}])
    for label in "cls", "json.class":
        with pytest.raises(ValueError, match=r'label="json\.meta\.Class"'):
            gl.webdataset(tmp_path, label=label)
    assert column(gl.webdataset(tmp_path, label="json.meta.Class.0")).tolist() == [5]


@pytest.mark.parametrize(
    ("names", "options", "expected"),
    [
        ("v.1.jpg v.2.cls b.jpg v.1.cls b.cls v.2.png", {}, [("v.1.jpg", 3), ("v.2.png", 1), ("b.jpg", 4)]),
        ("v.A.jpg v.A.cls v.a.jpg v.a.cls", {}, [("v.A.jpg", 1), ("v.a.jpg", 3)]),
        ("v.1.jpg v.1.seg.png v.1.cls v.1.5.jpg v.1.5.cls v.1.5.seg.png", {}, [("v.1.jpg", 2), ("v.1.5.jpg", 4)]),
        ("v.1.jpg v.2.jpg", {"label": None}, [("v.1.jpg", None), ("v.2.jpg", None)]),
        ("a.seg.png a.jpg a.cls", {}, [("a.jpg", 2)]),
        ("a.left.jpg a.right.jpg a.cls", {"image": "right.jpg"}, [("a.right.jpg", 2)]),
    ],
)
def test_dots_in_members_names(tmp_path, names, options, expected, caplog):
    found = values(tar_of(tmp_path, names, **options))
    assert [(each["image"].decode(), each.get("label")) for each in found] == expected
    assert "left out" not in caplog.text


def test_dots_that_leave_a_doubt_are_named(tmp_path, caplog):
    with pytest.raises(ValueError, match=r"dots .* image='left\.jpg'"):
        tar_of(tmp_path, "a.left.jpg a.right.jpg a.cls")
    assert tar_of(tmp_path, "a.jpg a.cls a.v2.jpg a.v2.cls").cardinality == 1
    assert "such as a.v2.jpg are left out" in caplog.text
    assert tar_of(tmp_path, "a.jpg a.seg.png b.seg.png", label=None)._definition.source.bad_rows.tolist() == [1]


def test_what_is_passed_over_is_noted(tmp_path_factory, caplog):
    tmp_path = tmp_path_factory.mktemp("noted")
    for name in "a.parquet", "a_stats.json", "b.tar.part":
        (tmp_path / name).touch()
    notes = tar_of(tmp_path, "a.jpg a.cls LICENSE")._definition.source.notes
    assert notes.understood == ["images: the member jpg", "labels: the member 'cls'"]
    assert list(notes.left_out.values()) == [[f"{tmp_path}/b.tar.part"], [f"{tmp_path}/a.tar/LICENSE"]]
    assert gl.webdataset(tmp_path)._definition.source.notes == notes
    assert "b.tar.part" in caplog.text


def test_classes_of_parquet_shards_are_joined_by_name(tmp_path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    for name, classes, labels in ("a", ["oak", "elm"], [0, 1]), ("b", ["ash", "oak"], [1, 0, -1, 2]):
        described = {"huggingface": json.dumps({"info": {"features": {"label": {"names": classes}}}})}
        table = pa.table({"image": [image(0)] * len(labels), "label": labels}, metadata=described)
        pq.write_table(table, tmp_path / f"{name}.parquet")
    pipeline = gl.parquet(tmp_path)
    assert (pipeline.classes, column(pipeline.take(5)).tolist()) == (("oak", "elm", "ash"), [0, 1, 0, 2, -1])
    assert list(causes(pipeline)) == [5]


def test_classes_of_tfds_folders_are_joined_by_name(tmp_path):
    for name, classes in ("a", "oak\nelm\n"), ("b", "ash\noak\n"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "v.labels.txt").write_text(classes)
        holding(tmp_path / name, "tfrecord", [0, 1])
    pipeline = gl.tfrecord(tmp_path / "*/*.tfrecord", label="v")
    assert [pipeline.classes[label] for label in column(pipeline)] == ["oak", "elm", "ash", "oak"]


@pytest.mark.parametrize("in_struct", [False, True])
def test_parquet_images_by_path(tmp_path, in_struct):
    for row in range(2):
        (tmp_path / f"{row}.jpg").write_bytes(image(row))
    cells = ["0.jpg", str(tmp_path / "1.jpg"), "gone.jpg"]
    if in_struct:
        cells = [*({"bytes": None, "path": path} for path in cells), {"bytes": image(3), "path": "0.jpg"}]
    write_parquet(tmp_path / "a.parquet", [{"image": cell} for cell in cells])
    pipeline = gl.parquet(tmp_path, label=None)
    assert [each["image"] for each in values(pipeline.take(2)) + values(pipeline.skip(3))] == [
        image(row) for row in (0, 1, 3)[: 2 + in_struct]
    ]
    assert "gone.jpg: No such file" in causes(pipeline)[2]


def test_a_small_buffer_over_plain_shards_is_told(shards, caplog):
    plain = gl.webdataset(shards / "tar")
    plain.shuffle(40), plain.shuffle().shuffle(4), gl.webdataset(shards / "tgz").shuffle(4)
    assert not caplog.text
    plain.repeat().shuffle(4)
    assert "write shuffle()" in caplog.text
