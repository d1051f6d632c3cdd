"""Epochs, devices, and the life of threads and batches."""

import gc
import itertools
import signal
import threading
import time

import cupy
import numpy as np
import pytest

import gpuloader as gl
from support import REAL_GPU
from support.processes import python
from support.reference import assert_same
from support.running import load, loader_threads, on_host


@pytest.fixture
def pipeline(small_files):
    return gl.image_files(small_files, range(11)).map(gl.decode(), gl.random_resized_crop(8))


def labels(batches):
    return [on_host(batch)["label"].tolist() for batch in batches]


@pytest.mark.parametrize("size", [1, 4])
def test_labels_are_int64_vectors(pipeline, device, size):
    loader = gl.Loader(pipeline.batch(size, drop_remainder=True), device, trace=True)
    batch = next(iter(loader))
    assert type(batch["label"]).__module__.split(".")[0] == {"cpu": "numpy", "cuda": "cupy"}[device]
    assert (batch["label"].shape, batch["label"].dtype) == ((size,), np.int64)
    assert {name: (array.shape, array.dtype) for name, array in batch.items()} == loader.element_spec


def test_without_batch_elements_are_single_samples(pipeline, device):
    loader = gl.Loader(pipeline, device, trace=True)
    assert {name: (array.shape, array.dtype) for name, array in next(iter(loader)).items()} == loader.element_spec
    assert labels(loader) == list(range(11))


def test_repeat_before_and_after_batch(pipeline):
    rows = list(range(11))
    assert labels(load(pipeline.repeat(2).batch(5), "cpu")) == [
        rows[:5],
        rows[5:10],
        [10, *rows[:4]],
        rows[4:9],
        rows[9:],
    ]
    twice = load(pipeline.batch(5).repeat(2), "cpu")
    assert labels(twice) == [rows[:5], rows[5:10], [10]] * 2
    assert not np.array_equal(twice[0]["image"], twice[3]["image"])
    assert load(pipeline.batch(12, drop_remainder=True).repeat(), "cpu") == []


def test_an_endless_pipeline_reshuffles_each_lap(pipeline):
    for endless in pipeline.shuffle().repeat().batch(11), pipeline.shuffle().batch(11).repeat():
        loader = gl.Loader(endless, "cpu")
        laps = labels(itertools.islice(loader, 5))
        assert all(sorted(lap) == list(range(11)) for lap in laps)
        assert len(set(map(tuple, laps))) == 5
        with pytest.raises(TypeError, match="without end"):
            len(loader)


def test_which_epoch_the_next_pass_is(pipeline):
    shuffled = pipeline.shuffle().batch(4)
    loader = gl.Loader(shuffled, "cpu")
    epochs = [labels(loader) for _ in range(4)]
    assert len(loader) == len(epochs[0]) == 3
    assert len(set(map(str, epochs))) == 4

    loader = gl.Loader(shuffled, "cpu")
    iter(loader)
    assert labels(loader) == epochs[0]
    abandoned = iter(loader)
    next(abandoned)
    assert labels(loader) == epochs[2]
    assert list(abandoned) == []
    early = iter(loader)
    loader.set_epoch(1)
    assert labels(early) == epochs[1]


def test_a_shuffle_s_own_settings(pipeline):
    fixed = gl.Loader(pipeline.shuffle(reshuffle_each_iteration=False).batch(11), "cpu")
    assert labels(fixed) == labels(fixed) != [list(range(11))]
    seeded = pipeline.shuffle(seed=5).batch(11)
    assert labels(load(seeded, "cpu", seed=1)) == labels(load(seeded, "cpu", seed=2))


def test_batches_and_their_views_are_safe_to_keep(pipeline, device):
    batched = pipeline.repeat(6).batch(3).prefetch(2)
    expected = [{name: array.copy() for name, array in batch.items()} for batch in load(batched, "cpu")]
    with gl.Loader(batched, device) as loader:
        kept = {step: batch["image"].view(np.int8) for step, batch in enumerate(loader) if step % 3 == 0}
        assert sum(1 for _ in loader) == 22
    for step, view in kept.items():
        assert_same(on_host({"image": view})["image"].view(np.uint8), expected[step]["image"])


