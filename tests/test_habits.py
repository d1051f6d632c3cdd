"""Pipelines written with the habits of other libraries give the right values, or one message with the fix."""

import io
import pickle
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

import gpuloader as gl
from gpuloader.plugins.torch import DataLoader
from support.reference import assert_same
from support.running import load

IMAGES = np.random.default_rng(0).integers(0, 256, (4, 8, 10, 3), np.uint8)
PLANES, MASKS, LABELS = IMAGES.transpose(0, 3, 1, 2).copy(), IMAGES[..., 0].copy(), np.arange(4)
PAIRS = gl.from_tensor_slices({"image": IMAGES, "label": LABELS})
AFTER_AN_OP = PAIRS.map(gl.random_flip(0))


@pytest.fixture
def told(caplog):
    """Checks that exactly one warning was logged, with these words. A test that does not call it must log none."""

    def warnings(records):
        return [each.getMessage() for each in records if each.name == "gpuloader" and "compiling" not in each.msg]

    def check(*words):
        (message,) = warnings(caplog.records)
        assert all(word in message for word in words), message
        caplog.clear()

    yield check
    assert not warnings(caplog.get_records("call"))


pytestmark = pytest.mark.usefixtures("told")


def images(pipeline, device="cpu", **layout):
    """Of all four samples, and the spec agrees."""
    (batch,), spec = load(batched := pipeline.batch(4, **layout), device), batched.element_spec
    key = "image" if isinstance(batch, dict) else 0
    assert spec[key] == (batch[key].shape, batch[key].dtype)
    return batch[key]


class Upend(v2.RandomVerticalFlip):
    pass


@pytest.mark.parametrize(
    "flip",
    [
        v1.RandomVerticalFlip(1),
        v2.RandomVerticalFlip(1),
        Upend(1),
        v1.Compose([v1.RandomApply([v1.RandomVerticalFlip(1)], 1)]),
        v1.Compose([v1.ToPILImage(), v1.RandomVerticalFlip(1)]),
        v2.Compose([v2.RandomVerticalFlip(1), v2.Identity()]),
        torch.nn.Sequential(v2.RandomVerticalFlip(1)),
    ],
)
def test_torchvision_transforms_apply_to_the_image(flip):
    for source in AFTER_AN_OP, PAIRS, gl.from_tensor_slices((IMAGES, LABELS)):
        assert_same(images(pickle.loads(pickle.dumps(source.map(flip)))), IMAGES[:, ::-1])
    views = load(PAIRS.map(gl.views([], [gl.random_flip(1)]), flip).batch(4), "cpu")[0]["image"]
    assert_same(np.stack(views), np.stack([IMAGES[:, ::-1], IMAGES[:, ::-1, ::-1]]))


