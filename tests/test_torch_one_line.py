"""from_dataloader against the loader that it wraps: samplers, draws, options and saved states."""

import itertools
import json
import pickle

import numpy as np
import pytest
import torch
from PIL import Image
from timm.data import FastCollateMixup
from timm.data.distributed_sampler import OrderedDistributedSampler, RepeatAugSampler
from timm.data.loader import MultiEpochsDataLoader
from torch.utils import data
from torch.utils.data import DataLoader
from torchvision import datasets

import gpuloader as gl
from gpuloader.plugins.torch import from_dataloader
from support import jpegs
from support.running import loader_threads
from support.scripts import CENTRED, RANDOM, assert_as_wrapped, assert_equal, epochs, folder, labels, lines, seed_all
from support.states import assert_refuses_spoilt


def generator():
    return torch.Generator().manual_seed(3)


class Eager:
    """A batch sampler without len that draws in iter()."""

    def __iter__(self):
        return iter(torch.randperm(22).split([1, 9, 4, 8]))


class FromNumPy:
    def __iter__(self):
        yield from np.random.permutation(22)


ORDERS = {
    "in order": lambda images: DataLoader(images, 5),
    "shuffled": lambda images: DataLoader(images, 5, True, drop_last=True),
    "own generator": lambda images: DataLoader(images, 5, True, generator=generator()),
    "weighted": lambda images: DataLoader(images, 5, sampler=data.WeightedRandomSampler(range(22), 17)),
    "some": lambda images: DataLoader(images, 2, sampler=data.SubsetRandomSampler(torch.tensor([3, -1, 8, 0, -22]))),
    "distributed": lambda images: DataLoader(images, 3, sampler=data.DistributedSampler(images, 3, 1)),
    "ordered": lambda images: DataLoader(images, 3, sampler=OrderedDistributedSampler(images, 3, 2)),
    "repeated": lambda images: DataLoader(images, 3, sampler=RepeatAugSampler(images, 2, 1)),
    "uneven": lambda images: DataLoader(images, batch_sampler=Eager()),
    "multi-epochs": lambda images: MultiEpochsDataLoader(images, 5, True),
    "multi-epochs, distributed": lambda images: MultiEpochsDataLoader(
        images, 3, sampler=data.DistributedSampler(images, 2, 1)
    ),
    "workers": lambda images: DataLoader(images, batch_sampler=Eager(), num_workers=1),
    "persistent workers": lambda images: DataLoader(images, 5, True, num_workers=1, persistent_workers=True),
}
forks = pytest.mark.filterwarnings("ignore:.*fork")


@forks
@pytest.mark.parametrize("order", ORDERS)
def test_batches_are_the_wrapped_loader_s_epoch_after_epoch(class_folder, order, caplog):
    assert_as_wrapped(lambda: ORDERS[order](folder(class_folder)), 3)
    assert not lines(caplog)


@forks
@pytest.mark.parametrize("workers", [0, 1])
def test_loaders_side_by_side_and_unused_iterators_draw_as_pytorch_s(class_folder, workers):
    def run(wrap):
        one, other = (wrap(DataLoader(folder(class_folder), 8, True, num_workers=workers)) for _ in range(2))
        seed_all()
        iter(one)
        return list(zip(one, other, strict=True)), torch.rand(1)

    assert_equal(run(lambda loader: from_dataloader(loader, "cpu")), run(lambda loader: loader))


def test_set_epoch_on_the_script_s_sampler_decides_the_order(class_folder):
    sampler = data.DistributedSampler(images := folder(class_folder), 2, 1)
    loader = from_dataloader(DataLoader(images, 11, sampler=sampler), "cpu")
    for epoch in 4, 1, 4:
        sampler.set_epoch(epoch)
        assert labels(loader) == [list(sampler)]
    loader.set_epoch(7)
    assert (sampler.epoch, labels(loader)) == (7, [list(sampler)])


def test_an_endless_sampler_is_read_only_a_little_ahead(class_folder):
    asked = itertools.count()
    loader = from_dataloader(DataLoader(folder(class_folder), 2, sampler=(each % 22 for each in asked)), "cpu")
    assert sum(labels(itertools.islice(loader, 15)), []) == [each % 22 for each in range(30)]  # noqa: RUF017
    assert next(asked) < 50
    assert not loader_threads()
    with pytest.raises(TypeError, match="len"):
        len(loader)


