"""Both PyTorch loaders under torchrun, Accelerate, Lightning and Hugging Face's Trainer."""

import accelerate
import lightning
import pytest
import torch
import transformers
from torch.utils import data

import gpuloader as gl
from gpuloader.plugins.torch import DataLoader, from_dataloader
from support.lightning_model import Classifier, trainer
from support.processes import torchrun
from support.scripts import RANDOM, assert_equal, epochs, folder, labels, seed_all

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


@pytest.fixture(autouse=True)
def accelerate_starts_anew():
    def reset():
        accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
        accelerate.state.GradientState._reset_state()

    reset()
    yield
    reset()


def test_two_ranks_see_and_learn_what_they_would_without_the_line(class_folder):
    assert torchrun(2, "-m", "support.one_line_job", class_folder).stdout.count("agrees") == 2


@pytest.mark.parametrize("skipped", [0, 2, 4])
def test_skip_first_batches_on_a_pipeline_makes_only_the_rest(skipped):
    loader, whole = (DataLoader(gl.range(7).shuffle().batch(2), device="cpu") for _ in range(2))
    loader.set_epoch(3), whole.set_epoch(3)
    rest = accelerate.skip_first_batches(loader, skipped)
    assert_equal(list(rest), expected := list(whole)[skipped:])
    assert loader.stats()["batches"] == len(expected)
    assert len(rest) == len(expected)
    assert_equal(list(loader), list(whole))


def test_skipped_batches_cannot_be_divided_afterwards():
    rest = accelerate.skip_first_batches(DataLoader(gl.range(8).batch(2), device="cpu"), 1)
    assert from_dataloader(rest) is rest
    with pytest.raises(RuntimeError, match=r"prepare\(\) first"):
        list(accelerate.data_loader.prepare_data_loader(rest, num_processes=2, process_index=0))


@pytest.mark.parametrize("prepared", [False, True])
@pytest.mark.parametrize("known", [False, True])
def test_skip_first_batches_after_from_dataloader_gives_the_rest_of_the_epoch(class_folder, prepared, known):
    def make():
        images = folder(class_folder, RANDOM) if known else list(folder(class_folder))
        loader = from_dataloader(data.DataLoader(images, 4, True), "cpu", channels_last=True)
        return accelerate.Accelerator(cpu=True).prepare(loader) if prepared else loader

    rest = accelerate.skip_first_batches(loader := make(), 2)
    assert_equal(batches := epochs(rest, 1)[0], epochs(make(), 1)[0][2:])
    assert (len(rest), len(rest.dataset), loader.stats()["batches"]) == (4, 22, 4 * known)
    assert batches[0][0].is_contiguous(memory_format=torch.channels_last)


def test_a_prepared_loader_resumes_and_ends_gradient_accumulation(class_folder):
    accelerator = accelerate.Accelerator(cpu=True)

    def make():
        images = folder(class_folder, RANDOM)
        script = data.DataLoader(images, 8, sampler=data.DistributedSampler(images, 1, 0))
        return accelerator.prepare(from_dataloader(script, "cpu"))

    loader, resumed = make(), make()
    assert [accelerator.gradient_state.end_of_dataloader for _ in loader] == [False, False, True]
    next(batches := iter(loader))
    resumed.load_state_dict(loader.state_dict())
    assert_equal(list(resumed), list(batches))
    assert labels(resumed) == labels(loader)


def test_a_prepared_loader_resumes_past_batches_that_are_all_bad(class_folder):
    def make():
        images = folder(class_folder)
        images.samples[4:9] = [("absent.jpg", 0)] * 5
        prepared = accelerate.Accelerator(cpu=True).prepare(data.DataLoader(images, 4))
        return from_dataloader(prepared, "cpu", on_error="skip", strict=True)

    loader = make()
    batches, states = zip(*((batch, loader.state_dict()) for batch in loader), strict=True)
    assert ([len(batch[1]) for batch in batches], [state["step"] for state in states]) == (
        [4, 3, 4, 4, 2],
        [1, 3, 4, 5, 0],
    )
    (resumed := make()).load_state_dict(states[1])
    assert labels(resumed) == labels(batches[2:])


