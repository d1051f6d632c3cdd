"""coco() gives what pycocotools reads, and names what is wrong with a file."""

import errno
import json
import pickle
import shutil
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from pycocotools import mask as rle
from pycocotools.coco import COCO

import gpuloader as gl
from gpuloader.core.targets import Targets
from gpuloader.pipeline.coco import coco
from gpuloader.sources.annotations import coco as source
from gpuloader.sources.annotations import coco_cache, coco_rle
from support import jpegs
from support.skips import public_data

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")  # pycocotools' own

HEIGHT, WIDTH = 12, 20
TRIANGLE = [1.1, 1.3, 17.5, 2.7, 6.9, 10.1]


def image(number, **changes):
    return {"id": number, "file_name": f"{number}.jpg", "height": HEIGHT, "width": WIDTH} | changes


def thing(number, **changes):
    usual = {"image_id": 1, "category_id": 3, "bbox": [1, 2, 3, 4], "iscrowd": 0, "segmentation": [TRIANGLE]}
    return {"id": number} | usual | changes


def document(**changes):
    return {
        "images": [image(2), image(3), image(1)],
        "annotations": [thing(10, image_id=3), thing(11, category_id=1, iscrowd=1), thing(12, bbox=[-5, 0.5, 0, 99])],
        "categories": [{"id": 3, "name": "car"}, {"id": 1, "name": "person"}],
    } | changes


def table(pipeline):
    return pipeline._definition.source


def compressed(mask):
    return {"size": list(mask.shape), "counts": rle.encode(np.asfortranarray(mask, np.uint8))["counts"].decode()}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("coco") / "images").mkdir()
    for number in 1, 2, 3:
        (folder / f"{number}.jpg").write_bytes(jpegs.encode(jpegs.picture(HEIGHT, WIDTH, number)))
    return folder


@pytest.fixture
def path(tmp_path):
    return tmp_path / "instances.json"


@pytest.fixture
def opened(path, folder):
    def opened(content=None, images=folder, **options):
        content = document() if content is None else content
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content, indent=1).encode())
        return coco(path, images, **options)

    return opened


@pytest.mark.parametrize("name", ["instances", "person_keypoints"])
def test_real_files_give_what_pycocotools_reads(name):
    root, keypoints = public_data("dense/coco"), name != "instances"
    reference = COCO(path := root / "annotations" / f"{name}_train2017.json")
    pipeline, ids = coco(path, root / "train2017", True, keypoints), sorted(reference.imgs)
    assert {n: name for n, name in enumerate(pipeline.classes) if name} == {
        n: category["name"] for n, category in reference.cats.items()
    }
    for number, element in zip(ids, gl.Loader(pipeline, "cpu"), strict=True):
        objects = reference.imgToAnns[number]
        assert element["image_id"] == number
        assert element["image"] == (root / "train2017" / reference.imgs[number]["file_name"]).read_bytes()
        corners = [[x, y, x + width, y + height] for x, y, width, height in (each["bbox"] for each in objects)]
        assert element["boxes"].tolist() == np.float32(corners).tolist()
        assert element["labels"].tolist() == [each["category_id"] for each in objects]
        assert element["crowd"].tolist() == [each["iscrowd"] == 1 for each in objects]
        for mask, each in zip(element["masks"], objects, strict=True):
            assert np.array_equal(mask, reference.annToMask(each))
        if keypoints:
            assert element["keypoints"].reshape(-1, 51).tolist() == [each["keypoints"] for each in objects]
    rows = np.array([49, 3, 3, *range(20)])
    masks = table(pipeline).columns(rows)["masks"]
    expected = [reference.annToRLE(each) for row in rows for each in reference.imgToAnns[ids[row]]]
    assert [coco_rle.encode(masks.runs[n]) for n in range(masks.starts[-1])] == [each["counts"] for each in expected]
    assert masks.sizes.tolist() == [[reference.imgs[ids[row]][side] for side in ("height", "width")] for row in rows]
    assert table(pipeline).targets.flip_pairs == (tuple((n, n + 1) for n in range(1, 17, 2)) if keypoints else None)