def test_a_multi_epochs_loader_goes_on_where_a_loop_left_it(class_folder):
    def run(loader):
        seed_all()
        return [labels(itertools.islice(loader, count)) for count in (2, 9, 1, 9)]

    ours, theirs = (MultiEpochsDataLoader(folder(class_folder), 5, True) for _ in range(2))
    assert run(from_dataloader(ours, "cpu")) == run(theirs)


def test_a_look_at_a_batch_does_not_end_the_running_epoch(class_folder):
    loader = from_dataloader(DataLoader(folder(class_folder), 8), "cpu")
    assert [(len(batch[1]), next(iter(loader))[1][0].item()) for batch in loader] == [(8, 0), (8, 0), (6, 0)]


@pytest.mark.parametrize(
    ("batch", "error", "text"),
    [([0, 22], IndexError, "index 22.*22 samples"), ([0.0], TypeError, "integer"), ([], ValueError, "without indices")],
)
def test_wrong_indices_raise(class_folder, batch, error, text):
    with pytest.raises(error, match=text):
        list(from_dataloader(DataLoader(folder(class_folder), batch_sampler=[batch]), "cpu"))


class Repeats:
    def __init__(self, rank):
        self.rank = rank

    def __iter__(self):
        return iter([5] * 4)


@pytest.mark.parametrize("persistent", [False, True])
def test_draws_differ_between_repeats_epochs_and_ranks_and_follow_the_seed(class_folder, persistent):
    def crops(rank=0, torch_seed=0, **options):
        workers = {"num_workers": 1, "persistent_workers": True} if persistent else {}
        script = DataLoader(folder(class_folder, RANDOM), 2, sampler=Repeats(rank), **workers)
        run = epochs(from_dataloader(script, "cpu", **options), seed=torch_seed)
        return [image.numpy().tobytes() for epoch in run for images, _ in epoch for image in images]

    assert len({*crops(), *crops(rank=1), *crops(torch_seed=1), *crops(seed=1), *crops(rank=1, seed=1)}) >= 38
    assert crops() == crops()
    assert crops(seed=1) == crops(seed=1, torch_seed=1)


def test_its_attributes_are_the_script_s_and_the_script_s_loader_is_left_alone(class_folder):
    script = DataLoader(folder(class_folder), 5, True, num_workers=2, drop_last=True, persistent_workers=True)
    script.name = "train"
    before = dict(vars(script))
    loader = from_dataloader(script, "cpu")
    assert len(list(loader)) == len(loader) == 4
    assert vars(script) == before
    assert isinstance(loader, DataLoader)
    for name in "dataset", "sampler", "batch_sampler", "batch_size", "drop_last", "collate_fn", "num_workers", "name":
        assert getattr(loader, name) is getattr(script, name)
    assert from_dataloader(loader) is loader
    assert from_dataloader(loader, "cpu", fields=None).dataset is script.dataset
    assert (loader.device, loader.stats()["images"], loader.mixup_enabled) == (torch.device("cpu"), 20, False)
    assert_equal(epochs(pickle.loads(pickle.dumps(loader))), epochs(loader))
    loader.collate_fn = len
    assert list(loader) == [5] * 4


def test_options(class_folder):
    script = DataLoader(folder(class_folder), 11)
    loader = assert_as_wrapped(lambda: script, channels_last=True, threads=1, max_memory=1 << 30)
    images, _ = next(batches := iter(loader))
    assert images.is_contiguous(memory_format=torch.channels_last)
    loader.close()
    assert not loader_threads()
    assert list(batches) == []
    batch = next(iter(from_dataloader(script, "cpu", trace=True, fields={"labels": "label", "box": "crop"})))
    assert (batch["labels"].tolist(), batch["box"][0].tolist()) == (list(range(11)), [4, 14, 16, 16])
    with pytest.raises(ValueError, match="DistributedSampler"):
        from_dataloader(script, world_size=2)
    with pytest.raises(ValueError, match="on_error"):
        from_dataloader(script, on_error="ignore")
    with pytest.raises(TypeError, match="got a ImageFolder"):
        from_dataloader(script.dataset)
    with pytest.raises(TypeError, match=r"no option 'num_workers'.*threads="):
        from_dataloader(script, num_workers=2)


def past_errors(loader):
    """The batches of a loop that catches errors, with None for each of those."""
    batches = iter(loader)
    for _ in range(50):
        try:
            yield next(batches)
        except StopIteration:
            return
        except (OSError, KeyError, gl.SampleError):
            yield None