@pytest.mark.parametrize("follows_set_epoch", [False, True])
def test_lightning_trains_as_without_the_line_and_resumes(class_folder, tmp_path, follows_set_epoch):
    def fit(wrap=from_dataloader, start=None, **saving):
        seed_all()
        images, generator = folder(class_folder), torch.Generator().manual_seed(0)
        order = (
            data.DistributedSampler(images, 1, 0)
            if follows_set_epoch
            else data.RandomSampler(images, False, None, generator)
        )
        callbacks = [lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, save_top_k=-1, **saving)] if saving else []
        loader, model = wrap(data.DataLoader(images, 6, sampler=order)), Classifier()
        trainer(*callbacks, max_epochs=3).fit(model, loader, ckpt_path=start and tmp_path / f"{start}.ckpt")
        return model.seen

    whole = fit(lambda loader: loader)
    assert_equal([fit(filename="{step}", every_n_train_steps=1), fit(filename="{epoch}")], [whole] * 2)
    for start, steps in ("step=2", 2), ("step=4", 4), ("step=7", 7):
        assert_equal(fit(start=start), whole[steps:])
    # Lightning loads no loader's state from a checkpoint of an epoch's end.
    assert_equal(fit(start="epoch=1"), whole[8:] if follows_set_epoch else fit(lambda loader: loader, "epoch=1"))


def test_lightning_predicts_every_sample(class_folder):
    loader = from_dataloader(data.DataLoader(folder(class_folder), 6, drop_last=True), "cpu")
    assert torch.cat(trainer().predict(Classifier(), loader)).tolist() == list(range(22))
    assert (loader.stats()["images"], len(loader)) == (22, 3)


class LoaderTrainer(transformers.Trainer):
    """As docs/pytorch.md has it."""

    def get_train_dataloader(self):
        return self.accelerator.prepare(self.train_dataset)

    def get_eval_dataloader(self, eval_dataset=None):
        return self.accelerator.prepare(self.eval_dataset if eval_dataset is None else eval_dataset)


@pytest.mark.parametrize("kind", ["pipeline", "script"])
def test_hugging_face_s_trainer_trains_evaluates_and_resumes(class_folder, tmp_path, kind):
    def loader():
        fields = {"pixel_values": "image", "labels": "label"}
        if kind == "script":
            sampler = data.DistributedSampler(images := folder(class_folder), 1, 0)
            return from_dataloader(data.DataLoader(images, 6, sampler=sampler), "cpu", fields=fields)
        crops = gl.image_folder(class_folder).shuffle().map(gl.decode(), gl.center_crop(16), gl.normalize())
        return DataLoader(crops.batch(6, layout="NCHW"), fields=fields, device="cpu")

    def run(start=None):
        torch.manual_seed(0)
        config = transformers.ResNetConfig(embedding_size=16, hidden_sizes=[32], depths=[1], num_labels=22)
        options = {"num_train_epochs": 4, "learning_rate": 0.01, "save_steps": 6, "use_cpu": True, "disable_tqdm": True}
        fitter = LoaderTrainer(
            transformers.ResNetForImageClassification(config),
            transformers.TrainingArguments(tmp_path, **options),
            train_dataset=(train := loader()),
            eval_dataset=loader(),
            compute_metrics=lambda result: {"labels": len(set(result.label_ids))},
        )
        before = fitter.evaluate()
        fitter.train(start and str(tmp_path / start))
        after = fitter.evaluate()
        assert after["eval_loss"] < before["eval_loss"]
        assert (after["eval_labels"], train.stats()["batches"]) == (22, 10 if start else 16)
        return dict(fitter.model.state_dict())

    whole = run()
    assert_equal(run("checkpoint-6"), whole)
