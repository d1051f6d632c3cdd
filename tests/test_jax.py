import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import gpuloader as gl
from gpuloader.plugins.jax import DataLoader, _Copier
from support import slow_consumer
from support.processes import free_ports, python, together
from support.reference import assert_same
from support.running import load

jax.config.update("jax_num_cpu_devices", 4)


@pytest.fixture
def pipeline(small_files):
    return gl.image_files(small_files, range(11)).shuffle().map(gl.decode(), gl.random_resized_crop(16))


def over_all(*spec):
    return NamedSharding(Mesh(jax.devices("cpu"), "data"), PartitionSpec(*spec))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("dtype", ["uint8", "float32", "bfloat16"])
def test_arrays_equal_the_loader_s(pipeline, device, dtype):
    batched = (pipeline if dtype == "uint8" else pipeline.map(gl.normalize(dtype=dtype))).batch(5)
    loader = DataLoader(batched, device=device, seed=2)
    assert len(loader) == 3
    for (images, labels), expected in zip(list(loader), load(batched, "cpu", seed=2), strict=True):
        assert images.device.platform == {"cpu": "cpu", "cuda": "gpu"}[device]
        assert_same(np.asarray(images), expected["image"])
        assert_same(np.asarray(labels), expected["label"].astype(np.int32))


def test_on_the_cpu_nothing_is_copied(pipeline, monkeypatch):
    loader, made = DataLoader(pipeline.batch(4), device="cpu"), []
    monkeypatch.setattr(loader._loader._started().maker.backend, "hand_over", made.append)
    assert next(iter(loader))[0].unsafe_buffer_pointer() == made[0].fields["image"].ctypes.data


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int64", "bool"])
def test_the_gpu_s_copy_owns_its_memory_and_can_be_donated(dtype):
    copier, source = _Copier(), next(iter(gl.Loader(gl.from_tensors(np.ones(64).astype(dtype)), "cpu")))
    (copy,) = copier.copy((source,))
    assert copy.dtype == jax.dtypes.canonicalize_dtype(source.dtype)
    assert copy.unsafe_buffer_pointer() != source.ctypes.data
    same = jax.jit(lambda values: values * values, donate_argnums=0)(copy)
    copier.wait()
    source[:] = 0
    assert same.tolist() == [1] * 64


@pytest.mark.parametrize("layout", ["NHWC", "HWCN"])
def test_a_sharding_splits_the_batch_axis(pipeline, layout):
    batched, axis = pipeline.batch(8, pad=True, layout=layout), layout.index("N")
    for batch, expected in zip(DataLoader(batched, over_all("data")), load(batched, "cpu"), strict=True):
        for array, right, at in zip(batch, expected.values(), (axis, 0, 0), strict=True):
            assert np.array_equal(array, right)
            assert [shard.data.shape for shard in array.addressable_shards] == [np.split(right, 4, at)[0].shape] * 4


def test_a_batch_that_cannot_be_sharded_is_refused(pipeline):
    for batched, fix in (pipeline.batch(4), "drop_remainder=True"), (pipeline.batch(6, True), "a multiple"):
        with pytest.raises(ValueError, match=fix):
            DataLoader(batched, over_all("data"))
    with pytest.raises(ValueError, match="batch axis"):
        DataLoader(pipeline.batch(4, True), "data")


def test_it_resumes():
    loader, restored = (DataLoader(gl.range(8).shuffle().batch(2), device="cpu") for _ in range(2))
    next(batches := iter(loader))
    restored.load_state_dict(loader.state_dict())
    assert [batch.tolist() for batch in restored] == [batch.tolist() for batch in batches]


@pytest.mark.emulator
def test_processes_are_ranks_unless_they_hold_the_same_shards():
    (port,) = free_ports(1)
    one, other = together(2, lambda index: python("-m", "support.jax_job", port, index))
    assert (one["plain"], other["plain"]) == ([[0, 2, 4, 6], [8, 10, 12, 14]], [[1, 3, 5, 7], [9, 11, 13, 15]])
    assert (one["data"], other["data"]) == ([[8], [[0, 2], [4, 6]]], [[8], [[1, 3], [5, 7]]])
    assert one["model"] == other["model"] == [[4], [[0, 1], [2, 3]]]


@pytest.mark.gpu
def test_a_slow_consumer_sees_every_batch_intact(tmp_path):
    pipeline, sums, ballast = slow_consumer.pipeline(tmp_path), [], jax.numpy.eye(4096)
    for (images,) in DataLoader(pipeline, device="cuda", fields=("image",)):
        for _ in range(4):
            ballast = ballast @ ballast
        sums.append((images.ravel() * jax.numpy.arange(1, images.size + 1, dtype="uint32")).sum())
    assert [int(value) for value in sums] == slow_consumer.expected_checksums(pipeline)


def test_skipping_needs_padding_to_be_sharded(small_files):
    images = gl.image_files(["absent.jpg", *small_files[:7]], range(8)).map(gl.decode(), gl.center_crop(4))
    options = {"device": "cpu", "on_error": "skip"}
    assert [labels.tolist() for _, labels in DataLoader(images.batch(4), **options)] == [[1, 2, 3], [4, 5, 6, 7]]
    _, _, valid = next(iter(DataLoader(images.batch(4, pad=True), over_all("data"), **options)))
    assert valid.tolist() == [False, True, True, True]
    with pytest.raises(ValueError, match=r"skip.*pad=True"):
        DataLoader(images.batch(4, drop_remainder=True), over_all("data"), **options)