def test_images_come_by_id_and_objects_as_in_the_file(opened):
    pipeline = opened()
    first, empty, last = gl.Loader(pipeline, "cpu")
    assert list(first) == ["image", "image_id", "boxes", "labels", "crowd"]
    assert [first[name].dtype for name in list(first)[1:]] == [np.int64, np.float32, np.int64, bool]
    assert first["boxes"].tolist() == [[1, 2, 4, 6], [-5, 0.5, -5, 99.5]]
    assert (first["labels"].tolist(), first["crowd"].tolist()) == ([1, 3], [True, False])
    assert (empty["image_id"], empty["boxes"].shape, last["labels"].tolist()) == (2, (0, 4), [3])
    assert pipeline.classes == ("", "person", "", "car")
    assert table(pipeline).targets == Targets({"boxes": "boxes", "labels": "per_object", "crowd": "per_object"})
    notes = table(pipeline).notes
    assert notes.understood[:2] == ["images: 3, of which 1 have no object", "objects: 3, of which 1 are crowds"]
    assert not notes.warnings


def test_sizes_may_be_missing_or_loosely_written(opened):
    images = [
        {"id": 1, "file_name": "1.jpg"},
        image(2, width=0),
        image(3.0, file_name="3.jpg", height="12", width=20.0),
    ]
    boxes = table(opened(document(images=images))).columns(np.array([2, 0, 1]))["boxes"]
    assert (boxes.sizes.tolist(), boxes.starts.tolist()) == ([[12, 20], [0, 0], [0, 0]], [0, 1, 3, 3])


def test_text_ids_stay_text(opened):
    images = [image("b", file_name="1.jpg"), image("07", file_name="2.jpg")]
    pipeline = opened(document(images=images, annotations=[thing(1, image_id="b")]))
    assert [(each["image_id"], len(each["boxes"])) for each in gl.Loader(pipeline, "cpu")] == [("07", 0), ("b", 1)]


@pytest.mark.parametrize("number", [-1, 10**12])
def test_odd_category_ids_leave_no_classes(opened, number):
    pipeline = opened(document(categories=[{"id": number, "name": "x"}], annotations=[thing(1, category_id=number)]))
    assert pipeline.classes is None
    assert table(pipeline).element(0)["labels"].tolist() == [number]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_image_info_with_a_byte_order_mark_has_no_objects(opened, encoding):
    pipeline = opened(json.dumps({"info": {}, "images": [image(1)]}).encode(encoding), masks=True, keypoints=True)
    element = table(pipeline).element(0)
    assert (element["boxes"].shape, element["masks"].shape) == ((0, 4), (0, HEIGHT, WIDTH))


def test_every_form_of_segmentation_equals_pycocotools(opened, path):
    random = np.random.default_rng(0)
    forms = [
        *(random.uniform(-9, 29, (count % 3 + 1, 8)).round(1).tolist() for count in range(40)),
        *(compressed(random.random((HEIGHT, WIDTH)) < share) for share in (0, 0.05, 0.5, 1)),
        {"size": [HEIGHT, WIDTH], "counts": [0, 100, 0, 3, 130, 7]},
        [[90, 90, 99, 90, 99, 99]],
        [TRIANGLE, [1, 1, 15, 11], [3, 3]],
    ]
    objects = [thing(number, image_id=number % 2 * 2 + 1, segmentation=form) for number, form in enumerate(forms)]
    read = table(opened(document(annotations=objects), masks=True))
    reference, field = COCO(path), read.fields["masks"]
    for row in 0, 2:
        assert np.array_equal(field[row], list(map(reference.annToMask, reference.imgToAnns[row + 1])))
    assert (field.shape, field[0].dtype, field[np.empty(0, int)].starts.tolist()) == ((3, None, None, None), "u1", [0])
    runs = field[np.array([2, 1, 0])].runs
    assert np.add.reduceat(runs.values, runs.starts[:-1]).tolist() == [HEIGHT * WIDTH] * len(forms)
    (warning,) = read.notes.warnings
    assert "2 are passed over, the first in annotations[46] (id 46" in warning


def test_only_polygons_need_pycocotools(opened, monkeypatch):
    runs = [thing(1, segmentation={"size": [HEIGHT, WIDTH], "counts": [200, 40]})]
    monkeypatch.setitem(sys.modules, "pycocotools.mask", None)
    assert table(opened(document(annotations=runs), masks=True)).element(0)["masks"].sum() == 40
    assert opened().cardinality == 3
    with pytest.raises(ImportError, match=r"gpuloader\[coco\]"):
        opened(masks=True)


def with_keypoints(names, *objects):
    return document(categories=[{"id": 3, "keypoints": names}, {"id": 1}], annotations=list(objects))


def test_objects_without_keypoints_get_zeros(opened):
    objects = thing(1, category_id=1), thing(2, keypoints=[1, 2, 2, 3.5, 4, 1]), thing(3, keypoints=[])
    for names in ["head", "tail"], None:
        points = table(opened(with_keypoints(names, *objects), keypoints=True)).element(0)["keypoints"]
        assert points.tolist() == [[[0, 0, 0]] * 2, [[1, 2, 2], [3.5, 4, 1]], [[0, 0, 0]] * 2]


