"""The PyTorch plugin's GPU branches, on the emulator."""

import ctypes
import gc
import inspect
import pickle
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import accelerate
import cupy
import numpy as np
import pytest
import torch

import gpuloader as gl
from gpu_rows.hand_offs import require_targets_in_pytorch
from gpu_rows.targets import detection_pipeline
from gpuloader.loader import self_check
from gpuloader.plugins import _torch_memory
from gpuloader.plugins.torch import DataLoader, _loader
from support import slow_consumer, torch_gpu
from support.framework_gpus import torch_on_emulator
from support.lines import watching
from support.reference import assert_same
from support.running import load

pytestmark = pytest.mark.emulator


@pytest.fixture
def cuda():
    with torch_on_emulator() as stand_in:
        yield stand_in.cuda


@pytest.fixture
def pipeline(tmp_path):
    return slow_consumer.pipeline(tmp_path)


def images(loader):
    return [batch["image"].numpy().copy() for batch in loader]


def is_right(seen, pipeline):
    return all(np.array_equal(one, right["image"]) for one, right in zip(seen, load(pipeline, "cpu"), strict=True))


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_tensors_equal_the_cpu_s(cuda, small_files, dtype):
    ops = gl.decode(), gl.random_resized_crop(16), gl.normalize(dtype=dtype)
    batched = gl.image_files(small_files, range(11)).map(*ops).batch(5, pad=True, layout="NCHW")
    on_gpu, on_cpu = (DataLoader(batched, True, device=device, trace=True, fields=None) for device in ("cuda", "cpu"))
    for batch, expected in zip(list(on_gpu), on_cpu, strict=True):
        torch.testing.assert_close(batch, expected, rtol=0, atol=0, check_stride=True)
    assert cuda.memory_reserved()


def test_scalars_empty_arrays_and_text_come_through(cuda):
    elements = gl.from_tensor_slices((np.arange(2), np.zeros((2, 0)), ["a", "b"]))
    seen = [(number.item(), nothing.shape, name) for number, nothing, name in DataLoader(elements, device="cuda")]
    assert seen == [(0, (0,), "a"), (1, (0,), "b")]


def test_a_function_s_empty_fields_are_not_copied_to_their_null_address(cuda):
    with detection_pipeline() as samples:
        *_, last = DataLoader(samples.batch(2, pad_to=1).map(dict), device="cuda")
    assert (last["masks"].shape[:2], last["masks"].data_ptr()) == ((2, 0), 0)


def slow_consumer_is_served(cuda, pipeline, own_stream):
    """Its reads are queued, and run some steps after it has dropped the batch."""
    seen, stream = [], cuda.Stream() if own_stream else cuda.default_stream()
    with cuda.stream(stream):
        for step, batch in enumerate(DataLoader(pipeline, device="cuda", fields=None)):
            address, shape = batch["image"].data_ptr(), batch["image"].shape
            view = np.ctypeslib.as_array(ctypes.cast(address, ctypes.POINTER(ctypes.c_uint8)), shape)
            stream._stream._enqueue(lambda view=view: seen.append(view.copy()))
            if step % 8 == 7:
                stream.synchronize()
    stream.synchronize()
    return is_right(seen, pipeline)


@pytest.mark.parametrize("own_stream", [False, True])
def test_a_slow_consumer_sees_every_batch_intact_although_blocks_are_reused(cuda, pipeline, own_stream):
    assert slow_consumer_is_served(cuda, pipeline, own_stream)
    assert len(cuda._blocks) <= 16


def test_the_stand_in_catches_a_missing_record_stream(cuda, pipeline, monkeypatch):
    monkeypatch.setattr(_torch_memory._TorchAllocator, "hand_over", lambda self, arrays: None)
    assert not slow_consumer_is_served(cuda, pipeline, True)


def test_the_stand_in_catches_a_missing_wait_for_the_allocation(cuda, pipeline, monkeypatch):
    monkeypatch.setattr(torch_gpu.Event, "wait", lambda self, stream: None)
    assert not is_right(images(DataLoader(pipeline, device="cuda", fields=None)), pipeline)


