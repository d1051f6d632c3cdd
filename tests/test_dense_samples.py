"""Real boxes, masks and keypoints, from their files through ops to batches, against readers that are not ours."""

import functools
import json
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image, ImageOps
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import gpuloader as gl
from support import jpegs
from support.dense import assert_alike, replayed, unpadded
from support.running import load
from support.skips import public_data

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")

PAIRS = [(left, left + 1) for left in range(1, 17, 2)]  # of a person's eyes, ears, shoulders and so on
CROP = [gl.random_resized_crop(64, (0.3, 1)), gl.random_flip()]
SSD = [gl.random_zoom_out((123, 117, 104), (1, 1.5)), gl.random_iou_crop(), gl.resize((60, 60)), gl.random_flip()]
TURN = [gl.random_shortest_size([48, 64]), gl.random_flip(), gl.random_rotation(20), gl.color_jitter(0.4, 0.4)]
# In COCO's files, row 13 has a crowd, whose mask is run lengths, and row 21 has no object.
COCO_ROWS, ROWS = [1, 3, 13, 21, 7], [0, 1, 4, 9]


def pixels(path):
    return np.asarray(ImageOps.exif_transpose(Image.open(path)).convert("RGB"))


@functools.cache
def truth(path):
    return COCO(path)


def coco(name="instances", images=None, **options):
    """A source, and a function that reads one of its rows."""
    root = public_data("dense") / "coco"
    file = truth(path := root / f"annotations/{name}_train2017.json")

    def read(row):
        image = file.imgs[sorted(file.imgs)[row]]
        objects, size = file.imgToAnns[image["id"]], (image["height"], image["width"])
        boxes = np.reshape([each["bbox"] for each in objects], (-1, 4))
        sample = {"image": pixels(root / "train2017" / image["file_name"]), "image_id": np.array(image["id"])}
        sample["boxes"] = np.float32(np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]))
        sample["labels"] = np.int64([each["category_id"] for each in objects])
        sample["crowd"] = np.array([each["iscrowd"] for each in objects], bool)
        if options.get("masks"):
            sample["masks"] = np.uint8([file.annToMask(each) for each in objects]).reshape(-1, *size)
        if options.get("keypoints"):
            sample["keypoints"] = np.float32([each["keypoints"] for each in objects]).reshape(-1, 17, 3)
        return sample

    return gl.coco(path, images or root / "train2017", **options), read


def voc():
    root = public_data("dense") / "voc"

    def read(row):
        objects = ElementTree.parse(path := sorted(root.glob("Annotations/*"))[row]).findall("object")
        boxes = [[each.findtext(f"bndbox/{key}") for key in ("xmin", "ymin", "xmax", "ymax")] for each in objects]
        labels = np.int64([["Platelets", "RBC", "WBC"].index(each.findtext("name")) for each in objects])
        return {"image": pixels(root / f"JPEGImages/{path.stem}.jpg"), "boxes": np.float32(boxes), "labels": labels}

    return gl.voc(root), read


def yolo():
    root = public_data("dense") / "yolo"

    def read(row):
        image = pixels(path := sorted(root.glob("images/*/*"))[row])
        lines = np.loadtxt(root / f"labels/train2017/{path.stem}.txt", ndmin=2)
        boxes = np.hstack([lines[:, 1:3] - lines[:, 3:] / 2, lines[:, 1:3] + lines[:, 3:] / 2])
        return {"image": image, "boxes": np.float32(boxes * (image.shape[1::-1] * 2)), "labels": np.int64(lines[:, 0])}

    return gl.yolo(root / "config.yaml"), read


def pairs():
    images, masks = (public_data("dense") / f"yolo/{name}/train2017" for name in ("images", "masks"))

    def read(row):
        image = pixels(path := sorted(images.iterdir())[row])
        return {"image": image, "after": image, "mask": np.asarray(Image.open(masks / f"{path.stem}.png"))}

    return gl.image_pairs(images, mask=masks, after=images), read


CASES = {
    "coco": (functools.partial(coco, masks=True), COCO_ROWS, [*CROP, gl.sanitize_boxes()]),
    "keypoints": (functools.partial(coco, "person_keypoints", keypoints=True), COCO_ROWS, TURN),
    "voc": (voc, ROWS, [*SSD, gl.sanitize_boxes()]),
    "yolo": (yolo, ROWS, [gl.letterbox(64), gl.random_affine(10, (0.1, 0.1), (0.5, 1.5)), gl.sanitize_boxes(2)]),
    "image_pairs": (pairs, ROWS, TURN),
}


def assert_as_replayed(source, samples, ops, device, seed=0, **options):
    (batch,) = load(source.map(gl.decode(), *ops).batch(len(samples), pad_to=8), device, None, seed=seed, **options)
    for place, given in enumerate(samples):
        assert_alike(unpadded(batch, place), replayed(given, ops, seed, place, PAIRS), f"{seed} {place}")


@pytest.mark.parametrize("function", [False, True], ids=["columns", "function"])
@pytest.mark.parametrize("name", CASES)
def test_batches_equal_pillow_and_torchvision(name, function, device):
    make, rows, ops = CASES[name]
    (source, read), rows = make(), rows if device == "cpu" else rows[function:][:1]
    source = source.subset(rows).map(dict) if function else source.subset(rows)
    assert_as_replayed(source, list(map(read, rows)), ops, device, int(function))


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", CASES)
def test_all_samples_equal_pillow_and_torchvision(name):
    source, read = CASES[name][0]()
    samples = list(map(read, range(source.cardinality)))
    for seed, ops in enumerate([CROP, TURN, CASES[name][2]]):
        assert_as_replayed(source, samples, ops, "cpu", seed)


