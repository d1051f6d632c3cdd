"""from_dataloader against the loader that it wraps: data sets, collate functions, and what runs as it is."""

import collections
import random

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils import data
from torch.utils.data import DataLoader, default_collate
from torchdata.stateful_dataloader import StatefulDataLoader
from torchvision import datasets, transforms, tv_tensors
from torchvision.transforms import v2

from gpuloader.plugins.torch import _recipe, from_dataloader
from support import jpegs
from support.framework_gpus import torch_on_emulator
from support.scripts import CENTRED, assert_as_wrapped, assert_equal, epochs, folder, labels, lines, seed_all

SMALLER = transforms.Compose([transforms.CenterCrop(8), transforms.ToTensor()])


def cifar(transform=CENTRED, seed=0, kind=datasets.CIFAR10):
    """As its constructor leaves it, without the download."""
    dataset, planes = object.__new__(kind), np.random.default_rng(seed).integers(0, 256, (9, 3, 32, 32), np.uint8)
    vars(dataset).update(data=planes.transpose(0, 2, 3, 1), targets=list(range(seed, seed + 9)))
    vars(dataset).update(transform=transform, target_transform=None)
    return dataset


def imagenet(root, tmp_path):
    (tmp_path / "val").symlink_to(root)
    torch.save(({each.name: (each.name,) for each in root.iterdir()}, []), tmp_path / "meta.bin")
    return datasets.ImageNet(tmp_path, "val", transform=CENTRED)


def edited(root):
    images = folder(root)
    images.samples = [(path, label / 2) for path, label in images.samples[::-2]]
    images.targets = [0] * 22  # which __getitem__ does not read
    return images


class Listed(datasets.ImageFolder):
    def find_classes(self, directory):
        return ["03", "07"], {"03": 1, "07": 0}


DATA_SETS = {
    "DatasetFolder": lambda root: datasets.DatasetFolder(root, datasets.folder.default_loader, (".jpg",), CENTRED),
    "own classes": lambda root: Listed(root, CENTRED),
    "edited": edited,
    "nested subsets": lambda root: data.Subset(
        data.random_split(folder(root), [9, 13], torch.manual_seed(1))[1], [-1, 2]
    ),
    "concatenated": lambda root: (
        data.Subset(folder(root, target_transform=lambda label: -label), np.arange(3, 9)) + folder(root)
    ),
    "any target": lambda root: folder(root, target_transform=lambda label: {"a": (str(label), np.ones(2) * label)}),
    "random target": lambda root: folder(root, target_transform=lambda label: label + random.random()),
    "CIFAR": lambda root: cifar(),
    "CIFAR bytes": lambda root: (
        cifar(transforms.PILToTensor()) + cifar(transforms.PILToTensor(), 20, datasets.CIFAR100)
    ),
}


@pytest.mark.parametrize("name", DATA_SETS)
def test_known_data_sets(class_folder, name):
    dataset = DATA_SETS[name](class_folder)
    assert_as_wrapped(lambda: DataLoader(dataset, 4, True))


def test_imagenet(class_folder, tmp_path):
    dataset = imagenet(class_folder, tmp_path)
    assert_as_wrapped(lambda: DataLoader(dataset, 4))


def test_files_of_one_size_need_no_crop(tmp_path, class_folder):
    (tmp_path / "class").mkdir()
    jpegs.write(tmp_path / "class", [jpegs.encode(jpegs.picture(16, 24, seed)) for seed in range(5)])
    assert_as_wrapped(lambda: DataLoader(folder(tmp_path, transforms.ToTensor()), 3))
    with pytest.raises(Exception, match="size"):
        list(from_dataloader(DataLoader(folder(class_folder, transforms.ToTensor()), 3), "cpu"))


def test_texts_as_labels_stay_in_a_tuple(class_folder):
    assert_as_wrapped(lambda: DataLoader(folder(class_folder, target_transform=str), 11), 1)


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
def test_16_bit_gray_is_clipped_as_by_the_script_s_pillow(tmp_path, suffix):
    (tmp_path / "scans").mkdir()
    Image.fromarray(np.arange(400, dtype=np.uint16).reshape(20, 20)).save(tmp_path / "scans" / f"scan.{suffix}")
    assert_as_wrapped(lambda: DataLoader(folder(tmp_path)), 1)