@pytest.mark.parametrize(
    ("names", "pairs"),
    [
        ("nose right_eye left_eye", ((1, 2),)),
        ("LeftEye earRight RightEye earLeft", ((0, 2), (1, 3))),
        ("L_Eye R_Eye paw.l paw.r LHip RHip frontLPaw frontRPaw", ((0, 1), (2, 3), (4, 5), (6, 7))),
        ("rank lank pelvis", ((0, 1),)),
        ("head tail lip", ()),
        ("1 2 3", None),
    ],
)
def test_names_tell_which_keypoints_a_flip_swaps(opened, names, pairs):
    read = table(opened(with_keypoints(names.split()), keypoints=True))
    assert (read.targets.flip_pairs, read.notes.warnings) == (pairs, [])


def test_doubtful_pairs_are_not_guessed(opened, caplog):
    opened(with_keypoints(["left_eye", "rigth_eye"]), keypoints=True)
    assert "swaps the keypoint 'left_eye' with no other" in caplog.text
    categories = [{"id": 1, "keypoints": ["left", "right"]}, {"id": 3, "keypoints": ["top", "left", "right"]}]
    read = table(opened(document(categories=categories), keypoints=True))
    assert (read.targets.flip_pairs, read.fields["keypoints"].shape) == (None, (3, None, 3, 3))


