"""Transforms for masks, boxes and keypoints become ops, and what would differ for a target is named."""

import json
import logging
import pickle
from collections import defaultdict

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import datasets, models, transforms, tv_tensors
from torchvision.transforms import v2

import gpuloader as gl
from gpuloader.plugins.torch import from_dataloader, from_torchvision
from support import jpegs
from support.dense import pipeline_of, sample
from support.reference import assert_same
from support.running import load

MEAN, STD, COLOUR = gl.IMAGENET_MEAN, gl.IMAGENET_STD, (123, 117, 104)
FLOATS, PLAIN_FLOATS = v2.ToDtype(torch.float, scale=True), gl.normalize(0, 1)
SANITIZE, FLIP = gl.sanitize_boxes(1, 1), gl.random_flip()
SAMPLES = [sample(seed, count=4) for seed in range(3)]


@pytest.fixture(autouse=True)
def no_word_of_compiling(monkeypatch):
    monkeypatch.setattr(logging.getLogger("gpuloader"), "filters", [lambda record: "compiling" not in record.msg])


def source_with(*names):
    return pipeline_of([{name: each[name] for name in ("image", *names)} for each in SAMPLES])


def ops_of(steps):
    return from_torchvision(steps, decode=False)


class Preset:
    """As in torchvision's reference scripts."""

    def __init__(self, *steps):
        self.transforms = v2.Compose(steps)

    def __call__(self, picture, target):
        return self.transforms(picture, target)


def detection(*steps):
    end = v2.ConvertBoundingBoxFormat(tv_tensors.BoundingBoxFormat.XYXY), v2.SanitizeBoundingBoxes(), v2.ToPureTensor()
    return Preset(*steps, v2.RandomHorizontalFlip(), v2.ToImage(), FLOATS, *end)


RECIPES = {
    "hflip": (detection(), []),
    "lsj": (
        detection(v2.ScaleJitter((64, 48)), v2.RandomCrop(56, pad_if_needed=True, fill={Image.Image: COLOUR})),
        [gl.scale_jitter((48, 64)), gl.random_crop(56, 0, True, COLOUR)],
    ),
    "multiscale": (detection(v2.RandomShortestSize((48, 56), 70)), [gl.random_shortest_size((48, 56), 70)]),
    "ssd": (  # torchvision never asks a defaultdict for its default, so it fills with black
        detection(
            v2.RandomPhotometricDistort(),
            v2.RandomZoomOut(defaultdict(lambda: COLOUR, {tv_tensors.Mask: 0})),
            v2.RandomIoUCrop(),
        ),
        [gl.random_photometric_distort(), gl.random_zoom_out(), gl.random_iou_crop()],
    ),
    "ssdlite": (detection(v2.RandomIoUCrop()), [gl.random_iou_crop()]),
    "finetuning tutorial": (Preset(v2.RandomHorizontalFlip(), v2.ToImage(), FLOATS, v2.SanitizeBoundingBoxes()), []),
    "end-to-end tutorial": (
        Preset(
            v2.ToImage(),
            v2.RandomPhotometricDistort(p=1),
            v2.RandomZoomOut(fill={tv_tensors.Image: COLOUR, "others": 0}),
            v2.RandomIoUCrop(),
            v2.RandomHorizontalFlip(),
            v2.SanitizeBoundingBoxes(),
            FLOATS,
        ),
        [gl.random_photometric_distort(p=1), gl.random_zoom_out(COLOUR), gl.random_iou_crop()],
    ),
}


@pytest.mark.parametrize("name", RECIPES)
def test_the_recipes_for_detection(name, caplog):
    transform, start = RECIPES[name]
    *ops, floats = ops_of(transform)
    assert ops == [*start, FLIP, SANITIZE] and repr(floats) == repr(PLAIN_FLOATS)
    (batch,) = load(source_with("boxes", "labels", "masks").map(*ops, floats).batch(3, pad_to=1), "cpu", None)
    assert batch["image"].dtype == np.float32 and batch["count"].all()
    assert [each.message.split()[1] for each in caplog.records] == ["RandomPhotometricDistort"] * ("end-" in name)


