"""timm's own loaders through from_dataloader, and its switch for MixUp on both of our loaders."""

import accelerate
import numpy as np
import pytest
import timm.data
import torch
from PIL import Image

import gpuloader as gl
from gpu_rows.hand_offs import from_a_script
from gpu_rows.run import Run
from gpuloader.plugins.torch import DataLoader, from_dataloader
from support.scripts import assert_as_wrapped, assert_equal, epochs, labels, lines


@pytest.fixture(autouse=True)
def pillow_resizes_horizontally_first(monkeypatch):
    def resize(image, size, method, real=Image.Image.resize):
        return real(real(image, (size[0], image.height), method), size, method)

    monkeypatch.setattr(Image.Image, "resize", resize)


def create(root, **options):
    options = {"num_workers": 0, "device": torch.device("cpu"), "interpolation": "bicubic"} | options
    return timm.data.create_loader(timm.data.create_dataset("", str(root)), (3, 16, 16), 6, **options)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"use_prefetcher": False},
        {"img_dtype": torch.bfloat16, "mean": (0.5, 0.4, 0.3)},
        {"is_training": True, "no_aug": True, "use_multi_epochs_loader": True},
    ],
    ids=str,
)
@pytest.mark.parametrize("channels_last", [False, True])
def test_batches_are_timm_s(class_folder, options, channels_last, caplog):
    loader = assert_as_wrapped(lambda: create(class_folder, **options), channels_last=channels_last)
    assert next(iter(loader))[0].is_contiguous(memory_format=torch.channels_last) == channels_last
    assert (len(loader.dataset), len(loader.sampler), loader.batch_size, lines(caplog)) == (22, 22, 6, [])


def test_the_prefetcher_erases_as_its_own_would(class_folder):
    def make():
        loader = create(class_folder)
        loader.random_erasing = timm.data.random_erasing.RandomErasing(0.7, mode="pixel", max_count=2, device="cpu")
        return loader

    erased, plain = epochs(assert_as_wrapped(make, device="auto"), 1), epochs(create(class_folder), 1)
    assert not torch.equal(erased[0][0][0], plain[0][0][0])


@pytest.mark.parametrize("mode", ["batch", "elem", "pair", "half"])
@pytest.mark.parametrize("cuts", [{"cutmix_alpha": 1.0}, {"cutmix_minmax": (0.2, 0.8), "prob": 0.7}], ids=str)
def test_mixup_collates_keep_their_meaning_and_can_be_switched_off(class_folder, mode, cuts):
    def make():
        mixup = timm.data.FastCollateMixup(0.8, mode=mode, num_classes=22, **cuts)
        return create(class_folder, is_training=True, no_aug=True, collate_fn=mixup)

    ours, theirs = assert_as_wrapped(make, 4, channels_last=mode == "batch" and "prob" in cuts), make()
    assert ours.mixup_enabled
    ours.mixup_enabled = theirs.mixup_enabled = False
    assert_equal(unmixed := epochs(ours, 1), epochs(theirs, 1))
    assert not ours.mixup_enabled
    assert unmixed[0][0][1].amax(1).min() > 0.9


@pytest.mark.parametrize("prefetcher", [False, True])
def test_the_full_training_recipe_has_timm_s_order_and_form(class_folder, monkeypatch, prefetcher):
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda: 1)
    monkeypatch.setattr(torch.distributed, "get_rank", lambda: 0)
    recipe = {"auto_augment": "rand-m9-mstd0.5-inc1", "re_prob": 0.25, "re_mode": "pixel", "interpolation": "random"}
    script = create(
        class_folder, is_training=True, distributed=True, num_aug_repeats=3, use_prefetcher=prefetcher, **recipe
    )
    loader = from_dataloader(script, "cpu", strict=True)
    loader.sampler.set_epoch(2)
    (ours,), (theirs,) = epochs(loader, 1), epochs(script, 1)
    assert labels(ours) == labels(theirs)
    assert [(type(each), each[0].shape, each[0].dtype) for each in ours] == [
        (type(each), each[0].shape, each[0].dtype) for each in theirs
    ]
    assert len({image.numpy().tobytes() for images, _ in ours for image in images}) == 18


def test_unreadable_files_give_way_to_the_next_as_in_timm(class_folder, tmp_path, caplog):
    (broken := tmp_path / "broken.jpg").write_bytes(b"no image")

    def make():
        loader = create(class_folder)
        for row, path in (3, broken), (4, "absent.jpg"), (21, broken):
            loader.dataset.reader.samples[row] = str(path), row
        loader.dataset.reader.samples[7] = loader.dataset.reader.samples[7][0], None
        return loader

    assert sorted(error.index for error in assert_as_wrapped(make).errors) == [3, 4, 21]
    assert len(lines(caplog)) == 3
    with pytest.raises(gl.SampleError):
        list(from_dataloader(make(), on_error="raise"))


def test_accelerate_skips_batches_of_the_prefetcher(class_folder):
    rest = accelerate.skip_first_batches(from_dataloader(script := create(class_folder)), 3)
    assert_equal(list(rest), list(script)[3:])


@pytest.mark.emulator
def test_the_hand_off_for_a_real_gpu_passes_its_rehearsal(class_folder, tmp_path):
    from_a_script(Run(str(class_folder), True, 0, notes := tmp_path / "notes"))
    assert "5 wrapped loaders" in notes.read_text()


def test_other_image_modes_run_as_they_are(class_folder, caplog):
    def make():
        loader = create(class_folder, use_prefetcher=False, mean=(0.5,), std=(0.5,))
        loader.dataset.input_img_mode = "L"
        return loader

    assert_as_wrapped(make, 1, strict=False)
    assert ["input_img_mode='L'" in line for line in lines(caplog)] == [True]


@pytest.mark.parametrize("after_a_function", [False, True])
def test_mixup_off_epoch_on_a_pipeline(class_folder, after_a_function):
    crops = gl.image_folder(class_folder).shuffle().map(gl.decode(), gl.random_resized_crop(8)).batch(8)
    crops = crops.map(dict) if after_a_function else crops
    loader, always = (DataLoader(crops.map(gl.mixup(22, 5.0, smoothing=0.1)), device="cpu") for _ in range(2))
    never = DataLoader(crops.map(gl.one_hot(22, smoothing=0.1)), device="cpu")
    mixed, unmixed = epochs(always, 3), epochs(never, 3)
    assert not np.array_equal(mixed[1][0][0], unmixed[1][0][0])

    assert loader.mixup_enabled
    first = [next(batches := iter(loader))]
    loader.mixup_enabled = False
    assert_equal([*first, next(batches), next(batches)], mixed[0])
    assert_equal(list(loader), unmixed[1])
    assert not loader.mixup_enabled
    loader.mixup_enabled = True
    assert_equal(list(loader), mixed[2])
    assert loader.stats()["batches"] == 9

    never.mixup_enabled = True
    assert not never.mixup_enabled