def runs(counts, size=(HEIGHT, WIDTH)):
    return {"segmentation": {"size": size, "counts": counts}}


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({"image_id": 9}, '"image_id" 9, which no image has; add the image'),
        ({"image_id": "1"}, "write it as 1"),
        ({"image_id": [1]}, r'"image_id" \[1\]'),
        ({"category_id": 2}, '"category_id" 2, which is not in'),
        ({"category_id": "car"}, "an integer"),
        ({"iscrowd": "no"}, "write 0 or 1"),
        *(({"bbox": box}, "four finite") for box in ("1234", [1, 2, 3], list("123x"), [0, 0, np.nan, 1], [1e39] * 4)),
        ({"bbox": None, "segmentation": []}, "four finite"),
        *(({"segmentation": empty}, "pass masks=False") for empty in (None, [])),
        ({"segmentation": [[1, 2, 8, 9]]}, "at least 3 points"),
        ({"segmentation": [[]]}, "at least 3 points"),
        ({"segmentation": [[*TRIANGLE, 1]]}, "7 numbers"),
        *(({"segmentation": form}, "write polygons as") for form in (TRIANGLE, [[[1, 2]] * 6], {"counts": "0"})),
        *(({"segmentation": [TRIANGLE, [*TRIANGLE, x, 0]]}, "not finite") for x in (np.nan, -np.inf, 1e10)),
        ({"segmentation": [[0, 0, 9e4, 0] * 50]}, "outline"),
        (runs([240], (WIDTH, HEIGHT)), r"size \[20, 12\], but its image"),
        (runs([100, 100]), "sum to 200"),
        (runs([2**32 - 1, 241]), "sum to 4294967536"),
        (runs([250, -10]), "write polygons as"),
        (runs("55"), "sum to 10"),
        *((runs(text), "damaged") for text in ("b'`7'", "`7`", "O", "oooooooooooooo0", "é")),
        ({"keypoints": [1, 2, 2]}, "3 numbers in .*, but 2 keypoints take 6"),
        ({"keypoints": [1, 2, 2, np.inf, 1, 1]}, "has inf in"),
        ({"keypoints": [[1, 2, 2]] * 2}, "one flat list"),
    ],
)
def test_a_faulty_object_is_named_with_its_place(opened, changes, fault):
    text = json.dumps(with_keypoints(["a", "b"], thing(5), thing(77, **changes), thing(6)))
    with pytest.raises(ValueError, match=rf"instances.json: annotations\[1\] \(id 77, line 3, column 2\) .*{fault}"):
        opened(text.replace('{"id": 77', '\n\n {"id": 77').encode(), masks=True, keypoints=True)


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        (document(images=[image(1), image(3), image(1)]), r"images\[2\] \(id 1, .* has the id of images\[0\]"),
        (document(images=[image(1), image("3")]), "only integers, or only text"),
        (document(images=[image(2**63)]), "64 bits"),
        (document(images=[{"id": 1}]), 'has no "file_name"'),
        (document(images=[image(1, width=-4)]), '"width" -4'),
        (document(images=[image(1), image(3, height=0)]), r"images\[1\] .* that masks need"),
        (document(images=[image(1), image(3, height=10**5, width=10**5)]), "too large for masks"),
        (document(images=["1.jpg"]), r"images\[0\] \(line 3, column 3\) is '1.jpg'"),
        (document(images={"1": {}}), "has a list there"),
        (document(categories=[{"id": 1, "name": "a"}, {"id": 1, "name": "b"}]), "id of the category 'a'"),
        (document(annotations=[{"image_id": 1, "caption": "A cat"}]), "is a caption"),
        (document(annotations=[{"image_id": 1, "segments_info": []}]), "panoptic"),
        (document(), "it has no keypoints"),
        ([thing(1)], "a model's results"),
        ({}, 'lists no "images"'),
        (b'{"images": [], "images": []}', "twice"),
        (b'{"images": [\n {"id": 1,, }]}', "line 2, column 11 is no valid JSON"),
        (b'{"info": 1\n"images": []}', "line 2, column 1 is no valid JSON"),
        (b'{"images": [],}', "line 1, column 15"),
        (b"{}\n{}", "line 2, column 1 .*Extra data"),
        (json.dumps(document()).encode()[:-2], "ends early"),
        (b"", "line 1, column 1"),
        (b'{\n"info": "caf\xe9"}', "line 2 is no UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_faulty_file_is_refused(opened, content, fault):
    with pytest.raises(ValueError, match=f"instances.json: .*{fault}"):
        opened(content, masks=True, keypoints=True)


def test_wrong_places_get_a_hint(opened, path, folder, caplog):
    opened(images=folder.parent)
    assert f"do not exist; pass images='{folder}'" in caplog.text
    opened(document(images=[image(1, file_name="x.jpg"), image(3, file_name="x.jpg")]))
    assert "counts from" in caplog.text and "2 images have the file 'x.jpg'" in caplog.text
    with pytest.raises(FileNotFoundError, match="JSON file first"):
        coco(folder, path)
    with pytest.raises(NotADirectoryError, match="zip://"):
        coco(path, "train2017.zip")


def test_both_may_lie_in_a_zip(opened, path, folder, tmp_path):
    plain = opened()
    with zipfile.ZipFile(archive := tmp_path / "coco.zip", "w") as file:
        for member in path, *folder.iterdir():
            file.write(member, f"data/{member.name}")
    zipped = coco(f"zip://data/instances.json::{archive}", f"zip://data::{archive}")
    np.testing.assert_equal(list(gl.Loader(zipped, "cpu")), list(gl.Loader(plain, "cpu")))
    assert table(zipped).spans(np.arange(3)) is None
    assert table(zipped).fingerprint == table(plain).fingerprint


def test_the_fingerprint_covers_names_boxes_and_labels(opened, folder, tmp_path):
    def fingerprint(images=(), objects=(), **options):
        content = document(images=[image(1), image(2, **dict(images))], annotations=[thing(1, **dict(objects))])
        return table(opened(content, **options)).fingerprint

    moved = table(opened(images=shutil.copytree(folder, tmp_path / "moved")))
    assert moved.fingerprint == table(opened()).fingerprint == "d4354ff3cfa6b3e2"
    assert fingerprint() == fingerprint(objects={"keypoints": [1, 1, 2]}, masks=True, keypoints=True)
    changed = [fingerprint(objects=each) for each in ({"bbox": [1] * 4}, {"category_id": 1}, {"image_id": 2})]
    assert len({fingerprint(), fingerprint({"file_name": "3.jpg"}), *changed}) == 5


def test_stages_choose_rows_without_reading_images(opened, tmp_path):
    pipeline = opened(images=tmp_path, masks=True)
    chosen = pipeline.filter(
        lambda sample: 3 in sample["labels"] and sample["masks"].any() and len(sample["boxes"]) < 2
    )
    assert chosen.paths.tolist() == [str(tmp_path / "3.jpg")]
    assert sorted(path for part in pipeline.split([2, 1]) for path in part.paths) == pipeline.paths.tolist()
    assert [each["image_id"] for each in gl.Loader(opened().subset([2, 0]), "cpu")] == [3, 1]
    assert sorted(each["image_id"] for each in gl.Loader(opened().shuffle(), "cpu")) == [1, 2, 3]


@pytest.fixture
def parses(monkeypatch, cache):
    """Of files however small, which are otherwise not cached."""
    calls, parse = [], source._parse
    monkeypatch.setattr(coco_cache, "_SMALLEST", 0)
    monkeypatch.setattr(source, "_parse", lambda *arguments: calls.append(arguments) or parse(*arguments))
    return calls


def everything(pipeline):
    read = table(pipeline)
    return list(gl.Loader(pipeline, "cpu")), read.fingerprint, read.classes, read.targets, read.notes


def test_a_file_is_parsed_once_until_it_changes(opened, path, folder, parses, monkeypatch):
    content = with_keypoints(["l", "r"], thing(1, keypoints=[1] * 6), thing(2, image_id=3, **runs([40, 200])))
    first = opened(content, masks=True, keypoints=True)
    again = coco(path, folder, True, True)
    assert len(parses) == 1 and not table(again).fields["boxes"].values.flags.writeable
    monkeypatch.setattr(coco_cache, "_SMALLEST", 1 << 20)
    expected = everything(coco(path, folder, True, True))
    for pipeline in first, again, pickle.loads(pickle.dumps(again)):
        np.testing.assert_equal(everything(pipeline), expected)
    monkeypatch.setattr(coco_cache, "_SMALLEST", 0)
    content["annotations"][0]["category_id"] = 1
    assert table(opened(content, masks=True, keypoints=True)).element(0)["labels"].tolist() == [1]
    assert "masks" not in table(coco(path, folder)).fields


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-70], lambda data: data[:-99] + bytes(99)])
def test_a_damaged_cache_is_made_again(opened, path, folder, parses, cache, damage):
    expected = everything(opened(masks=True))
    (entry,) = (cache / "shards").iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    for _ in range(2):
        np.testing.assert_equal(everything(coco(path, folder, True)), expected)
    assert len(parses) == 2