@pytest.mark.parametrize("fast", [True, False])
def test_an_error_costs_only_its_batch(class_folder, fast):
    transform = CENTRED if fast else lambda image: CENTRED(image)
    images = folder(
        class_folder, transform, target_transform={each: each for each in range(22) if each != 13}.__getitem__
    )
    for row in 0, 6, 8, 21:
        images.samples[row] = "absent.jpg", row
    script = DataLoader(images, 2)
    expected = list(past_errors(script))
    assert [step for step, batch in enumerate(expected) if batch is None] == [0, 3, 4, 6, 10]
    assert_equal(list(past_errors(loader := from_dataloader(script, "cpu", strict=fast))), expected)
    assert loader.state_dict()["epoch"] == 1
    assert not loader_threads()


@pytest.mark.parametrize("fast", [True, False])
def test_a_state_counts_a_failed_batch_only_once_the_loop_has_gone_on(class_folder, caplog, fast):
    images = folder(class_folder, CENTRED if fast else lambda image: CENTRED(image))
    images.samples[5] = images.samples[17] = "absent.jpg", 5
    loader, resumed = (from_dataloader(DataLoader(images, 4), "cpu") for _ in range(2))
    states = [loader.state_dict() for _ in itertools.islice(past_errors(loader), 3)]
    assert [state["step"] for state in states] == [1, 1, 3]
    resumed.load_state_dict(states[2])
    assert [batch and batch[1].tolist() for batch in past_errors(resumed)] == [[12, 13, 14, 15], None, [20, 21]]
    assert not (fast and lines(caplog))


def test_a_wrong_index_costs_only_its_batch(class_folder):
    batches = iter(from_dataloader(DataLoader(folder(class_folder), batch_sampler=[[22], [1], [2]]), "cpu"))
    with pytest.raises(IndexError):
        next(batches)
    assert labels(batches) == [[1], [2]]


def test_odd_files_fare_as_in_the_script_s_loader(class_folder, tmp_path, caplog):
    images, noise = folder(class_folder), jpegs.noise(32, 32)
    (cut,) = jpegs.write(tmp_path, [jpegs.encode(noise)[:-300] + b"\xff\xd9"])
    Image.fromarray(np.dstack([noise, noise[..., 0]])).save(tmp_path / "alpha.png")
    Image.fromarray(noise[..., 0] * np.uint16(16)).save(tmp_path / "deep.png")
    images.samples[:3] = [(str(path), 0) for path in (cut, tmp_path / "alpha.png", tmp_path / "deep.png")]
    assert_as_wrapped(lambda: DataLoader(images, 11))
    assert [("transparent" in line, "clips" in line) for line in lines(caplog)] == [(True, False), (False, True)]


@pytest.mark.parametrize("kind", [DataLoader, MultiEpochsDataLoader])
def test_bad_files_are_skipped_and_a_state_counts_their_steps(class_folder, caplog, kind):
    def make():
        images = folder(class_folder, RANDOM, target_transform=lambda label: -label)
        for row in 0, 1, 2, 6, 7, 8, 9, 20, 21:
            images.samples[row] = "absent.jpg", row
        return from_dataloader(kind(images, 2), "cpu", on_error="skip", seed=1, strict=True)

    loader = make()
    batches, states = zip(*((batch, loader.state_dict()) for batch in loader), strict=True)
    assert labels(batches) == [[-3], [-4, -5], *([-row, -row - 1] for row in range(10, 20, 2))]
    assert ([state["step"] for state in states], len(loader.errors)) == ([2, 3, 6, 7, 8, 9, 10], 9)
    assert labels(loader) == labels(batches)
    for step in 0, 1, 2, 6:
        (resumed := make()).load_state_dict(states[step])
        assert_equal(tuple(resumed), batches[step + 1 :])
    assert all("bad sample" in line for line in lines(caplog))


def test_skipping_is_refused_where_batches_must_be_even(class_folder):
    with pytest.raises(ValueError, match="only even batches"):
        from_dataloader(DataLoader(folder(class_folder), 2, collate_fn=FastCollateMixup()), "cpu", on_error="skip")


def test_a_bad_file_is_replaced_by_one_of_the_sampler_s_with_its_own_label(class_folder):
    images = folder(class_folder, target_transform=str)
    images.samples[4] = "absent.jpg", 4
    script = DataLoader(images, 1, sampler=[4, 6, 4, 9])
    with pytest.raises(gl.SampleError, match=r"absent\.jpg"):
        list(from_dataloader(script, "cpu"))
    loader = from_dataloader(script, "cpu", on_error="replace")
    batches = list(loader)
    assert len(batches) == 4
    for image, (label,) in batches:
        assert label in "69"
        assert torch.equal(image[0], images[int(label)][0])
    assert [error.index for error in loader.errors] == [4]


