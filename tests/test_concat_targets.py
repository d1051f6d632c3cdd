"""concat of data sets with masks, boxes and keypoints."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pytest

import gpuloader as gl
from gpuloader.core.annotations import FRACTIONS, Coordinates, RunLengths
from gpuloader.core.columns import Files
from gpuloader.core.ragged import Ragged, starts_of
from gpuloader.core.targets import Targets
from gpuloader.pipeline.arguments import start
from gpuloader.pipeline.coco import coco
from gpuloader.sources.annotations.table import AnnotatedTable, FileField
from gpuloader.sources.table import FileTable, pack


def table(pipeline):
    return pipeline._definition.source


def elements(pipeline):
    return list(gl.Loader(pipeline, "cpu"))


def labels(pipeline):
    return [each["labels"].tolist() for each in elements(pipeline)]


def detection(paths, numbers, classes, size=0, dtype=np.int64):
    starts, values = starts_of(list(map(len, numbers))), np.array([n for each in numbers for n in each], dtype)
    boxes = np.float32([0.1, 0.2, 0.5, 0.6]) + np.arange(len(values), dtype=np.float32)[:, None] / 10
    fields = {"boxes": Coordinates(boxes, starts, np.full((len(paths), 2), size)), "labels": Ragged(values, starts)}
    targets = Targets({"boxes": "boxes", "labels": "per_object"})
    return AnnotatedTable("boxes", *pack("", map(str, paths)), None, classes, fields, targets=targets)


def pairs(paths, masks):
    fields = {"mask": FileField(FileTable("masks", *pack("", map(str, masks)), None))}
    return AnnotatedTable("pairs", *pack("", map(str, paths)), None, None, fields, targets=Targets({"mask": "mask"}))


@pytest.fixture
def made(tmp_path, small_files):
    """Three images from the file `first` on, of which image n has an object of each of the first n categories."""

    def made(categories, first=0, **options):
        numbers = range(first, first + 3)
        objects = [
            {"image_id": n, "category_id": category, "bbox": [n, 1, 2, 3], "keypoints": [n, 1, 2, 3, 4, 2]}
            | {"segmentation": [[1, 1, 20, n, 9 + place, 20]]}
            for n in numbers
            for place, category in enumerate(list(categories)[: n - first])
        ]
        content = {
            "images": [{"id": n, "file_name": str(small_files[n]), "height": 30 + n, "width": 50 - n} for n in numbers],
            "categories": [{"id": n, "name": name, "keypoints": ["left", "right"]} for n, name in categories.items()],
            "annotations": objects,
        }
        (path := tmp_path / "instances.json").write_text(json.dumps(content))
        return coco(path, tmp_path, **options)

    return made


def test_it_has_the_elements_and_columns_of_its_parts(made):
    first, second = (made({1: "cat", 5: "dog"}, first, masks=True, keypoints=True) for first in (0, 3))
    joined = gl.concat(gl.concat(second.subset([2, 0]), first), second.subset([1]))
    expected = [(elements(first) + elements(second))[row] for row in (5, 3, 0, 1, 2, 4)]
    np.testing.assert_equal(elements(pickle.loads(pickle.dumps(joined))), expected)
    assert (joined.classes, table(joined).spec) == (first.classes, table(first).spec)
    assert joined._definition.targets == table(first).targets
    kinds = {"boxes": Coordinates, "keypoints": Coordinates, "labels": Ragged, "crowd": Ragged, "masks": RunLengths}
    for rows in [4, 0, 2, 5, 0, 3], [4, 3], []:
        columns = table(joined).columns(np.array(rows, np.int64))
        assert {name: type(columns[name]) for name in kinds} == kinds
        assert columns["image_id"].tolist() == [expected[row]["image_id"] for row in rows]
        for place, row in enumerate(rows):
            assert tuple(columns["boxes"].sizes[place]) == expected[row]["masks"].shape[1:]
            for name in kinds:
                value = columns[name].masks(place) if name == "masks" else columns[name][place]
                np.testing.assert_array_equal(value, expected[row][name], strict=True)


def test_fractions_and_pixels_join_and_narrow_numbers_widen(small_files):
    first = start(detection(small_files[:2], [[0], [1, 0]], ("a", "b"), FRACTIONS, np.int32))
    second = start(detection(small_files[2:3], [[1]], ("a", "b")))
    joined = gl.concat(first, second)
    np.testing.assert_equal(elements(joined), elements(first) + elements(second))
    assert table(joined).columns(np.array([2, 0]))["boxes"].sizes.tolist() == [[0, 0], [FRACTIONS] * 2]
    assert table(joined).columns(np.array([0]))["labels"].dtype == np.int64


def test_masks_in_files_stay_files(small_files):
    first, second = start(pairs(small_files[:2], small_files[2:4])), start(pairs(small_files[4:6], small_files[6:8]))
    joined = gl.concat(first, gl.concat(second.subset([1]), first.subset([0])))
    masks = [small_files[number].read_bytes() for number in (2, 3, 7, 2)]
    assert [each["mask"] for each in elements(joined)] == masks
    column = table(joined).columns(np.array([2, 0]))["mask"]
    assert isinstance(column, Files) and column.table.fetch(column.rows) == [masks[2], masks[0]]
    spans = column.table.spans(column.rows)
    assert [FileTable.path(spans.holder, file) for file in spans.files] == [str(small_files[7]), str(small_files[2])]


@pytest.mark.parametrize(
    ("first", "second", "classes", "numbers"),
    [
        ({1: "cat", 3: "dog"}, {1: "cat", 3: "dog"}, ("", "cat", "", "dog"), [1, 3, 1, 3]),
        ({1: "cat", 3: "dog"}, {0: "dog", 1: "cat"}, ("", "cat", "", "dog"), [1, 3, 3, 1]),
        ({1: "cat", 3: "dog"}, {1: "dog", 2: "ant", 4: "cat"}, ("", "dog", "ant", "", "cat"), [4, 1, 1, 2]),
        ({1: "dog", 3: "cat"}, {1: "elk", 3: "cat"}, ("", "cat", "dog", "elk"), [2, 1, 3, 1]),
        ({0: "bg", 1: "dog"}, {0: "bg", 1: "ant"}, ("bg", "ant", "dog"), [0, 2, 0, 1]),
        ({-1: "cat", 10**9: "dog"}, {-1: "dog", 10**9: "cat"}, None, [-1, 10**9, 10**9, -1]),
        ({1: "crane", 2: "crane"}, {1: "crane", 2: "crane"}, ("", "crane", "crane"), [1, 2, 1, 2]),
    ],
)
def test_categories_are_joined_by_name(made, first, second, classes, numbers):
    one, other = made(first).subset([2]), made(second, 3).subset([2])
    joined = gl.concat(one, other)
    assert (joined.classes, labels(joined)) == (classes, [numbers[:2], numbers[2:]])
    assert labels(gl.concat(joined, other)) == [numbers[:2], numbers[2:], numbers[2:]]


def test_the_fingerprint_tells_how_classes_were_joined(small_files):
    first, *others = (start(detection(small_files[:1], [[0, 1]], names)) for names in ("ab", "ab", "ba", "ba"))
    joined = [gl.concat(first, other) for other in others]
    assert labels(joined[1]) == [[0, 1], [1, 0]]
    assert table(joined[0]).fingerprint != table(joined[1]).fingerprint == table(joined[2]).fingerprint


def test_what_does_not_fit_is_refused(made, small_files):
    usual = detection(small_files[:1], [[0, 1]], ("a", "b"))
    others = {
        "the same targets.* has {}": table(gl.image_files(small_files)),
        "the same targets.*'crowd'": table(made({1: "a"})),
        "flip as None": replace(usual, targets=replace(usual.targets, flip_pairs=((0, 1),))),
        "has only numbers": replace(usual, classes=None),
        "the label 1, which has no name": replace(usual, classes=("b",)),
        "two classes are named 'b'": replace(usual, classes=("b", "b")),
    }
    for fault, other in others.items():
        with pytest.raises(ValueError, match=fault):
            gl.concat(start(usual), start(other))


def test_stages_choose_rows_without_reading_images(made, small_files):
    missing = [f"/no/such/{number}.jpg" for number in range(4)]
    parts = detection(missing[:2], [[0], [1]], ("a", "b")), detection(missing[2:], [[0, 1], [1]], ("b", "a"))
    joined = gl.concat(*map(start, parts))
    assert joined.filter(lambda sample: 1 in sample["labels"] and len(sample["boxes"])).paths.tolist() == missing[1:3]
    assert sorted(path for part in joined.split([3, 1]) for path in part.paths) == missing
    assert joined.subset([3, 0]).paths.tolist() == [missing[3], missing[0]]
    shuffled = gl.concat(made({1: "a"}), made({1: "a"}, 3)).shuffle(seed=1)
    ids = [each["image_id"] for each in elements(shuffled)]
    assert ids != sorted(ids) == list(range(6))
    assert [each["image"] for each in elements(shuffled)] == [small_files[number].read_bytes() for number in ids]