def test_the_recipe_for_segmentation(caplog):
    types = {torch.Tensor: torch.float32, tv_tensors.Mask: torch.int64, "others": None}
    crop = v2.RandomCrop(48, pad_if_needed=True, fill={tv_tensors.Mask: 255, "others": 0})
    end = v2.PILToTensor(), v2.ToDtype(types, scale=True), v2.Normalize(MEAN, STD), v2.ToPureTensor()
    ops = ops_of(Preset(v2.RandomResize(26, 104), v2.RandomHorizontalFlip(), crop, *end))
    assert repr(ops) == repr([gl.random_resize(26, 104), FLIP, gl.random_crop(48, 0, True), gl.normalize()])
    source_with("boxes").map(*ops)
    assert not caplog.text
    assert load(source_with("mask").map(*ops).batch(3), "cpu", None)[0]["mask"].shape == (3, 48, 48)
    assert len(caplog.records) == 1 and "ToDtype makes 'mask' torch.int64" in caplog.text


def test_the_steps_keep_their_arguments():
    ranges = (0.5, 1), (0.6, 1), (0.7, 1), (0, 0.1)
    pairs = [
        (v2.RandomIoUCrop(0.2, 0.9, 0.4, 3, [0.2, 5], 7), gl.random_iou_crop((0.2, 0.9), (0.4, 3), [0.2, 1], 7)),
        (v2.RandomZoomOut(COLOUR, (2, 3), 0.1), gl.random_zoom_out(COLOUR, (2, 3), 0.1)),
        (v2.ScaleJitter((8, 9), (1, 3), Image.BICUBIC), gl.scale_jitter((9, 8), (1, 3), "bicubic")),
        (v2.RandomShortestSize(8, None, Image.BICUBIC), gl.random_shortest_size(8, None, "bicubic")),
        (v2.RandomResize(8, 20, Image.BICUBIC), gl.random_resize(8, 20, "bicubic")),
        (v2.RandomPhotometricDistort(*ranges, 0.2), gl.random_photometric_distort(*ranges, 0.2)),
        (v2.RandomChannelPermutation(), gl.random_channel_permutation()),
        (v2.SanitizeBoundingBoxes(2, 9, None), gl.sanitize_boxes(2, 9)),
    ]
    nothing = v2.ConvertBoundingBoxFormat("xyxy"), v2.SetClampingMode("hard"), v2.ClampBoundingBoxes(None)
    assert ops_of([*nothing, *(step for step, _ in pairs)]) == [op for _, op in pairs]


@pytest.mark.parametrize(
    "steps",
    [
        [v2.ClampBoundingBoxes(), v2.ClampKeyPoints()],
        [v2.RandomApply([v2.ClampBoundingBoxes(), v2.ClampKeyPoints()], 0)],
        [v2.CenterCrop(20), v2.ToImage(), FLOATS, v2.RandomErasing(0, value=9), v2.SanitizeBoundingBoxes(3, 20)],
        [v2.Pad((2, 3), {tv_tensors.Mask: 7, "others": COLOUR}), v2.RandomHorizontalFlip(1)],
    ],
    ids=["clamp", "branch", "sanitize", "fill"],
)
def test_targets_equal_torchvision_s(steps):
    transform, given = v2.Compose(steps), sample(0, (30, 40), 9)
    given = {name: given[name] for name in ("image", "mask", "boxes", "labels", "keypoints")}
    given["boxes"][0], given["keypoints"][0, 0] = (-4, 5, 50, 20), (45, -2, 2)
    if isinstance(steps[0], v2.CenterCrop):
        del given["keypoints"]  # torchvision would keep those of the dropped objects
    source = pipeline_of([given]).targets(mask_fill=7, flip_pairs=[])
    (ours,) = load(source.map(*ops_of(transform)), "cpu", None)
    theirs = transform(as_tensors(given))
    for name in given.keys() - {"image"}:
        np.testing.assert_allclose(ours[name][..., :2] if name == "keypoints" else ours[name], theirs[name], atol=1e-4)


