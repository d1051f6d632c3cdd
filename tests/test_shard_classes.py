"""`classes=`, `multi_label=` and a list of labels, in each kind of shard."""

import datasets
import pyarrow.parquet
import pytest

import gpuloader as gl
from support.data_sets import JPEG, field, named
from support.shards import write_tar, write_tfrecord

pytestmark = pytest.mark.usefixtures("cache")


@pytest.fixture(params=["tar", "tfrecord", "parquet"])
def stored(request, tmp_path):
    def feature(value):
        return [
            each.encode() if isinstance(each, str) else each for each in (value if isinstance(value, list) else [value])
        ]

    def read(label="y", options=(), **columns):
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.{request.param}"
        if request.param == "tar":
            write_tar(path, [{"__key__": str(key), "jpg": JPEG, "json": row} for key, row in enumerate(rows)])
            inside = f"json.{label}" if isinstance(label, str) else [f"json.{name}" for name in label]
            return gl.webdataset(path, label=inside, **dict(options))
        if request.param == "tfrecord":
            write_tfrecord(path, [{"image": [JPEG]} | {name: feature(row[name]) for name in row} for row in rows])
            return gl.tfrecord(path, "image", label, **dict(options))
        pyarrow.parquet.write_table(pyarrow.table({"image": [JPEG] * len(rows), **columns}), path)
        return gl.parquet(path, label=label, **dict(options))

    return read


def test_given_classes(stored):
    classes = {"classes": ["oak", "elm", "ash"]}
    assert stored(y=["elm", "ash"], options=classes).labels.tolist() == [1, 2]
    assert named(stored(y=[2, 0], options=classes)) == ["ash", "oak"]
    assert stored(y=[7, 3], options={"classes": [3, 7]}).labels.tolist() == [1, 0]
    with pytest.raises(ValueError, match="record 1 has the class 'yew'"):
        stored(y=["elm", "yew"], options=classes)


def test_several_labels(stored):
    rows = [["elm"], ["ash", "elm"], []]
    assert named(stored(y=rows)) == rows
    assert named(stored(y=["elm", "ash|elm"], options={"multi_label": "|"})) == rows[:2]
    assert named(stored(y=[[1], [0, 1], []], options={"multi_label": True, "classes": ["ash", "elm"]})) == rows
    vectors = stored(["b", "a"], a=[1, 0], b=[0.5, 2.0])
    assert (vectors.labels.tolist(), sorted(vectors.element_spec)) == ([[0.5, 1], [2, 0]], ["image", "label"])


def test_names_are_looked_at_as_in_a_list(stored, caplog):
    assert stored(y=["e\u0301rable", "\xe9rable"]).classes == ("\xe9rable",)
    stored(y=["cat", "cat", "cat."])
    assert "record 2 has the class 'cat.'" in caplog.text


def test_parquet_as_datasets_writes_it(tmp_path):
    label = datasets.ClassLabel(names=["oak", "elm", "ash"])
    features = datasets.Features(image=datasets.Image(), label=label, tags=[label])
    rows = {"image": [{"bytes": JPEG, "path": None}] * 2, "label": [2, 0], "tags": [[1, 0], [2]]}
    datasets.Dataset.from_dict(rows, features).to_parquet(path := tmp_path / "a.parquet")
    assert gl.parquet(path, classes=["ash", "oak"]).labels.tolist() == [0, 1]
    assert named(gl.parquet(path, label="tags")) == [["oak", "elm"], ["ash"]]


def test_rows_of_flags_are_a_vector(stored):
    assert stored(y=[[0, 1, 0], [1, 1, 0]]).labels.tolist() == [[0, 1, 0], [1, 1, 0]]
    both = stored(y=[[0, 1], [0, 1]], options={"multi_label": True, "classes": ["ash", "elm"]})
    assert both.labels.tolist() == [[1, 1], [1, 1]]


def test_a_record_without_a_label_is_in_no_class(tmp_path):
    labels = [0, 1, 1, 1, None, None, None, None]
    samples = [{"__key__": str(key), "jpg": JPEG} | ({} if y is None else {"cls": y}) for key, y in enumerate(labels)]
    write_tar(tmp_path / "a.tar", samples)
    shards = gl.webdataset(tmp_path / "a.tar")
    for pipeline in shards, gl.concat(shards.take(5), shards.skip(5)):
        assert pipeline.labels.tolist() == [0, 1, 1, 1, -1, -1, -1, -1]
        assert 160 < field(pipeline.sample("balanced", 400)).count(0) < 240


def test_a_split_of_repeated_files_is_mentioned(tmp_path, caplog):
    write_tar(path := tmp_path / "a.tar", [{"__key__": "a", "jpg": JPEG, "cls": 0}])
    gl.webdataset([path, tmp_path / "*.tar"]).split([1, 1])
    gl.image_files(["a.jpg", "a.jpg"]).split([1, 1])
    assert caplog.text.count("listed more than once") == 2
