"""On each of two ranks, scripts with and without from_dataloader see the same and learn the same: IMAGES."""

import os
import sys
import time

import accelerate
import lightning
import timm.data
import torch
from torch.utils.data import DataLoader, DistributedSampler

import gpuloader as gl
from gpuloader.plugins import torch as plugin
from support.lightning_model import Classifier, trainer
from support.scripts import assert_equal, folder, labels, seed_all

images, rank = folder(sys.argv[1]), int(os.environ["RANK"])
accelerator = accelerate.Accelerator(cpu=True)


def unchanged(loader):
    return loader


def fast(loader):
    return plugin.from_dataloader(loader, "cpu", strict=True)


def gathered(values):
    torch.distributed.all_gather_object(everyone := [None, None], values)
    return everyone


def train(loader):
    torch.manual_seed(0)
    model = torch.nn.parallel.DistributedDataParallel(Classifier())
    optimizer, losses = torch.optim.SGD(model.parameters(), 0.02), []
    for epoch in range(6):
        loader.sampler.set_epoch(epoch)
        seen, total = [], 0.0
        for inputs, targets in loader:
            optimizer.zero_grad()
            (loss := torch.nn.functional.cross_entropy(model(inputs), targets)).backward()
            optimizer.step()
            seen, total = [*seen, *targets.tolist()], total + loss.item()
        assert seen == list(loader.sampler)[: len(seen)] and len(seen) >= 8
        losses.append(total)
    return losses, dict(model.state_dict())


def with_a_distributed_sampler(wrap):
    losses, weights = train(wrap(DataLoader(images, 4, sampler=DistributedSampler(images))))
    assert losses[-1] < losses[0]
    return weights


def with_accelerate(wrap):
    seed_all(rank)
    loader, seen = wrap(DataLoader(images, 4, True)), []
    for _ in range(2):
        seen.append([accelerator.gather_for_metrics(targets).tolist() for _, targets in loader])
        assert sorted(label for batch in seen[-1] for label in batch) == list(range(22))
    rest = list(accelerate.skip_first_batches(loader, 1))
    assert not hasattr(loader, "stats") or loader.stats()["batches"] == 3 + 3 + 2
    return len(loader), seen, labels(loader), rest


def with_lightning(wrap, in_hook):
    def make():
        return wrap(DataLoader(images, 4, True))

    torch.manual_seed(0)
    model, fitter = Classifier(), trainer(max_epochs=2, devices=2, strategy="ddp")
    if in_hook:
        model.train_dataloader = make
    fitter.fit(model, None if in_hook else make())
    assert wrap is unchanged or fitter.train_dataloader.stats()["batches"] == 6
    assert sorted(label for own in gathered(labels(model.seen[:3])) for batch in own for label in batch) == [*range(22)]
    return model.seen


def with_fabric(wrap):
    loader = wrap(DataLoader(images, 4, True))
    return [list(loader), list(loader)]


assert_equal(with_a_distributed_sampler(fast), with_a_distributed_sampler(unchanged))

recipe = {"auto_augment": "rand-m9-mstd0.5-inc1", "re_prob": 0.25, "num_aug_repeats": 3, "device": torch.device("cpu")}
train(fast(timm.data.create_loader(timm.data.ImageDataset(sys.argv[1]), 16, 4, True, distributed=True, **recipe)))

expected = with_accelerate(accelerator.prepare)
assert_equal(with_accelerate(lambda loader: accelerator.prepare(fast(loader))), expected)
assert_equal(with_accelerate(lambda loader: fast(accelerator.prepare(loader))), expected)
assert_equal(with_accelerate(lambda loader: accelerator.prepare(fast(accelerator.prepare(fast(loader))))), expected)

padded = accelerator.prepare(plugin.DataLoader(gl.range(11).batch(4, pad=True), device="cpu"))
numbers, valid = map(torch.cat, zip(*map(accelerator.gather_for_metrics, padded), strict=True))
assert sorted(numbers[valid].tolist()) == list(range(11))

expected = with_lightning(unchanged, False)
assert_equal([with_lightning(fast, in_hook) for in_hook in (False, True)], [expected] * 2)

(fabric := lightning.Fabric(accelerator="cpu", strategy="ddp", devices=2)).launch()
expected = with_fabric(fabric.setup_dataloaders)
assert_equal(with_fabric(lambda loader: fabric.setup_dataloaders(fast(loader))), expected)
assert_equal(with_fabric(lambda loader: fast(fabric.setup_dataloaders(loader))), expected)

accelerator.wait_for_everyone()
print(f"rank {rank} agrees", flush=True)
accelerator.end_training()
# Gloo's threads outlive the group, and abort the process if they still need the GIL when Python exits.
time.sleep(0.5)