def as_tensors(given):
    size = given["image"].shape[:2]
    makers = {
        "image": Image.fromarray,
        "mask": tv_tensors.Mask,
        "boxes": lambda boxes: tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=size),
        "labels": torch.tensor,
        "keypoints": lambda points: tv_tensors.KeyPoints(points[..., :2].copy(), canvas_size=size),
    }
    return {name: makers[name](value.copy()) for name, value in given.items()}


def test_objects_with_a_keypoint_outside_are_dropped(caplog):
    transform = v2.Compose([v2.CenterCrop(34), v2.SanitizeKeyPoints("default")])
    given = {name: sample(0, (40, 40), 20)[name] for name in ("image", "labels", "keypoints")}
    (ours,), theirs = load(pipeline_of([given]).map(*ops_of(transform)), "cpu", None), transform(as_tensors(given))
    assert 0 < len(ours["labels"]) < 20 and ours["labels"].tolist() == theirs["labels"].tolist() and not caplog.text
    np.testing.assert_allclose(ours["keypoints"][..., :2], theirs["keypoints"], atol=1e-4)
    source_with("keypoints", "boxes").map(*ops_of(transform))
    assert "SanitizeKeyPoints keeps all rows of 'boxes'" in caplog.text
    with pytest.raises(ValueError, match="needs keypoints"):
        source_with("boxes").map(*ops_of(transform))


@pytest.mark.parametrize(
    "weights",
    [models.detection.SSD300_VGG16_Weights.DEFAULT, models.segmentation.FCN_ResNet50_Weights.DEFAULT],
    ids=["detection", "segmentation"],
)
@pytest.mark.parametrize("size", [None, 40])
def test_the_transforms_of_weights(weights, size):
    transform = weights.transforms(**{"resize_size": size} if "FCN" in str(weights) else {})
    picture = jpegs.noise(24, 30)
    (ours,) = load(gl.from_tensors(picture).map(*ops_of(transform)), "cpu", None)
    assert_same(ours, transform(Image.fromarray(picture)).permute(1, 2, 0).numpy())


UNCOVERING = [
    v2.Pad(2),
    v2.CenterCrop(99),
    v2.RandomCrop(9, 2),
    v2.RandomCrop(99, pad_if_needed=True),
    v2.RandomRotation(9),
    v2.RandomAffine(9),
    v2.RandomPerspective(),
    v2.RandomZoomOut(),
]


@pytest.mark.parametrize("step", UNCOVERING, ids=lambda step: type(step).__name__)
def test_a_default_fill_that_differs_gets_a_warning(step, caplog):
    ops = pickle.loads(pickle.dumps(ops_of([v2.RandomInvert(), v2.RandomApply([step])])))
    source_with("boxes", "masks").map(*ops)
    for fill in 0, 255, 9:
        source_with("mask").targets(mask_fill=fill).map(*ops)
    assert not caplog.text
    source_with("mask").map(*ops)
    assert f"{type(step).__name__} fills new area of a mask with 0" in caplog.text and "(mask_fill=0)" in caplog.text


@pytest.mark.parametrize(
    "steps",
    [
        [v2.RandomCrop(9), v2.Pad(-1), v2.Pad(2, 9, "edge"), v2.RandomResizedCrop(9)],
        [v2.Resize(20), v2.CenterCrop(20)],
        [v2.Pad(2, 255), v2.RandomRotation(9, fill={tv_tensors.Mask: [255], "others": 0})],
        [v2.Pad(2, COLOUR), transforms.Pad(2, 9)],
    ],
)
def test_no_word_where_no_fill_differs(steps, caplog):
    source_with("mask").map(*ops_of(steps))
    assert not caplog.text


@pytest.mark.parametrize(
    ("fill", "wanted"), [(9, 9), ({"others": 0}, 0), ({tv_tensors.Mask: 21, "others": COLOUR}, 21)]
)
def test_a_chosen_fill_that_differs_is_refused(fill, wanted):
    ops = ops_of(v2.RandomZoomOut(fill))
    source_with("mask").targets(mask_fill=wanted).map(*ops)
    for source in source_with("mask"), source_with("mask").targets(mask_fill=1):
        with pytest.raises(ValueError, match=rf"RandomZoomOut.*\.targets\(mask_fill={wanted}\)"):
            source.map(*ops)
    if wanted:
        with pytest.raises(ValueError, match="'masks' always get 0"):
            source_with("masks").map(*ops)