def test_changes_between_epochs_count(class_folder, caplog):
    images, pixels = folder(class_folder), cifar()
    subset = data.Subset(images, [1, 2, 3])
    scripts = DataLoader(subset, 2), DataLoader(pixels, 4)
    loaders = [from_dataloader(script, "cpu") for script in scripts]
    for change in (
        lambda: None,
        lambda: setattr(images, "transform", transforms.Compose([transforms.CenterCrop(12), transforms.ToTensor()])),
        lambda: setattr(images.transform.transforms[0], "size", (6, 10)),
        images.samples.reverse,
        lambda: subset.indices.append(9),
        pixels.targets.reverse,
        lambda: setattr(pixels, "data", pixels.data[::-1].copy()),
        lambda: images.transform.transforms.append(lambda image: -image),
        lambda: images.transform.transforms.pop(),
    ):
        change()
        assert_equal([list(loader) for loader in loaders], [list(script) for script in scripts])
    assert (len(lines(caplog)), loaders[0].stats()["batches"]) == (1, 16)


def mixup_cutmix(samples):
    return v2.RandomChoice([v2.MixUp(num_classes=22), v2.CutMix(num_classes=22)])(*default_collate(samples))


def as_dict(samples):
    pixels = torch.stack([image for image, _ in samples])
    return {"pixel_values": pixels, "labels": torch.tensor([label for _, label in samples]), "count": len(samples)}


Pair = collections.namedtuple("Pair", "images labels")


@pytest.mark.parametrize("collate", [mixup_cutmix, as_dict, list, lambda samples: Pair(*default_collate(samples))])
def test_the_script_s_collate_function_keeps_its_meaning(class_folder, collate):
    assert_as_wrapped(lambda: DataLoader(folder(class_folder), 6, True, collate_fn=collate))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_random_collate_function_draws_apart_from_the_script_as_in_a_worker(class_folder):
    def collate(samples):
        return torch.tensor([torch.rand(()), np.random.rand(), random.random()]), default_collate(samples)[1]

    script = DataLoader(folder(class_folder), 11, True, num_workers=1, collate_fn=collate)
    ours, again, theirs = *(epochs(from_dataloader(script, "cpu")) for _ in range(2)), epochs(script)
    assert list(map(labels, ours)) == list(map(labels, theirs))
    assert_equal(ours, again)
    assert len({value for epoch in ours for draws, _ in epoch for value in draws.tolist()}) == 12


@pytest.mark.parametrize(
    ("result", "channels", "kind"), [("pil", 3, Image.Image), ("pil", 1, Image.Image), ("array", 1, np.ndarray)]
)
def test_samples_are_of_the_transform_s_kind_and_notes_come_once(
    class_folder, monkeypatch, caplog, result, channels, kind
):
    def translate(transform, real=_recipe.translate):
        return real(transform)._replace(result=result, channels=channels, notes=("a note",))

    monkeypatch.setattr(_recipe, "translate", translate)
    images = folder(class_folder, transforms.Compose([transforms.CenterCrop((8, 10))]))
    image, _ = epochs(from_dataloader(DataLoader(images, 22, collate_fn=list), "cpu"))[1][0][3]
    expected = np.asarray(images[3][0])
    expected = expected if channels == 3 else expected[..., 0] if result == "pil" else expected[None, ..., 0]
    assert isinstance(image, kind)
    assert np.array_equal(image, expected)
    assert lines(caplog) == ["gpuloader: a note"]


def test_v2_images_stay_images(class_folder, monkeypatch):
    monkeypatch.setattr(_recipe, "translate", lambda each, real=_recipe.translate: real(each)._replace(result="image"))
    (samples,) = from_dataloader(DataLoader(folder(class_folder), 22, collate_fn=list), "cpu")
    assert type(samples[0][0]) is tv_tensors.Image


class WithIndex(datasets.ImageFolder):
    def __getitem__(self, index):
        return *super().__getitem__(index), index


class Shorter(datasets.ImageFolder):
    def __len__(self):
        return 7


class InBatches(datasets.ImageFolder):
    def __getitems__(self, indices):
        return [self[0] for _ in indices]


class Stream(data.IterableDataset):
    def __iter__(self):
        return iter(range(9))