def test_a_whole_recipe_gives_torchvision_s_tensors(device):
    for library in v1, v2:
        tensor = [v1.ToTensor()] if library is v1 else [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
        recipe = library.Compose([library.Resize(6), *tensor, library.Normalize([0.5] * 3, [0.2] * 3)])
        expected = np.stack([recipe(Image.fromarray(image)) for image in IMAGES])
        assert_same(images(AFTER_AN_OP.map(recipe), device, layout="NCHW"), expected)


def test_transforms_that_take_arrays_or_whole_elements_still_get_them():
    class Both(v1.RandomVerticalFlip):
        def forward(self, image, label):
            return image[::-1], label

    flip = v2.RandomVerticalFlip(1)
    for pipeline in (
        AFTER_AN_OP.map(v1.Compose([v1.Lambda(lambda image: image[::-1])])),
        AFTER_AN_OP.map(v2.Lambda(lambda image: image[::-1])),
        AFTER_AN_OP.map(lambda image: flip(Image.fromarray(image))),
        PAIRS.map(v1.Compose([lambda sample: {"image": sample["image"][::-1]}])),
        gl.from_tensor_slices((IMAGES, LABELS)).map(Both()),
    ):
        assert_same(images(pipeline), IMAGES[:, ::-1])


def test_v2_moves_its_own_masks():
    samples = [{"image": image, "mask": tv_tensors.Mask(image[..., 0])} for image in IMAGES]
    (batch,) = load(gl.from_sequence(samples).map(v2.RandomVerticalFlip(1)).batch(4), "cpu")
    assert_same(batch["image"], IMAGES[:, ::-1])
    assert_same(batch["mask"], MASKS[:, ::-1])


def test_a_v2_transform_that_skips_its_array_is_named(told, device):
    flip = v2.RandomVerticalFlip(0.01)
    for pipeline in (
        AFTER_AN_OP.map(lambda image: flip(image) // 2, num_parallel_calls=2).batch(2),
        AFTER_AN_OP.map(v2.Compose([np.copy, flip])).batch(2),
        PAIRS.batch(2).map(flip),
    ):
        load(pipeline, device)
        assert pipeline.element_spec and sys.getprofile() is None
        told("v2.RandomVerticalFlip", "unchanged", "from_torchvision")
    load(AFTER_AN_OP.map(v2.Compose([flip, v2.ToDtype(torch.float32, scale=True)])), device)
    told("v2.ToDtype", "v2.ToImage()")


def test_torchvision_s_errors_come_with_the_fix(small_files):
    resize = v1.Resize(4)
    for pipeline in (
        AFTER_AN_OP.map(lambda image: resize(image)),
        AFTER_AN_OP.map(lambda image: v2.functional.vertical_flip(image)),
        gl.from_tensor_slices((IMAGES, LABELS)).batch(2).map(resize),
        gl.image_files(small_files).map(resize),
    ):
        with pytest.raises(TypeError, match="from_torchvision"):
            load(pipeline, "cpu")


class Albumentation:
    """Is called as albumentations 2.0's transforms are."""

    available_keys = frozenset(["image", "mask"])

    def __call__(self, *arguments, **data):
        assert not arguments and set(data) <= self.available_keys
        return {name: value[::-1] for name, value in data.items()}

    __call__.__module__ = "albumentations.core.composition"


def test_albumentations_transforms_get_named_arguments(small_files, device):
    for source in AFTER_AN_OP, PAIRS, gl.from_tensor_slices((IMAGES, LABELS)):
        assert_same(images(source.map(Albumentation(), gl.random_flip(1)), device), IMAGES[:, ::-1, ::-1])
    masked = gl.from_tensor_slices({"image": IMAGES, "mask": MASKS, "label": LABELS})
    (batch,) = load(masked.map(Albumentation()).batch(4), device)
    assert_same(batch["mask"], MASKS[:, ::-1])
    assert_same(batch["label"], LABELS)
    with pytest.raises(TypeError, match=r"put gl\.decode"):
        load(gl.image_files(small_files).map(Albumentation()), device)
    with pytest.raises(ValueError, match="before batch"):
        PAIRS.batch(2).map(Albumentation())


def test_a_dict_in_place_of_the_image_is_named(told):
    wrapped = AFTER_AN_OP.map(lambda image: {"image": image})
    assert_same(load(wrapped.batch(2), "cpu")[1]["image"]["image"], IMAGES[2:])
    told("dict", '["image"]')
    for following in (), (np.copy,):
        with pytest.raises(gl.SampleError, match=r'a dict; return .*\["image"\]'):
            load(wrapped.map(gl.normalize(), *following), "cpu")
    assert_same(images(wrapped.map(lambda result: result["image"])), IMAGES)
    load(AFTER_AN_OP.map(lambda image: {"weak": image, "strong": image}), "cpu")
    load(PAIRS.map(lambda sample: ({"image": sample["image"]}, sample["label"])), "cpu")


CHANNELS_FIRST = {
    "arrays": gl.from_tensor_slices((PLANES, LABELS)),
    "tensors": gl.from_sequence([(torch.tensor(planes), 0) for planes in PLANES]),
    "function": AFTER_AN_OP.map(v2.ToImage()),
}


@pytest.mark.parametrize("source", CHANNELS_FIRST.values(), ids=CHANNELS_FIRST)
def test_channels_first_images_get_the_layout(source, device):
    assert_same(images(source, device), PLANES)
    for layout in "NHWC", "NCHW", "HWCN":
        axes = tuple(map("NHWC".index, layout))
        assert_same(images(source, device, layout=layout), IMAGES.transpose(axes))
        assert_same(images(source.map(gl.random_flip(1)), device, layout=layout), IMAGES[:, :, ::-1].transpose(axes))
    assert_same(images(source.map(gl.center_crop((4, 6)), np.invert), device), ~IMAGES[:, 2:6, 2:8])


@pytest.mark.parametrize("source", CHANNELS_FIRST.values(), ids=CHANNELS_FIRST)
def test_channels_last_takes_channels_first_images(source):
    for batched in source.batch(4), source.batch(4, layout="NCHW"):
        for pipeline in batched, batched.map(lambda *batch: batch[0] if len(batch) == 1 else batch):
            ((got, _),) = DataLoader(pipeline, channels_last=True, device="cpu")
            assert torch.equal(got, torch.tensor(PLANES)) and got.is_contiguous(memory_format=torch.channels_last)


def test_floats_before_an_op_are_told_what_to_write():
    with pytest.raises(gl.SampleError, match=r'channels-first.*gl\.normalize.*layout="NCHW"'):
        load(AFTER_AN_OP.map(v1.ToTensor(), gl.random_flip()), "cpu")


@pytest.mark.parametrize("shape", [(4, 8, 8), (13, 16, 16), (3, 3, 20), (3, 8, 3), (1, 9, 1), (8, 8, 8), (5, 5, 20)])
def test_other_shapes_are_taken_for_channels_last(told, shape):
    data = np.random.default_rng(0).random((4, *shape))
    assert_same(images(gl.from_tensor_slices({"image": data}), layout="NCHW"), data.transpose(0, 3, 1, 2))
    if shape in ((4, 8, 8), (13, 16, 16), (3, 3, 20)):
        told(str(shape), "channels-first")
    assert_same(images(gl.from_tensor_slices({"image": data})), data)


def test_naming_the_usual_layout_leaves_other_data_alone():
    assert load(gl.from_tensor_slices({"x": LABELS}).batch(4, layout="NHWC"), "cpu")[0]["x"].tolist() == [0, 1, 2, 3]


def test_a_std_for_bytes_is_named(told):
    gl.normalize(0, 1 / 255), gl.normalize(0.5, 2)
    gl.normalize(0, (58.4, 57.1, 57.4))
    told("std", "divide it by 255")


def test_a_batch_function_may_return_ragged_lists(device):
    def tokenize(rows):
        return {"tokens": [[5], [6, 7]], "parts": [np.zeros(1), rows], "words": [["a"], []], "even": [[1], [2]]}

    pipeline = gl.range(2).batch(2).map(tokenize, dict)
    (batch,) = load(pipeline, device)
    assert (batch["tokens"].tolist(), batch["words"].tolist()) == ([[5], [6, 7]], [["a"], []])
    assert [part.tolist() for part in batch["parts"]] == [[0], [0, 1]]
    assert_same(batch["even"], np.array([[1], [2]]))
    assert pipeline.element_spec["tokens"] == ((2,), object)
    assert next(iter(DataLoader(pipeline, device="cpu")))["tokens"] == [[5], [6, 7]]


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def test_a_mask_that_stays_behind_is_named(told):
    masked = gl.from_tensor_slices({"image": IMAGES, "mask": MASKS})
    encoded = gl.from_tensor_slices({"image": list(map(png, IMAGES)), "mask": list(map(png, MASKS))})
    for pipeline, field, step in (
        (masked.map(gl.random_crop(4), gl.random_flip()).batch(2), "'mask'", "random_crop"),
        (masked.batch(2).map(dict, gl.random_flip()), "'mask'", "random_flip"),
        (masked.map(gl.rand_augment(), np.invert), "'mask'", "rand_augment"),
        (masked.map(v2.RandomVerticalFlip()), "'mask'", "RandomVerticalFlip"),
        (masked.map(gl.random_grayscale(), v1.Compose([v1.CenterCrop(4)])), "'mask'", "CenterCrop"),
        (encoded.map(gl.decode(), gl.resize((4, 4))), "'mask'", "resize"),
        (gl.from_sequence([(png(IMAGES[0]), MASKS[:1])] * 3).map(gl.decode(), gl.random_flip()), "1", "random_flip"),
    ):
        load(pipeline, "cpu", host_decoded=None)
        assert pipeline.element_spec
        told(f"field {field}", step, "mask", ".targets(mask=")
    load(masked.map(gl.color_jitter(0.2), gl.normalize(), gl.random_erasing()), "cpu")
    load(masked.map(lambda sample: {"image": sample["image"]}, gl.random_flip()), "cpu")
    load(gl.from_tensor_slices({"image": IMAGES, "scores": np.zeros((4, 8, 4))}).map(gl.random_flip()), "cpu")


def test_a_split_after_a_reshuffle_is_named(told):
    def shuffled(**options):
        return gl.range(37).shuffle(**options)

    for whole in shuffled(), shuffled(buffer_size=5).map(abs), shuffled(seed=1).batch(2):
        whole.take(7), whole.skip(7).take(3)
        told("take(7) and skip(7)", "reshuffle_each_iteration=False")
    halves = shuffled().skip(9), shuffled().take(9)
    told("take(9) and skip(9)")
    fixed, endless = shuffled(seed=1, reshuffle_each_iteration=False), shuffled().repeat()
    halves = [(each.take(5), each.skip(5)) for each in (fixed, endless)], shuffled().take(4), shuffled().skip(6)
    assert halves


def test_a_function_written_for_pillow_is_told_how_to_get_its_image():
    pipeline = gl.from_tensors(np.zeros((4, 4, 3), np.uint8)).map(gl.center_crop(2), lambda image: image.rotate(90))
    with pytest.raises(AttributeError, match=r"Image\.fromarray"):
        list(gl.Loader(pipeline, "cpu"))