@pytest.mark.parametrize("leave", ["break", "exception", "close"])
def test_leaving_a_loop_leaves_no_thread(pipeline, device, leave):
    loader = gl.Loader(pipeline.repeat().batch(4), device, threads=3)
    try:
        if leave == "close":
            held = iter(loader)
            next(held)
            loader.close()
        else:
            for _ in loader:
                assert loader_threads()
                if leave == "break":
                    break
                raise ZeroDivisionError
    except ZeroDivisionError:
        assert not loader_threads()
    assert not loader_threads()
    assert labels(itertools.islice(loader, 1)) == [[0, 1, 2, 3]]


def test_ctrl_c_ends_the_wait_for_a_batch(device):
    def interrupting(value):
        if not value:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return value

    with pytest.raises(KeyboardInterrupt):
        list(gl.Loader(gl.range(100).map(interrupting).batch(4), device))
    assert not loader_threads()


def test_ctrl_c_at_any_point_leaves_no_thread_and_a_working_loader(small_files, device):
    assert int(python("-m", "support.interrupts", device, *small_files[:3]).stdout) > 100


def test_a_thread_that_cannot_start_is_an_error(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    with pytest.raises(RuntimeError, match="can't start"):
        list(gl.Loader(gl.range(3), "cpu"))


def test_the_garbage_collector_may_end_a_pass_on_its_own_thread():
    dropped = threading.Event()

    def collecting(value):
        if value:
            dropped.wait(30)
            gc.collect()
        return value

    loader = gl.Loader(gl.range(1000).map(collecting), "cpu")
    cycle = [iter(loader)]
    cycle.append(cycle)
    next(cycle[0])
    del cycle
    dropped.set()
    for _ in range(3000):
        time.sleep(0.01 if loader_threads() else 0)
    assert not loader_threads()


def test_a_process_exits_with_a_pass_under_way(small_files, device):
    code = f"""
import support, gpuloader as gl
batches = iter(gl.Loader(gl.image_files([{str(small_files[0])!r}]).map(gl.decode()).repeat(), {device!r}))
print(next(batches)["image"].shape)
"""
    result = python("-c", code)
    assert result.stdout == "(30, 50, 3)\n"
    assert all("compiling" in line for line in result.stderr.splitlines())


def test_only_bfloat16_pays_for_its_library(small_files):
    code = """
import sys, gpuloader as gl
for dtype in "float32", "bfloat16":
    pipeline = gl.image_files(sys.argv[1:]).map(gl.decode(), gl.normalize(dtype=dtype))
    print(next(iter(gl.Loader(pipeline, "cpu")))["image"].dtype, "ml_dtypes" in sys.modules)
"""
    assert python("-c", code, small_files[0]).stdout.splitlines() == ["float32 False", "bfloat16 True"]


@pytest.mark.parametrize(
    ("setup", "reason"),
    [("sys.modules['cupy'] = None", "CuPy is not installed"), ("", "CUDA finds no GPU")],
    ids=["no CuPy", "no GPU"],
)
def test_auto_says_why_it_takes_the_cpu_and_cuda_never_does(setup, reason):
    code = f"""
import sys; {setup}
import gpuloader as gl
assert not {{"torch", "tensorflow", "jax"}} & set(sys.modules) and not sys.modules.get("cupy")
pipeline = gl.image_files(["a.jpg"]).map(gl.decode())
print(gl.Loader(pipeline).device)
try:
    gl.Loader(pipeline, "cuda")
except RuntimeError as error:
    print(error)
"""
    result = python("-c", code, CUDA_VISIBLE_DEVICES="")
    assert result.stderr.startswith(f"gpuloader: using the CPU, because {reason}")
    assert result.stderr.count("\n") == 1
    assert result.stdout.startswith(f"cpu\ndevice 'cuda' cannot be used: {reason}")


def test_auto_takes_a_gpu_and_a_number_picks_one(pipeline):
    cupy.cuda.runtime.setDevice(0)
    assert gl.Loader(pipeline).device == "cuda:0"
    with pytest.raises(RuntimeError, match=r"'cuda:99' cannot be used: CUDA finds \d+ GPU"):
        gl.Loader(pipeline, "cuda:99")
    last = 0 if REAL_GPU else 1
    assert {batch["image"].device.id for batch in gl.Loader(pipeline.batch(1), f"cuda:{last}")} == {last}
