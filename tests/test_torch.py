import pickle

import numpy as np
import pytest
import torch

import gpuloader as gl
from gpuloader.plugins.torch import DataLoader
from gpuloader.plugins.torch._devices import own_gpu
from support import REAL_GPU, slow_consumer
from support.reference import assert_same
from support.running import load, loader_threads

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.fixture
def pipeline(small_files):
    return gl.image_files(small_files, range(11)).shuffle().map(gl.decode(), gl.random_resized_crop(16))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", ["uint8", "float32", "float16", "bfloat16"])
def test_tensors_equal_the_loader_s_arrays(pipeline, device, dtype):
    batched = (pipeline if dtype == "uint8" else pipeline.map(gl.normalize(dtype=dtype))).batch(5, layout="NCHW")
    loader = DataLoader(batched, device=device, seed=2)
    assert len(loader) == 3
    for (images, labels), expected in zip(list(loader), load(batched, "cpu", seed=2), strict=True):
        assert (images.dtype, images.device, images.is_contiguous()) == (getattr(torch, dtype), loader.device, True)
        assert (labels.dtype, labels.shape, labels.device.type) == (torch.int64, (len(images),), device)
        assert_same(images.float().cpu().numpy(), expected["image"].astype(np.float32))
        assert_same(labels.cpu().numpy(), expected["label"])


def test_tensors_share_the_loader_s_memory(pipeline, monkeypatch):
    loader, made = DataLoader(pipeline.batch(4), device="cpu"), []
    monkeypatch.setattr(loader._loader._started().maker.backend, "hand_over", made.append)
    images, _ = next(iter(loader))
    assert images.data_ptr() == made[0].fields["image"].ctypes.data
    assert not loader_threads()


def test_fields(pipeline, small_files):
    def first(definition, **options):
        return next(iter(DataLoader(definition.batch(4), device="cpu", **options)))

    flipped, crop = first(pipeline, trace=True, fields=("flipped", "crop"))
    assert (flipped.dtype, crop.shape) == (torch.bool, (4, 4))
    assert list(first(pipeline, fields=None)) == ["image", "label"]
    assert list(first(gl.image_files(small_files).map(gl.decode(), gl.center_crop(4)))) == ["image"]
    with pytest.raises(ValueError, match=r"'labels'.*\('image', 'label'\)"):
        first(pipeline, fields=("image", "labels"))


def test_epochs(pipeline):
    with DataLoader(pipeline.batch(11), device="cpu") as loader:
        first, second = (next(iter(loader))[1].tolist() for _ in range(2))
        loader.set_epoch(0)
        assert next(iter(loader))[1].tolist() == first != second
        assert loader.stats()["images"] == 33


def test_auto_follows_pytorch(pipeline):
    assert DataLoader(pipeline).device.type == ("cuda" if torch.cuda.is_available() and REAL_GPU else "cpu")


@pytest.mark.gpu
@pytest.mark.parametrize("own_stream", [False, True])
def test_a_slow_consumer_sees_every_batch_intact(tmp_path, own_stream):
    pipeline, sums = slow_consumer.pipeline(tmp_path), []
    with torch.cuda.stream(torch.cuda.Stream() if own_stream else None):
        for (images,) in DataLoader(pipeline, device="cuda", fields=("image",)):
            torch.cuda._sleep(20_000_000)
            sums.append((images.flatten() * torch.arange(1, images.numel() + 1, device="cuda")).sum() % 2**32)
    torch.cuda.synchronize()
    assert [int(value) for value in sums] == slow_consumer.expected_checksums(pipeline)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("variant", ["NCHW", "NHWC", "function"])
def test_channels_last(pipeline, device, variant):
    batched = pipeline.batch(5, layout="NHWC" if variant == "NHWC" else "NCHW")
    loader = DataLoader(batched.map(dict) if variant == "function" else batched, True, device=device)
    for (images, _), expected in zip(loader, load(pipeline.batch(5, layout="NCHW"), "cpu"), strict=True):
        assert images.is_contiguous(memory_format=torch.channels_last)
        assert_same(images.cpu().numpy(), expected["image"])
    with pytest.raises(ValueError, match="NCHW or NHWC"):
        DataLoader(pipeline.batch(5, layout="HWCN"), channels_last=True)