def test_a_new_loader_reuses_what_pytorch_cached_for_the_last(cuda, pipeline):
    reserved = []
    for _ in range(4):
        assert len(list(DataLoader(pipeline.take(3), device="cuda"))) == 3
        cuda.default_stream().synchronize()
        reserved.append(cuda.memory_reserved())
    assert reserved == [3 * 3 * 24 * 24 * 3] * 4


def test_a_function_on_batches_finds_the_default_stream_current(cuda, pipeline):
    streams = []
    watched = pipeline.take(6).map(lambda batch: streams.append(cuda.current_stream().cuda_stream) or batch)
    list(DataLoader(watched, device="cuda"))
    assert streams == [0] * 6


def test_torchrun_s_gpu_is_used_without_becoming_current(cuda, pipeline, monkeypatch):
    def on_a_new_thread():
        with DataLoader(pipeline.take(4), fields=None) as loader:
            assert (is_right(images(loader), pipeline.take(4)), str(loader.device)) == (True, "cuda:1")
        assert (cuda.current_device(), cuda.current_stream(1).cuda_stream, cupy.emulation.contexts) == (0, 0, {1})

    monkeypatch.setenv("LOCAL_RANK", "1")
    cupy.emulation.contexts.clear()
    with ThreadPoolExecutor(1) as thread:
        thread.submit(on_a_new_thread).result()


def test_a_driver_that_is_too_old_for_pytorch_means_the_cpu(cuda, pipeline, monkeypatch):
    monkeypatch.setattr(cupy.emulation, "driver_version", 12080)
    assert DataLoader(pipeline).device.type == "cpu"
    with pytest.raises(RuntimeError, match="built for CUDA 13, which needs a newer driver"):
        DataLoader(pipeline, device="cuda")


def test_fields_after_a_function_are_checked_at_the_first_batch(cuda, pipeline):
    loader = DataLoader(pipeline.map(dict), device="cuda", fields=("images",))
    with pytest.raises(ValueError, match=r"'images'.*\('image',\)"):
        next(iter(loader))


def leave(monkeypatch, size):
    """Leaves this many bytes free on GPU 0."""
    gc.collect()
    used = sum(block.size for block in cupy._memory.live_allocations() if block.device == 0)
    monkeypatch.setattr(cupy.emulation, "device_limit", used + size)


@pytest.mark.parametrize("first_use_of_the_card", [False, True])
def test_memory_that_pytorch_holds_idle_is_taken_back(cuda, pipeline, cache, monkeypatch, first_use_of_the_card):
    if first_use_of_the_card:
        monkeypatch.setattr(self_check, "_trusted", set())
    _torch_memory.torch.empty((1 << 24,), dtype=torch.uint8)  # as a model's activations, dropped at once
    cuda.default_stream().synchronize()
    leave(monkeypatch, 0)
    with DataLoader(pipeline, device="cuda", fields=None) as loader:
        assert is_right(images(loader), pipeline)
        assert loader.stats()["prefetch"] == 2
    assert cuda.memory_reserved() < 1 << 20


def test_when_pytorch_runs_out_the_depth_is_lowered(cuda, pipeline):
    deep, cuda._limit, seen = pipeline.prefetch(8), 3 * (3 * 24 * 24 * 3), []
    with DataLoader(deep, device="cuda", fields=None) as loader:
        for batch in loader:
            seen.append(batch["image"].numpy().copy())
            time.sleep(0.01)  # lets the batches under way ask for their memory
        assert loader.stats()["prefetch"] <= 3
    assert is_right(seen, pipeline)


def test_without_room_for_one_batch_the_error_says_so(cuda, pipeline):
    cuda._limit = 100
    with pytest.raises(MemoryError, match="PyTorch has no room"):
        next(iter(DataLoader(pipeline, device="cuda")))


