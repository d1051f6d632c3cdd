"""filter and sample take a short way through the rows. Their function must not be able to tell."""

from collections import namedtuple
from collections.abc import Mapping

import numpy as np
import pytest

import gpuloader as gl
from benchmarks.containers import write_tar
from gpuloader.order import prescan
from gpuloader.order.base import Lap
from gpuloader.sources import joined
from support.skips import public_data

Pair = namedtuple("Pair", "image label")
IMAGES, LABELS = np.arange(7 * 12, dtype=np.uint8).reshape(7, 2, 2, 3), np.arange(7) % 3
NUMBERS = True, np.True_, 3, -3, 2**63, 2**64, np.int64(2**53 + 1), np.uint8(2), 0.1, np.float32(0.1), np.float16(2)
ODD_RESULTS = np.nan, None, "1", [2], [1, 2], (True,), np.ones((1, 1), bool), 1j, {}


def _list(folder, photos):
    rows = (f"{photo},{label},text {label},{label}.5\n" for photo, label in zip(photos, LABELS, strict=False))
    (folder / "list.csv").write_text("path,label,caption,score\n" + "".join(rows))
    return gl.image_list(folder / "list.csv", fields=["caption", "score"])


def _tar(folder, photos):
    write_tar(folder / "0.tar", [(photo.read_bytes(), number) for number, photo in enumerate(photos[:7])])
    return gl.webdataset(folder / "0.tar")


def _coco(folder, photos):
    root = public_data("dense/coco")
    return gl.coco(root / "annotations/instances_train2017.json", root / "train2017")


SOURCES = {
    "files": lambda _, photos: gl.image_files(photos[:7], LABELS),
    "unlabelled": lambda _, photos: gl.image_files(photos[:7]),
    "vectors": lambda _, photos: gl.image_files(photos[:7], np.eye(7, dtype=np.float32)),
    "list": _list,
    "tar": _tar,
    "coco": _coco,
    "joined files": lambda *given: gl.concat(_list(*given), _list(*given)),
    "dict": lambda *_: gl.from_tensor_slices({"image": IMAGES, "label": LABELS, "text": list("abcdefg")}),
    "nested": lambda *_: gl.from_tensor_slices((IMAGES, {"pair": Pair(IMAGES, LABELS), "none": ()})),
    "joined arrays": lambda *_: gl.concat(*(gl.from_tensor_slices((each, LABELS)) for each in (IMAGES, IMAGES + 1))),
    "range": lambda *_: gl.range(3, 24, 3),
    "sequence": lambda *_: gl.from_sequence([{"image": image, "label": [1, 2]} for image in IMAGES]),
    "joined sequences": lambda *_: gl.concat(gl.from_sequence([1, 2]), gl.from_sequence([3.5])),
}


def _described(value):
    if isinstance(value, Mapping):
        return type(value), [(key, _described(value[key])) for key in value]
    if isinstance(value, tuple):
        return type(value), list(map(_described, value))
    if isinstance(value, np.ndarray):
        return type(value), value.dtype, value.shape, value.flags.writeable, value.tolist()
    return type(value), value, getattr(value, "annotated_size", None)


@pytest.mark.parametrize("stage", ["filter", "sample"])
@pytest.mark.parametrize("name", SOURCES)
def test_the_function_gets_each_element_once_as_the_source_gives_it(tmp_path, photos, monkeypatch, name, stage):
    monkeypatch.setattr(prescan, "_ROWS_AT_ONCE", 5)
    monkeypatch.setattr(joined, "_BYTES_AT_ONCE", 30)
    pipeline, seen = SOURCES[name](tmp_path, photos), []
    getattr(pipeline, stage)(lambda *arguments: seen.append(arguments) or True)
    elements = map(pipeline._definition.source.lazy_element, range(pipeline.cardinality))
    expected = [each if type(each) is tuple else (each,) for each in elements]
    assert list(map(_described, seen)) == list(map(_described, expected))


def test_repeated_and_shuffled_rows_are_judged_once():
    seen = []
    kept = gl.range(9).shuffle().take(4).repeat(2).filter(lambda row: seen.append(row) or True)
    with gl.Loader(kept, "cpu") as loader:
        delivered = {int(row) for _ in range(5) for row in loader}
    assert len(seen) == len(set(seen)) and delivered <= set(seen)


@pytest.mark.parametrize("name", ["vectors", "dict", "joined arrays"])
def test_a_change_to_a_field_shows_in_the_same_call_and_nowhere_else(tmp_path, photos, name):
    def overwrite(*arguments):
        def field():
            return arguments[0] if len(arguments) > 1 else arguments[0]["label" if name == "vectors" else "image"]

        fresh = not (field() == 255).any()
        field()[:] = 255
        return fresh and (field() == 255).all()

    pipeline = SOURCES[name](tmp_path, photos)
    assert pipeline.filter(overwrite).filter(overwrite).cardinality == pipeline.cardinality


@pytest.mark.parametrize("stage", ["filter", "sample"])
@pytest.mark.parametrize("result", [*NUMBERS, *ODD_RESULTS], ids=repr)
def test_results_count_as_they_do_behind_a_map(stage, result):
    def outcome(pipeline):
        try:
            return getattr(pipeline, stage)(lambda row: result if row == 2 else 1)._definition.order.describe(Lap())
        except (TypeError, ValueError) as error:
            return type(error), str(error), getattr(error, "__notes__", None)

    assert outcome(gl.range(4)) == outcome(gl.range(4).map(lambda row: row))


@pytest.mark.parametrize("ops", [(), (gl.decode(),), (gl.decode(), gl.random_flip())], ids=len)
def test_an_error_names_its_sample_and_ends_the_calls(ops):
    seen = []

    def judge(sample):
        seen.append(sample["label"])
        return sample["lable" if sample["label"] == 2 else "label"]

    source = gl.image_files([f"/absent/{row}.jpg" for row in range(5)], range(5))
    with pytest.raises(KeyError, match="lable") as caught:
        (source.map(*ops) if ops else source).filter(judge)
    assert (caught.value.__notes__, seen) == (["while gpuloader worked on /absent/2.jpg"], [0, 1, 2])


def test_a_file_that_cannot_be_read_is_a_bad_sample(photos):
    with pytest.raises(gl.SampleError) as caught:
        gl.image_files([photos[0], "/absent/1.jpg"]).filter(lambda sample: len(sample["image"]))
    assert (caught.value.path, caught.value.index) == ("/absent/1.jpg", 1)


def test_a_function_that_stops_an_iteration_does_not_cut_the_rows_short():
    with pytest.raises(RuntimeError, match="StopIteration"):
        gl.range(4).filter(lambda row: next(iter(())))


def test_an_image_is_made_once_however_often_it_is_read(photos):
    decoded = gl.image_files(photos[:2]).map(gl.decode())
    assert decoded.filter(lambda sample: sample["image"] is sample["image"]).cardinality == 2