def test_it_does_without_room_in_the_cache(opened, parses, cache, monkeypatch, path):
    def fail(*_):
        raise OSError(errno.ENOSPC, "full")

    expected = everything(opened())
    with monkeypatch.context() as patch:
        patch.setattr(coco_cache, "_write", fail)
        np.testing.assert_equal(everything(opened()), expected)
    assert len(list((cache / "shards").iterdir())) == 1
    monkeypatch.setenv("GPULOADER_CACHE", str(path / "below a file"))
    np.testing.assert_equal(everything(opened()), expected)


def test_ranks_that_start_together_parse_once(path, folder, parses):
    path.write_text(json.dumps(document()))
    barrier = threading.Barrier(4)

    def rank(_):
        barrier.wait()
        return table(coco(path, folder)).element(0)["labels"].tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(rank, range(4))) == [[1, 3]] * 4
    assert len(parses) == 1


def exported(tmp_path, folder, **changes):
    (file := tmp_path / "export.json").write_text(json.dumps(document(**changes)))
    return coco(file, folder)


def test_the_habits_of_labelling_tools(tmp_path, folder, caplog):
    images = [image(1, file_name="/data/upload/1/1.jpg"), image(2, file_name="C:\\photos\\2.jpg")]
    things = [
        thing(1, bbox=["1", "2.5", 3, "4"], attributes={"rotation": 0.0}),
        thing(2, bbox=[], segmentation=[[1, 2, 5, 2, 5, 4], [7, 3, 8, 3, 8, 9]], attributes={"rotation": 30}),
    ]
    pipeline = exported(tmp_path, folder, images=images, annotations=things)
    assert pipeline.paths.tolist() == [str(folder / "1.jpg"), str(folder / "2.jpg")]
    assert table(pipeline).element(0)["boxes"].tolist() == [[1, 2.5, 4, 6.5], [1, 2, 8, 9]]
    assert "such as '/data/upload/1/1.jpg', do not exist" in caplog.text
    assert "1 objects, such as annotations[1]" in caplog.text
    with pytest.raises(ValueError, match="may be any of them"):
        exported(tmp_path, folder, images=[*images, image(3, file_name="/data/upload/2/1.jpg")])


def test_joined_categories_leave_0_to_the_background(tmp_path, folder):
    cars = exported(tmp_path, folder)
    joined = gl.concat(cars, exported(tmp_path, folder, categories=[{"id": 1, "name": "a"}, {"id": 3, "name": "b"}]))
    assert joined.classes == ("", "a", "b", "car", "person")
    assert table(joined).fields["labels"].values.tolist() == [4, 3, 3, 1, 2, 2]


def test_objects_give_no_class_to_balance(tmp_path, folder):
    with pytest.raises(ValueError, match=r"one class for each image.*drop stratify"):
        exported(tmp_path, folder).split([2, 1], stratify=True)


@pytest.mark.parametrize("train", [True, False])
@pytest.mark.parametrize("preset", [gl.presets.ssd, gl.presets.lsj, gl.presets.yolo])
def test_presets_take_max_objects(tmp_path, folder, preset, train):
    assert preset(exported(tmp_path, folder), 2, train=train, max_objects=9).element_spec["boxes"].shape == (2, 9, 4)