def test_the_op_that_checks_the_fill_keeps_its_own_check():
    with pytest.raises(ValueError, match="needs boxes"):
        source_with("mask").map(*ops_of([v2.RandomIoUCrop(), v2.Pad(1)]))


def test_a_cast_of_targets_is_named_even_without_ops(caplog):
    assert ops_of(v2.ToDtype({tv_tensors.BoundingBoxes: torch.float32, "others": None})) == [] and not caplog.text
    assert ops_of(v2.ToDtype({tv_tensors.BoundingBoxes: torch.int32, "others": None})) == []
    assert "ToDtype makes 'boxes' torch.int32" in caplog.text


class FixedSizeCrop:
    pass


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        (v2.ConvertBoundingBoxFormat("CXCYWH"), "ConvertBoundingBoxFormat.*not CXCYWH.*box_convert"),
        (v2.SetClampingMode(None), "SetClampingMode.*clamps them"),
        (Preset(FixedSizeCrop()), "FixedSizeCrop has no op.*pad_if_needed=True"),
        ([v2.ToImage(), FLOATS, v2.Normalize(MEAN, STD), v2.RandomChannelPermutation()], "Permutation.*before"),
        ([v2.ToImage(), v2.ScaleJitter((9, 9), antialias=False)], "ScaleJitter.*without antialiasing"),
    ],
)
def test_what_has_no_op_is_refused(steps, words):
    with pytest.raises(ValueError, match=words):
        from_torchvision(steps)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("targets")
    for name in "JPEGImages", "SegmentationClass", "ImageSets/Segmentation":
        (root / "VOCdevkit/VOC2012" / name).mkdir(parents=True)
    voc = root / "VOCdevkit/VOC2012"
    Image.fromarray(jpegs.noise(20, 30)).save(voc / "JPEGImages/a.jpg")
    Image.fromarray(jpegs.noise(20, 30)[..., 0]).save(voc / "SegmentationClass/a.png")
    (voc / "ImageSets/Segmentation/train.txt").write_text("a\n")
    image = {"id": 1, "file_name": "a.jpg", "height": 20, "width": 30}
    found = {"id": 1, "image_id": 1, "category_id": 1, "bbox": [1, 2, 5, 6]}
    (root / "coco.json").write_text(json.dumps({"images": [image], "annotations": [found], "categories": [{"id": 1}]}))
    return root


def coco(root, transform):
    pytest.importorskip("pycocotools")
    return datasets.CocoDetection(root / "VOCdevkit/VOC2012/JPEGImages", root / "coco.json", transforms=transform)


def voc(root, transform):
    return datasets.VOCSegmentation(root, transforms=transform)


def folder(root, transform):
    return datasets.ImageFolder(root / "VOCdevkit/VOC2012", transform, allow_empty=True)


@pytest.mark.parametrize(("make", "wrapped"), [(coco, False), (coco, True), (voc, False), (voc, True), (folder, True)])
def test_a_script_s_loader_with_targets_runs_as_it_is(root, make, wrapped, caplog):
    dataset = make(root, v2.Compose([v2.RandomHorizontalFlip(1), v2.ToImage()]))
    dataset = datasets.wrap_dataset_for_transforms_v2(dataset) if wrapped else dataset
    loader = torch.utils.data.DataLoader(torch.utils.data.Subset(dataset, [0]), collate_fn=list)
    torch.testing.assert_close(list(from_dataloader(loader, "cpu")), list(loader), rtol=0, atol=0)
    assert "runs as it is" in caplog.text


def test_a_step_that_needs_boxes_leaves_a_script_s_loader_as_it_is(root):
    loader = torch.utils.data.DataLoader(folder(root, v2.Compose([v2.RandomIoUCrop(), v2.ToImage()])))
    with pytest.raises(ValueError, match=r"cannot speed up.*needs boxes"):
        iter(from_dataloader(loader, "cpu", strict=True))