class Reversed(DataLoader):
    def __iter__(self):
        return reversed(list(super().__iter__()))


def gray(path):
    return Image.open(path).convert("L")


AS_IT_IS = {
    "own __getitem__": lambda root: DataLoader(WithIndex(root, CENTRED), 4, True),
    "own __len__": lambda root: DataLoader(Shorter(root, CENTRED), 4),
    "own __getitems__": lambda root: DataLoader(data.Subset(InBatches(root, CENTRED), [1, 2]), 4),
    "own __iter__": lambda root: Reversed(folder(root), 4),
    "TensorDataset": lambda root: DataLoader(data.TensorDataset(torch.arange(9)), 4, True),
    "IterableDataset": lambda root: DataLoader(Stream(), 4),
    "batch_size is None": lambda root: DataLoader(folder(root), None),
    "loader of its own": lambda root: DataLoader(folder(root, loader=gray), 4),
    "Lambda": lambda root: DataLoader(folder(root, transforms.Compose([*CENTRED.transforms, v2.Lambda(abs)])), 4),
    "different transforms": lambda root: DataLoader(folder(root) + folder(root, SMALLER), 2),
    "files with arrays": lambda root: DataLoader(folder(root) + cifar(), 4),
    "different sizes": lambda root: DataLoader(folder(root, transforms.ToTensor()), 4, collate_fn=list),
    "how list makes": lambda root: [torch.ones(2)],
}


@pytest.mark.parametrize("reason", AS_IT_IS)
def test_anything_else_runs_as_it_is_with_one_line(class_folder, caplog, reason):
    script = AS_IT_IS[reason](class_folder)
    loader = assert_as_wrapped(lambda: script, strict=False, device="auto")
    (line,) = lines(caplog)
    assert reason in line
    assert "\n" not in line
    assert getattr(loader, "dataset", None) is getattr(script, "dataset", None)
    with pytest.raises(ValueError, match=reason):
        from_dataloader(script, strict=True)


@pytest.mark.parametrize("kind", [DataLoader, StatefulDataLoader])
def test_a_loader_that_runs_as_it_is_resumes_too(kind, caplog):
    loader, resumed = (from_dataloader(kind(data.TensorDataset(torch.arange(9)), 2, True)) for _ in range(2))
    seed_all()
    next(batches := iter(loader))
    resumed.load_state_dict(loader.state_dict())
    assert_equal(list(resumed), list(batches))
    assert ("1 batches are loaded and dropped" in lines(caplog)[-1]) == (kind is DataLoader)


@pytest.mark.emulator
def test_on_a_gpu_images_are_made_there_and_all_else_is_moved(class_folder):
    with torch_on_emulator() as framework:
        for dataset in data.Subset(folder(class_folder), range(4)), data.Subset(cifar(), range(4)):
            loader = assert_as_wrapped(lambda each=dataset: DataLoader(each, 4), 1, device="auto", max_memory=1 << 26)
            assert (loader.device, framework._moves[-1]) == (torch.device("cuda:0"), ((4,), "cuda:0"))
            assert framework.cuda.memory_reserved()
        assert "cpu" not in dict(framework._moves).values()
        unknown = DataLoader([{"x": (torch.ones(3), "a")}], 1)
        assert_as_wrapped(lambda: unknown, 1, False, device="cuda")
        assert framework._moves[-1] == ((1, 3), "cuda:0")
        with pytest.raises(ValueError, match="largest batch"):
            from_dataloader(DataLoader(dataset, batch_sampler=[[0]]), max_memory=1 << 26)


@pytest.mark.emulator
def test_a_collate_function_that_fails_on_the_gpu_gets_untouched_samples_on_the_host(class_folder, caplog):
    images = data.Subset(folder(class_folder), range(6))

    def collate(samples):
        samples[0][0].neg_()
        if ((2, 3, 16, 16), "cpu") not in framework._moves:
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        return default_collate(samples)

    with torch_on_emulator() as framework:
        batches = list(from_dataloader(script := DataLoader(images, 2, collate_fn=collate), "cuda"))
        assert [place for shape, place in framework._moves if len(shape) == 4] == ["cpu", "cuda:0"] * 3
        assert_equal(batches, list(script))
    assert ["fails on the GPU (TypeError: can't" in line for line in lines(caplog)] == [True]