def test_what_training_scripts_ask_of_a_loader(pipeline):
    loader = DataLoader(pipeline.batch(2, pad=True), device="cpu", rank=1, world_size=2)
    assert (len(loader), len(loader.dataset), len(loader.sampler), loader.batch_size) == (3, 11, 6, 2)
    epochs = [[labels.tolist() for _, labels, _ in loader] for _ in range(2)]
    loader.sampler.set_epoch(0)
    batches = iter(loader)
    assert next(batches)[1].tolist() == epochs[0][0] != epochs[1][0]
    restored = DataLoader(pipeline.batch(2, pad=True), device="cpu", rank=1, world_size=2)
    restored.load_state_dict(loader.state_dict())
    for other in restored, pickle.loads(pickle.dumps(restored)):
        assert [labels.tolist() for _, labels, _ in other] == epochs[0][1:]
    assert [valid.tolist() for _, _, valid in batches] == [[True, True], [True, False]]


def test_ranks_follow_the_launcher_also_if_it_starts_later(monkeypatch):
    loader = DataLoader(gl.range(12).shuffle().batch(2), device="cpu")
    order = torch.cat(list(loader)).tolist()
    loader.set_epoch(0)
    monkeypatch.setenv("RANK", "2")
    monkeypatch.setenv("WORLD_SIZE", "3")
    assert (len(loader), torch.cat(list(loader)).tolist()) == (2, order[2::3])
    assert len(DataLoader(gl.range(12).batch(2), device="cpu", world_size=1)) == 6


@pytest.mark.parametrize(("current", "local_rank", "expected"), [(0, 1, 1), (0, 5, 0), (1, 0, 1)])
def test_the_gpu_is_the_current_one_or_torchrun_s(monkeypatch, current, local_rank, expected):
    monkeypatch.setenv("LOCAL_RANK", str(local_rank))
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: current)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert own_gpu() == expected


def test_any_structure_and_text_come_through():
    pipeline = gl.from_tensor_slices(({"x": np.eye(2)}, ["a", "b"])).batch(2)
    ((fields, names),) = DataLoader(pipeline, device="cpu")
    assert (fields["x"].tolist(), names) == ([[1, 0], [0, 1]], ["a", "b"])


def test_a_bad_file_raises_its_own_error():
    with pytest.raises(gl.SampleError, match=r"absent\.jpg: No such file"):
        next(iter(DataLoader(gl.image_files(["absent.jpg"]).map(gl.decode()), device="cpu")))


@pytest.mark.parametrize("device", DEVICES)
def test_autograd_may_hold_batches_until_backward(pipeline, device):
    batched = pipeline.repeat(8).map(gl.normalize()).batch(2)
    loader = DataLoader(batched, device=device)
    weight = torch.ones((), dtype=torch.float32, device=loader.device, requires_grad=True)
    sum((images * weight).square().sum() for images, _ in loader).backward()
    expected = 2 * sum(np.square(batch["image"], dtype=np.float64).sum() for batch in load(batched, "cpu"))
    assert weight.grad.item() == pytest.approx(expected, rel=1e-4)


@pytest.mark.gpu
def test_a_consumer_whose_stream_is_unknown_is_drained(tmp_path):
    """TensorFlow's rule for reusing buffers, for machines that lack TensorFlow."""
    from gpuloader.backends.cuda.allocator import RecyclingAllocator

    pipeline, sums, stream = slow_consumer.pipeline(tmp_path), [], torch.cuda.Stream()

    class Drained(gl.Loader):
        def _allocator(self, gpu, spares):
            return RecyclingAllocator(gpu, spares, stream.synchronize)

    with torch.cuda.stream(stream):
        for batch in Drained(pipeline, "cuda"):
            images = torch.from_dlpack(batch["image"].__dlpack__())
            torch.cuda._sleep(20_000_000)
            sums.append((images.flatten() * torch.arange(1, images.numel() + 1, device="cuda")).sum() % 2**32)
    torch.cuda.synchronize()
    assert [int(value) for value in sums] == slow_consumer.expected_checksums(pipeline)


def test_bad_samples_are_skipped(small_files):
    images = gl.image_files(["absent.jpg"] * 3 + small_files[:3], range(6)).map(gl.decode(), gl.center_crop(4))
    loader = DataLoader(images.batch(2), channels_last=True, device="cpu", on_error="skip")
    assert [(len(inputs), labels.tolist()) for inputs, labels in loader] == [(1, [3]), (2, [4, 5])]
    assert (len(loader), len(loader.errors)) == (3, 3)
