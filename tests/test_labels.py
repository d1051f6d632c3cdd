"""What a column of labels means, in lists and in tables."""

import unicodedata

import numpy as np
import pandas
import pytest
from sklearn.preprocessing import MultiLabelBinarizer

import gpuloader as gl
from support.data_sets import field, named, touch
from support.running import load


@pytest.fixture(params=["list", "table"])
def labelled(request, tmp_path):
    touch(tmp_path, "a.jpg")

    def read(cells, name="list.csv", **options):
        frame = pandas.DataFrame({"image": "a.jpg", **(cells if isinstance(cells, dict) else {"label": cells})})
        if request.param == "table":
            return gl.image_table(frame, root=tmp_path, **options)
        frame.to_csv(tmp_path / name, index=False)
        return gl.image_list(tmp_path / name, **options)

    return read


def test_fractions_and_vectors_reach_the_device(labelled, device):
    columns = {"cat": [1, 0, 1], "dog": [True, True, False], "age": [0.5, 5e-7, -2.0]}
    for label, expected in (
        ("age", columns["age"]),
        (["dog", "cat"], [[1, 1], [1, 0], [0, 1]]),
        (["cat"], [[1], [0], [1]]),
    ):
        pipeline = labelled(columns, label=label).map(gl.decode(), gl.center_crop(8)).batch(3)
        (batch,) = load(pipeline, device)
        np.testing.assert_array_equal(batch["label"], np.float32(expected), strict=True)
        assert pipeline.element_spec["label"].shape == batch["label"].shape
    assert labelled(columns, label=["dog", "cat"]).classes == ("dog", "cat")


@pytest.mark.parametrize("written", [" ".join, "|".join, ", ".join, str], ids=[" ", "|", ",", "printed"])
def test_several_labels_are_scikit_learn_s(labelled, device, written):
    rng, names = np.random.default_rng(0), ["oak", "ash", "elm", "yew"]
    rows = [rng.permutation(names)[: rng.integers(4)].tolist() for _ in range(30)]
    mark = written(["a", "b"]).strip("[]'ab").strip("' ") or " "
    pipeline, binarizer = labelled(list(map(written, rows)), multi_label=mark), MultiLabelBinarizer()
    (batch,) = load(pipeline.map(gl.decode(), gl.center_crop(8)).batch(30), device)
    np.testing.assert_array_equal(batch["label"], np.float32(binarizer.fit_transform(rows)), strict=True)
    assert list(pipeline.classes) == binarizer.classes_.tolist()
    with pytest.raises(ValueError, match=r"several labels; pass multi_label="):
        labelled([written(row) for row in rows if row])


def test_several_numbers_and_flags(labelled):
    assert field(labelled(["0 2", "1"], multi_label=" ", classes=range(4))) == [[1, 0, 1, 0], [0, 1, 0, 0]]
    for options in {}, {"multi_label": ","}:
        assert field(labelled(["1,0,0", "0,1,1"], **options)) == [[1, 0, 0], [0, 1, 1]]


def test_given_classes(labelled):
    assert field(labelled(["elm", "ash"], classes=["oak", "elm", "ash"])) == [1, 2]
    assert field(labelled(["elm", "ash"], classes={"ash": 1, "elm": 0})) == [0, 1]
    assert field(labelled([7, 3, -1], classes=[3, 7])) == [1, 0, -1]
    assert named(labelled([1, 0], classes=["ash", "elm"])) == ["elm", "ash"]
    assert named(labelled(["1", "2", "A", "a."], classes=["a.", "A", "2", "1"])) == ["1", "2", "A", "a."]


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (["ash", "elk"], {"classes": ["ash", "elm"]}, r"(line 3|row 1) has the class 'elk'.*did you mean 'elm'"),
        ([0, 2], {"classes": ["ash", "elm"]}, r"(line 3|row 1) has the label 2"),
        (["ash", None], {}, r"(line 3|row 1) has no label"),
        ([0.5, np.nan], {}, r"(line 3|row 1) has no label"),
        (["0,5", "1,25"], {}, r'decimal=","'),
        (["Cat", '{"choices": ["Cat", "Dog"]}'], {}, r"(line 3|row 1) has the JSON"),
        (["16 0", "7"], {}, r"multi_label=' '"),
        ({"a": [1, 0], "b": [1, None]}, {"label": ["a", "b"]}, r"(line 3|row 1) has .*'b'"),
        (["ash"], {"classes": ["ash", "ash"]}, "'ash' 2 times"),
        *((["cat"] * 9 + [odd], {}, r"(line 11|row 9) .*classes=") for odd in ("cat.", "ｃａｔ", "Cat", "cat\u200b")),  # noqa: RUF001
    ],
)
def test_a_doubtful_label_is_refused(labelled, cells, options, message):
    with pytest.raises(ValueError, match=message):
        labelled(cells, **options)


@pytest.mark.parametrize(
    ("cells", "told"), [(["beagle"] * 20 + ["beagel"], "'beagel' has 1 rows"), (["a", "N/A"], "missing")]
)
def test_a_stray_class_is_mentioned(labelled, caplog, cells, told):
    labelled(cells)
    assert told in caplog.text


@pytest.mark.parametrize(
    "names",
    [
        ["(0, 2)", "(4, 6)"],
        ["C", "C++", "C#"],
        ["l", "L", "m"],
        ["hot dog", "dog", "hot pot", "ice cream"],
        ["tench, Tinca tinca", "hen"],
    ],
)
def test_ordinary_names_pass_without_a_word(labelled, caplog, names):
    assert (named(labelled(names)), caplog.text) == (names, "")


def test_minus_one_and_one_for_two_classes(labelled, caplog):
    assert (field(labelled([-1, 1], classes=[-1, 1])), caplog.text) == ([0, 1], "")
    labelled([-1, 1], classes=["no", "yes"])
    assert "pass classes=[-1, 1]" in caplog.text


def test_both_unicode_forms_are_one_class(labelled):
    pipeline = labelled([unicodedata.normalize(form, "érable") for form in ("NFD", "NFC")] + ["frêne"])
    assert (pipeline.classes, field(pipeline)) == (("frêne", "érable"), [1, 1, 0])


def test_a_part_that_lacks_a_class_is_mentioned(labelled, caplog):
    train = labelled(["fern", "moss", "reed", *"tuvwxyz"], "train.csv")
    assert (field(labelled(["fern", "reed"], "val.csv", classes=train.classes)), caplog.text) == ([0, 2], "")
    labelled(["fern", "reed"], "val.csv")
    assert "only one of them has 'moss'" in caplog.text


def test_the_labels_of_listed_files():
    assert gl.image_files(["a", "b"], ["elm", "ash"]).labels.tolist() == [1, 0]
    assert gl.image_files(["a", "b"], ["elm", "ash"], classes=["elm", "ash"]).labels.tolist() == [0, 1]
    assert gl.image_files(["a", "b"], [[0.5, 1], [2, 3]]).labels.dtype == np.float32
