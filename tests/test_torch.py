import numpy as np
import pytest
import torch

import gpuloader as gl
from gpuloader.plugins.torch import DataLoader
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
    monkeypatch.setattr(loader._loader._backend, "hand_over", made.append)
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
