"""The PyTorch plugin under real launchers and trainers."""

import json

import lightning
import numpy as np
import pytest
import timm
import torch
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError
from torchdata.stateful_dataloader import StatefulDataLoader
from torchvision import datasets, transforms

import gpuloader as gl
from gpuloader.plugins.torch import DataLoader
from support.processes import torchrun


@pytest.mark.parametrize("ranks_after", [2, pytest.param(3, marks=pytest.mark.exhaustive)])
def test_a_killed_job_ends_as_if_it_had_never_stopped(small_files, tmp_path, ranks_after):
    def run(name, ranks, *last_step):
        (folder := tmp_path / name).mkdir(exist_ok=True)
        return torchrun(
            ranks, "-m", "support.torchrun_job", small_files[0].parent, folder, *last_step, check=not last_step
        )

    def seen(name, pattern):
        lines = (line for log in (tmp_path / name).glob(pattern) for line in log.read_text().splitlines())
        return sorted(map(json.loads, lines))

    run("whole", 2)
    assert "SIGKILL" in run("killed", 2, 9).stderr
    run("killed", ranks_after)
    whole, killed = (torch.load(tmp_path / name / "weights.pt") for name in ("whole", "killed"))
    torch.testing.assert_close(killed, whole, **{"rtol": 0, "atol": 0} if ranks_after == 2 else {})
    rest = [sample for sample in seen("whole", "seen*") if sample[0] > 7]
    assert seen("killed", "*from 7") == rest
    assert len({label for step, label, _ in rest if step > 10}) == 30


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.seen, self.validated = torch.nn.Linear(1, 1), [], []

    def training_step(self, batch, _):
        self.seen.append((self.current_epoch, batch.tolist()))
        return self.layer(batch[:, None].float()).square().mean()

    def validation_step(self, batch, _):
        self.validated += batch[0][batch[1]].tolist()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 1e-3)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
def test_lightning_resumes_in_mid_epoch_and_at_an_epoch_s_end(tmp_path):
    pipeline = gl.range(11).shuffle().batch(3)

    def fit(start=None, **saving):
        callbacks = [lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, save_top_k=-1, **saving)] if saving else []
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        trainer = lightning.Trainer(
            accelerator="cpu", max_epochs=3, callbacks=callbacks, enable_checkpointing=bool(saving), **quiet
        )
        loaders = DataLoader(pipeline, device="cpu"), DataLoader(gl.range(7).batch(3, pad=True), device="cpu")
        trainer.fit(model := Recorder(), *loaders, ckpt_path=start and tmp_path / f"{start}.ckpt")
        assert model.validated[-7:] == list(range(7))
        return model.seen

    loader = gl.Loader(pipeline, "cpu")
    whole = [(epoch, batch.tolist()) for epoch in range(3) for batch in loader]
    assert fit(filename="{step}", every_n_train_steps=1) == fit(filename="{epoch}") == whole
    for start, steps in ("step=2", 2), ("step=4", 4), ("step=7", 7), ("epoch=0", 4), ("epoch=1", 8):
        assert fit(start) == whole[steps:], start


def test_stateful_dataloader_wraps_it():
    def wrapped(**options):
        return StatefulDataLoader(DataLoader(gl.range(10).shuffle().batch(2), device="cpu"), None, **options)

    loader, states, batches = wrapped(), [], []
    for _ in range(2):
        for batch in loader:
            batches.append(batch.tolist())
            states.append(loader.state_dict())
    for step, end in (1, 5), (6, 10):
        (restored := wrapped()).load_state_dict(states[step])
        assert [batch.tolist() for batch in restored] == batches[step + 1 : end]
    with pytest.raises(RuntimeError, match="num_workers=0"):
        list(wrapped(num_workers=1, multiprocessing_context="spawn"))


def evaluation_loaders(root):
    ops = gl.decode(exif_orientation=False), gl.resize(235, "bicubic"), gl.center_crop(224), gl.normalize()
    ours = DataLoader(gl.image_folder(root).map(*ops).batch(25, layout="NCHW"), channels_last=True, device="cpu")
    steps = transforms.Resize(235, transforms.InterpolationMode.BICUBIC), transforms.CenterCrop(224)
    normalize = transforms.ToTensor(), transforms.Normalize(gl.IMAGENET_MEAN, gl.IMAGENET_STD)
    theirs = torch.utils.data.DataLoader(datasets.ImageFolder(root, transforms.Compose([*steps, *normalize])), 25)
    return ours, theirs


def test_evaluation_batches_equal_torchvision_s(photo_folder):
    ours, theirs = ([tuple(batch) for batch in loader] for loader in evaluation_loaders(photo_folder))
    assert len(ours[0][0]) == 23
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def pretrained(name):
    try:
        weights = hf_hub_download(f"timm/{name}", "model.safetensors")
    except LocalEntryNotFoundError:
        pytest.skip(f"needs the network once, to fetch a model; run .venv/bin/hf download timm/{name}")
    return timm.create_model(name, checkpoint_path=weights).eval()


@pytest.mark.exhaustive
def test_a_pretrained_model_predicts_as_through_torchvision(imagenet):
    model, (ours, theirs) = pretrained("resnet18.a1_in1k"), evaluation_loaders(imagenet[0].parents[1])
    with torch.inference_mode():
        mine, other = (
            torch.cat([torch.stack([model(images).argmax(1), labels], 1) for images, labels in loader])
            for loader in (ours, theirs)
        )
    assert torch.equal(mine, other)
    synsets = np.array(timm.data.ImageNetInfo().label_names())
    assert np.mean(synsets[mine[:, 0]] == np.array(ours.dataset.classes)[mine[:, 1]]) > 0.7