@pytest.mark.parametrize("rows", [[1, 51], pytest.param(range(100), marks=pytest.mark.exhaustive)], ids=len)
def test_concat_keeps_each_source_s_targets(rows, device):
    (things, thing), (people, person) = coco(masks=True), coco("person_keypoints", masks=True)
    rows = list(rows if device == "cpu" or len(rows) == 2 else rows[::25])
    samples = [thing(row) if row < 50 else person(row - 50) for row in rows]
    assert_as_replayed(gl.concat(things, people).subset(rows), samples, CASES["coco"][2], device)


def average_precision(batches, images):
    found = []
    for batch in batches:
        boxes = gl.original_boxes(batch["boxes"], batch["to_original"], batch["original_size"])
        boxes[..., 2:] -= boxes[..., :2]
        for place, number in np.argwhere(batch["valid"][:, None] & (batch["labels"] >= 0) & ~batch["crowd"]):
            names = {"image_id": int(batch["image_id"][place]), "category_id": int(batch["labels"][place, number])}
            found.append(names | {"bbox": boxes[place, number].tolist(), "score": 1.0})
    file = truth(public_data("dense") / "coco/annotations/instances_train2017.json")
    scoring = COCOeval(file, file.loadRes(found), "bbox")
    scoring.params.imgIds = sorted(file.imgs)[:images]
    scoring.evaluate(), scoring.accumulate(), scoring.summarize()
    return scoring.stats[0]


@pytest.mark.parametrize(
    ("device", "images"),
    [("cpu", 5), *(pytest.param(*each, marks=pytest.mark.exhaustive) for each in [("cpu", 50), ("cuda", 2)])],
)
@pytest.mark.parametrize("name", ["ssd", "lsj", "yolo"])
def test_the_truth_scores_1_after_evaluation_and_back(name, device, images):
    pipeline = getattr(gl.presets, name)(coco()[0].take(images), min(images, 3), train=False)
    assert average_precision(load(pipeline, device, None), images) == pytest.approx(1, abs=1e-9)


def test_a_substitute_brings_its_own_targets(tmp_path, device):
    whole, read = coco(masks=True)
    for path in whole.paths[1:3]:
        shutil.copy(path, tmp_path)
    damaged = min(tmp_path.iterdir())
    damaged.chmod(0o644)
    damaged.write_bytes(damaged.read_bytes()[:20_000])
    source = coco(images=tmp_path, masks=True)[0].subset([1, 2])
    ops = [gl.resize((48, 48)), gl.random_flip(1)]
    assert_as_replayed(source, [read(2), read(2)], ops, device, on_error="replace")


def turned_files(folder):
    """A bright rectangle in each orientation. Yields each file's name, and its stored and its upright picture."""
    stored = np.zeros((32, 48, 3), np.uint8)
    stored[8:16, 8:32] = 255
    for orientation in range(1, 9):
        (path := folder / f"{orientation}.jpg").write_bytes(jpegs.encode(stored, orientation=orientation))
        yield path.name, stored, pixels(path)


def bright_box(picture):
    ys, xs = np.nonzero(picture[..., 0] > 128)
    return np.array([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1])


def assert_on_the_rectangles(source, device, function):
    ops = gl.decode(), gl.random_flip(), gl.random_crop(60, pad_if_needed=True)
    (batch,) = load((source.map(dict) if function else source).map(*ops).batch(8), device)
    np.testing.assert_allclose(batch["boxes"][:, 0], list(map(bright_box, batch["image"])), atol=1e-3)
    assert "masks" not in batch or (batch["masks"][:, 0] == (batch["image"][..., 0] > 128)).all()


@pytest.mark.parametrize("function", [False, True], ids=["columns", "function"])
@pytest.mark.parametrize("declared", ["stored", "upright"])
def test_coco_s_boxes_lie_on_turned_images(tmp_path, declared, function, device):
    file = {"images": [], "annotations": [], "categories": [{"id": 1, "name": "rectangle"}]}
    for number, (name, stored, upright) in enumerate(turned_files(tmp_path)):
        # Only swapped sides can tell that the boxes were drawn on the upright picture.
        picture = upright if declared == "upright" and upright.shape != stored.shape else stored
        left, top, right, bottom = bright_box(picture).tolist()
        file["images"].append({"id": number, "file_name": name, "height": len(picture), "width": picture.shape[1]})
        shapes = {"bbox": [left, top, right - left, bottom - top]}
        shapes["segmentation"] = [[left, top, right, top, right, bottom, left, bottom]]
        file["annotations"].append({"image_id": number, "category_id": 1} | shapes)
    (tmp_path / "a.json").write_text(json.dumps(file))
    assert_on_the_rectangles(gl.coco(tmp_path / "a.json", tmp_path, masks=True), device, function)


@pytest.mark.parametrize("function", [False, True], ids=["columns", "function"])
def test_yolo_s_shares_are_of_the_upright_picture(tmp_path, function, device):
    for name, _, upright in turned_files(tmp_path):
        start, end = bright_box(upright).reshape(2, 2) / upright.shape[1::-1]
        (tmp_path / name).with_suffix(".txt").write_text(" ".join(map(str, [0, *(start + end) / 2, *end - start])))
    (tmp_path / "data.yaml").write_text("{train: ., names: [rectangle]}")
    assert_on_the_rectangles(gl.yolo(tmp_path / "data.yaml"), device, function)