def test_every_line_of_the_plugin_runs(cuda, pipeline, small_files, monkeypatch):
    _torch_memory._torch_type.cache_clear()
    with watching(_loader, _torch_memory) as unrun:
        with DataLoader(pipeline.take(2), True, device="cuda", fields=None) as loader:
            loader.sampler.set_epoch(0)
            copy = pickle.loads(pickle.dumps(loader))
            assert_same(images(copy)[1], images(loader)[1])
        assert (loader.batch_size, len(loader.sampler), loader.device) == (3, 96, torch.device("cuda:0"))

        mixing = DataLoader(
            gl.image_files(small_files, range(11)).map(gl.decode(), gl.center_crop(8)).batch(4).map(gl.mixup(11, 1.0))
        )
        mixing.mixup_enabled = not mixing.mixup_enabled
        assert [labels.argmax(1).tolist() for _, labels in accelerate.skip_first_batches(mixing, 2)] == [[8, 9, 10]]

        group = {"is_initialized": lambda: True, "get_rank": lambda: 1, "get_world_size": lambda: 2}
        with mock.patch.multiple(torch.distributed, **group), cupy.cuda.Device(1):
            assert (loader.device, len(loader.sampler)) == (torch.device("cuda:1"), 48)
            assert len(DataLoader(pipeline, world_size=1)) == 32

        mixed = gl.from_tensor_slices((np.ones(1, "bfloat16"), np.ones(1), ["a"])).batch(1)
        assert list(DataLoader(mixed, device="cuda")) == list(DataLoader(mixed, device="cpu"))
        with pytest.raises(ValueError, match="NCHW or NHWC"):
            DataLoader(gl.range(1), True)
        require_targets_in_pytorch("cpu")

        allocator, cuda._limit = _torch_memory._TorchAllocator(0), 0
        allocator.reclaim()
        assert not cuda._idle
        with pytest.raises(MemoryError, match=r"PyTorch has no room.*\(4, 5\)") as raised:
            allocator.allocate(0, (4, 5), np.dtype("f4"), cupy.cuda.Stream())
        assert isinstance(raised.value.__cause__, torch.cuda.OutOfMemoryError)

        monkeypatch.setattr(torch.utils.data, "get_worker_info", lambda: "a worker")
        with pytest.raises(RuntimeError, match="num_workers=0"):
            iter(loader)
    assert unrun == []


def parameters(function):
    return [name for name in inspect.signature(function).parameters if name != "self"]


def test_the_stand_in_s_names_and_signatures_are_pytorch_s():
    compared = 0
    pairs = (torch_gpu.Cuda, torch.cuda), (torch_gpu.Event, torch.cuda.Event), (torch_gpu._Stream, torch.cuda.Stream)
    for ours, theirs in pairs:
        for name in (name for name in vars(ours) if name[0] != "_" and name != "OutOfMemoryError"):
            taken = parameters(getattr(ours, name))
            assert parameters(getattr(theirs, name))[: len(taken)] == taken, name
            compared += 1
    assert compared > 15
    assert all(hasattr(torch.cuda.Stream, name) for name in ("device_index", "cuda_stream"))
    # These two are written in C++, so their signatures are in the type stubs.
    stubs = Path(torch.__file__).parent / "_C"
    for file, ours in (
        ("_VariableFunctions.pyi", torch_gpu.Torch.empty),
        ("__init__.pyi", torch_gpu._Block.record_stream),
    ):
        pattern = rf"def {ours.__name__}\(" + "".join(rf"[^)]*\b{name}:" for name in parameters(ours))
        assert re.search(pattern, (stubs / file).read_text())


def test_as_in_the_stand_in_counting_gpus_does_not_initialise_pytorch(monkeypatch):
    monkeypatch.setattr(torch.cuda, "_is_compiled", lambda: True)
    monkeypatch.setattr(torch.cuda, "_device_count_nvml", lambda: 2)
    monkeypatch.setattr(torch.cuda, "_lazy_init", lambda: pytest.fail("initialised"))
    monkeypatch.setattr(torch._C, "_cuda_getDeviceCount", lambda: pytest.fail("asked CUDA"), raising=False)
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert DataLoader(gl.range(1)).device == torch.device("cuda:1")