@pytest.mark.parametrize("order", ORDERS)
def test_a_state_resumes_in_mid_epoch_and_between_epochs(class_folder, order, caplog):
    def make():
        return from_dataloader(ORDERS[order](folder(class_folder, RANDOM)), "cpu")

    def start(loader, epoch):
        if hasattr(loader.sampler, "set_epoch"):
            loader.sampler.set_epoch(epoch)
        return loader

    seed_all()
    list(start(loader := make(), 0))
    states = [json.dumps(loader.state_dict())]
    batches = [(batch, states.append(json.dumps(loader.state_dict())))[0] for batch in start(loader, 1)]
    for step in range(len(batches)):
        seed_all(9)
        (resumed := make()).load_state_dict(json.loads(states[step]))
        untouched = torch.get_rng_state()
        assert_equal(list(start(resumed, 1)), batches[step:])
        assert torch.equal(torch.get_rng_state(), untouched)
        assert (resumed.state_dict()["epoch"], resumed.stats()["batches"]) == (2, len(batches) - step)
    assert not lines(caplog)


def noisy(samples):
    images, targets = data.default_collate(samples)
    return images + torch.rand(1), targets


@pytest.mark.parametrize("steps", [1, 2])
@pytest.mark.parametrize("seeded", [False, True])
def test_later_epochs_are_exact_with_the_script_s_generator_or_with_seeds(class_folder, steps, seeded):
    def make():
        own = generator() if seeded else None
        script = DataLoader(folder(class_folder, RANDOM), 11, True, collate_fn=noisy, generator=own)
        return from_dataloader(script, "cpu", **{"seed": 1} if seeded else {})

    list(loader := make())
    list(itertools.islice(batches := iter(loader), steps))
    state, random_state = loader.state_dict(), torch.get_rng_state()
    expected = [*batches, *loader, *loader]
    (resumed := make()).load_state_dict(state)
    if not seeded:
        torch.set_rng_state(random_state)
    assert_equal([batch for _ in range(4 - steps) for batch in resumed], expected)


@pytest.mark.parametrize(
    ("sampler", "rank", "told"),
    [
        (lambda images, rank: FromNumPy(), 0, True),
        (lambda images, rank: data.RandomSampler(images), 1, True),
        (lambda images, rank: data.DistributedSampler(images, 2, rank), 1, False),
    ],
)
def test_an_order_that_cannot_be_repeated_is_reported(class_folder, caplog, monkeypatch, sampler, rank, told):
    images = folder(class_folder)
    seed_all()
    next(iter(loader := from_dataloader(DataLoader(images, 2, sampler=sampler(images, 0)), "cpu")))
    state = loader.state_dict()
    monkeypatch.setenv("RANK", str(rank)), monkeypatch.setenv("WORLD_SIZE", "2")
    resumed = from_dataloader(script := DataLoader(images, 2, sampler=sampler(images, rank)), "cpu")
    resumed.load_state_dict(state)
    rest = labels(resumed)
    assert ["does not repeat the saved epoch's order" in line for line in lines(caplog)] == [True] * told
    assert len(rest) == 10 if told else rest == labels(script)[1:]
    with pytest.raises(ValueError, match="from_dataloader"):
        resumed.load_state_dict(gl.Loader(gl.range(1), "cpu").state_dict())


def test_a_malformed_part_of_a_state_is_named(class_folder):
    images = folder(class_folder)
    loader, other = (
        from_dataloader(DataLoader(images, 2, sampler=data.DistributedSampler(images, 2, 0)), "cpu") for _ in range(2)
    )
    other.set_epoch(3)
    next(iter(other))
    assert_refuses_spoilt(loader, state := other.state_dict())
    with pytest.raises(ValueError, match="generators"):
        loader.load_state_dict(state | {"generators": [state["generators"][0][:40]]})
    assert loader.sampler.epoch == 0


def test_the_same_seed_repeats_an_epoch_s_augmentation(photo_folder):
    loader, results = from_dataloader(DataLoader(datasets.ImageFolder(photo_folder, RANDOM), 23), "cpu"), []
    for seed in 0, None, 0:
        if seed is not None:
            torch.manual_seed(seed)
        results += [images for images, _ in loader]
    assert torch.equal(results[0], results[2]) and not torch.equal(results[0], results[1])
    assert len(iter(loader)) == 1
