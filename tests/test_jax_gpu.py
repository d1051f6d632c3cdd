"""The JAX plugin's GPU branches, on the emulator."""

import inspect
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import cupy
import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import gpuloader as gl
from gpu_rows.hand_offs import require_targets_in_jax
from gpuloader.plugins import _dlpack
from gpuloader.plugins import jax as plugin
from gpuloader.plugins.jax import DataLoader
from support import jax_gpu, slow_consumer
from support.framework_gpus import jax_on_emulator
from support.lines import watching
from support.reference import assert_same
from support.running import load

jax.config.update("jax_num_cpu_devices", 4)
pytestmark = pytest.mark.emulator


@pytest.fixture(autouse=True)
def stand_in():
    with jax_on_emulator() as stand_in:
        yield stand_in


@pytest.fixture
def pipeline(tmp_path):
    return slow_consumer.pipeline(tmp_path)


def over(*numbers):
    return NamedSharding(Mesh([jax.devices("cpu")[number] for number in numbers], "data"), PartitionSpec("data"))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_arrays_equal_the_cpu_s(small_files, dtype):
    ops = gl.decode(), gl.random_resized_crop(16), gl.normalize(dtype=dtype)
    batched = gl.image_files(small_files, range(11)).map(*ops).batch(5, pad=True)
    on_gpu, on_cpu = (DataLoader(batched, device=device) for device in ("cuda", "cpu"))
    for batch, expected in zip(list(on_gpu), on_cpu, strict=True):
        for array, right in zip(batch, expected, strict=True):
            assert_same(np.asarray(array), np.asarray(right))
    on_gpu.close()


@pytest.mark.parametrize("max_objects", [5, None])
def test_targets_come_through_also_if_a_batch_has_no_objects(max_objects):
    require_targets_in_jax(max_objects)


def test_a_batch_is_held_until_it_is_copied_but_few_are_held(pipeline):
    most = 0
    with DataLoader(pipeline, device="cuda", fields=("image",)) as loader:
        for (images,), expected in zip(loader, load(pipeline, "cpu"), strict=True):
            assert_same(np.asarray(images), expected["image"])
            most = max(most, len(loader._copier._held))
    assert most == 3


def test_the_stand_in_catches_a_batch_that_is_let_go_early(pipeline, monkeypatch):
    monkeypatch.setattr(jax_gpu.Token, "is_ready", lambda token: True)
    monkeypatch.setattr(plugin._Copier, "_let_go", lambda copier: copier._held.popleft())
    with pytest.raises(cupy.emulation.EmulationError, match=r"overwritten before|not in live memory"):
        list(DataLoader(pipeline, device="cuda"))


def test_it_works_under_a_mesh_that_is_set():
    sharding = over(0, 1)
    set_mesh = getattr(jax, "set_mesh", None) or jax.sharding.use_mesh
    with set_mesh(sharding.mesh), DataLoader(gl.range(8).batch(4), sharding, device="cuda") as loader:
        shards = [[shard.data.tolist() for shard in batch.addressable_shards] for batch in loader]
    assert shards == [[[0, 1], [2, 3]], [[4, 5], [6, 7]]]


def test_the_gpu_is_the_sharding_s_first_or_the_default_device(stand_in, monkeypatch):
    def chosen(*sharding, **options):
        return DataLoader(gl.range(2).batch(2), *sharding, **options)._loader.device

    assert (chosen(), chosen(over(2, 1)), chosen(device="cuda:1")) == ("cuda:0", "cuda:1", "cuda:1")
    for default in "cpu", jax.devices("cpu")[0]:
        with jax.default_device(default):
            assert chosen() == "cpu"
    monkeypatch.setattr(stand_in, "local_devices", lambda backend: [jax_gpu.Gpu(0, 1)])
    assert chosen() == "cuda:1"
    with pytest.raises(RuntimeError, match=r"'cuda:0' cannot be used.*only the GPUs \[1\]"):
        chosen(device="cuda:0")


def test_another_gpu_leaves_no_context_on_gpu_0():
    def on_a_new_thread():
        with DataLoader(gl.range(12).batch(2), device="cuda:1") as loader:
            assert np.concatenate(list(loader)).tolist() == list(range(12))
        assert (cupy.cuda.runtime.getDevice(), cupy.emulation.contexts) == (0, {1})

    cupy.emulation.contexts.clear()
    with ThreadPoolExecutor(1) as thread:
        thread.submit(on_a_new_thread).result()


def test_every_line_of_the_plugin_runs(stand_in, monkeypatch):
    jax.clear_caches()
    images = np.arange(2 * 4 * 4 * 3, dtype=np.uint8).reshape(2, 4, 4, 3)
    named = gl.from_tensor_slices({"image": images, "name": ["a", "b"]}).batch(2, layout="HWCN")
    with watching(plugin, _dlpack) as unrun:
        for device in "cuda", "cpu":
            with DataLoader(named.repeat(5), over(0, 1), device=device) as loader:
                for batch in loader:
                    assert_same(np.asarray(batch["image"]), images.transpose(1, 2, 3, 0))
                    assert list(batch["name"]) == ["a", "b"]
        assert list(DataLoader(gl.from_tensor_slices(["a"]), device="cuda")) == ["a"]
        for size, sharding in (2, "data"), (4, over(0, 1)), (3, over(0, 1)):
            with pytest.raises(ValueError, match=r"batch axis|drop_remainder|a multiple"):
                DataLoader(gl.range(6).batch(size), sharding)
        with pytest.raises(ValueError, match="pad=True"):
            DataLoader(gl.range(6).batch(2), over(0, 1), on_error="skip")
        boxed = gl.from_tensors({"image": images[0], "boxes": [[0, 0, 1, 1]]}).targets(boxes="boxes").repeat(8)
        with (
            pytest.raises(ValueError, match="would differ in shape"),
            mock.patch.object(plugin._MeshLayout, "rank_and_count", lambda _: (0, 2)),
        ):
            DataLoader(boxed.batch(2), over(0, 1))
        assert not plugin._shapes_vary(boxed) and not plugin._shapes_vary(boxed.batch(2, max_objects=3))
        plugin._warn_of_wide_integers({"image_id": np.array([1 << 40])})
        test_it_works_under_a_mesh_that_is_set()
        test_the_gpu_is_the_sharding_s_first_or_the_default_device(stand_in, monkeypatch)
    assert unrun == []


def test_the_stand_in_s_names_and_signatures_are_jax_s(stand_in):
    for ours, theirs in (stand_in.local_devices, jax.local_devices), (stand_in._from_dlpack, jax.dlpack.from_dlpack):
        taken = list(inspect.signature(ours).parameters)
        assert list(inspect.signature(theirs).parameters)[: len(taken)] == taken
    assert all(hasattr(jax.devices()[0], name) for name in jax_gpu.Gpu._fields)
    assert all(hasattr(jax.numpy.zeros(1), name) for name in vars(jax_gpu.Token) if name[0] != "_")
