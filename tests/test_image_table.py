"""Tables in memory, as pandas, Arrow and Hugging Face's datasets hold them."""

import pickle

import datasets
import numpy as np
import pandas
import pyarrow
import pytest

import gpuloader as gl
from support.data_sets import JPEG, field, files, named, touch
from support.reference import assert_same
from support.running import load
from support.shards import image, pixels

NAMES = ["a.jpg", "b.jpg", "c.jpg"]
KINDS = {
    "dict": dict,
    "pandas": lambda columns: pandas.DataFrame(columns, index=[9, 4, 4]),
    "pandas on Arrow": lambda columns: pyarrow.table(columns).to_pandas(types_mapper=pandas.ArrowDtype),
    "arrow": lambda columns: pyarrow.concat_tables([(table := pyarrow.table(columns))[:1], table[1:]]),
    "datasets": datasets.Dataset.from_dict,
}


@pytest.mark.parametrize("kind", KINDS)
def test_paths_bytes_and_fields(tmp_path, kind, device):
    columns = {"file": NAMES, "data": list(map(image, range(3))), "label": ["elm", "ash", "elm"]}
    columns |= {
        "age": [1, None, 3],
        "text": ["x", None, "\0z"],
        "box": [[1, 2], [3, 4], [5, 6]],
        "tags": [["a"], [], ["b", "c"]],
    }
    table = KINDS[kind](columns)
    pipeline = gl.image_table(
        table, "file", root=touch(tmp_path, *NAMES), fields=["age", "text", "box", "tags", "path"]
    )
    assert (files(pipeline), named(pipeline)) == (NAMES, columns["label"])
    np.testing.assert_equal(field(pipeline, "age"), [1, np.nan, 3])
    assert [field(pipeline, name) for name in ("text", "box")] == [["x", "", "\0z"], columns["box"]]
    assert field(pipeline, "path") == [str(tmp_path / name) for name in NAMES]
    assert named(gl.image_table(table, "data", "tags")) == columns["tags"]
    copied = pickle.loads(pickle.dumps(gl.image_table(table, "data")))
    for row, element in enumerate(load(copied.map(gl.decode()), device)):
        assert_same(element["image"], pixels(row))


def test_a_shuffled_hugging_face_data_set_is_read_as_it_reads_itself(tmp_path):
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=["oak", "elm", "ash"]))
    images = [{"bytes": image(row), "path": f"{row}.jpg"} for row in range(8)]
    datasets.Dataset.from_dict({"image": images, "label": [0, 1, 2, -1] * 2}, features).save_to_disk(tmp_path / "set")
    theirs = datasets.load_from_disk(tmp_path / "set").shuffle(seed=1).select(range(6))
    ours = gl.image_table(theirs)
    assert ours.classes == ("oak", "elm", "ash")
    for element, expected in zip(load(ours.map(gl.decode()), "cpu"), theirs, strict=True):
        assert_same(element["image"], np.asarray(expected["image"]))
        assert element["label"] == expected["label"]
    renumbered = gl.image_table(theirs, classes=["ash", "elm", "oak"]).labels
    assert renumbered.tolist() == [{0: 2, 2: 0}.get(label, label) for label in theirs["label"]]


@pytest.mark.parametrize("kind", ["pandas", "arrow"])
def test_a_row_has_bytes_or_a_path_or_is_bad(tmp_path, kind):
    cells = [{"bytes": JPEG + b"own", "path": "x.jpg"}, {"bytes": None, "path": "a.jpg"}, {"bytes": None, "path": None}]
    pipeline = gl.image_table(KINDS[kind]({"image": cells}), label=None, root=touch(tmp_path, "a.jpg"))
    assert files(pipeline.take(2)) == ["own", "a.jpg"]
    with pytest.raises(gl.SampleError, match=r"row 2 of image_table.*no image"):
        files(pipeline)


def test_types_that_declare_classes_keep_them():
    frame = pandas.DataFrame({"id": [1, 2], "label": pandas.Categorical(["high", "low"], ["low", "mid", "high"], True)})
    for table in frame.set_index("id"), pyarrow.table(frame):
        pipeline = gl.image_table(table, "{id}.jpg")
        assert (pipeline.classes, pipeline.labels.tolist()) == (("low", "mid", "high"), [2, 0])
    binned = gl.image_table({"image": NAMES[:2], "label": pandas.cut([15, 5], [0, 9, 20])})
    assert (binned.classes, binned.labels.tolist()) == (("(0, 9]", "(9, 20]"), [1, 0])
    encoded = pyarrow.table({"image": NAMES[:2], "label": pyarrow.array(["elm", "ash"]).dictionary_encode()})
    assert gl.image_table(encoded).labels.tolist() == [1, 0]
    features = datasets.Features(image=datasets.Value("string"), label=[datasets.ClassLabel(names=["a", "b", "c"])])
    several = datasets.Dataset.from_dict({"image": NAMES[:2], "label": [[0, 1], [1, 0]]}, features)
    assert gl.image_table(several).labels.tolist() == [[1, 1, 0]] * 2


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("train.csv", "use image_list"),
        (datasets.DatasetDict(train=datasets.Dataset.from_dict({"a": [1]})), "pass one"),
        ({"image": NAMES, "label": [1]}, "lengths"),
        ({"image": [], "label": []}, "no rows"),
        ({"image": NAMES, "breed": [1, 2, 3]}, "'breed'; pass one as label="),
        ({"image": ["a.jpg", None], "label": [1, 2]}, "row 1 has no path"),
        ({"image": [np.zeros((4, 4, 3), np.uint8)], "label": [1]}, "from_sequence"),
        ({"image": NAMES[:2], "label": [[3, 7], [2, 5]]}, "multi_label=True"),
    ],
)
def test_a_wrong_table_is_named(table, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gl.image_table(table)
