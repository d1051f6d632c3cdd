"""What the back end asks of the device, read from the emulator's log."""

import gc
import re
import threading

import cupy
import numpy as np
import pytest

import gpuloader as gl
from gpuloader.backends.cuda import tuning
from support import jpegs
from support.exercise import tour
from support.reference import assert_same, upright
from support.running import load, on_host

pytestmark = pytest.mark.emulator


def logged(pipeline):
    cupy.emulation.log.clear()
    assert len(list(gl.Loader(pipeline, "cuda"))) == 1
    return [entry for entry in cupy.emulation.log if entry[0] != "range"]


@pytest.mark.parametrize("resizes", [0, 1, 2])
def test_the_work_queued_does_not_depend_on_batch_size_and_is_what_explain_says(small_files, resizes):
    ops = gl.decode(), *[gl.resize(20)] * resizes, gl.random_crop(16), gl.normalize()
    pipelines = [gl.image_files([small_files[0]] * size, range(size)).map(*ops).batch(size) for size in (1, 70)]
    logged(pipelines[0])  # a first epoch also downloads the entry points
    one, many = map(logged, pipelines)
    assert [kind for kind, _ in one] == [kind for kind, _ in many]
    explained = re.findall(r"^  (\w+)  ", pipelines[1].explain().split("CUDA kernel")[1].split("Output")[0], re.M)
    assert [name for kind, name in many if kind == "launch"] == explained
    assert len(explained) == 6 + 2 * max(resizes, 1)


def test_only_compressed_bytes_cross_the_bus(photos):
    paths = photos[:8]
    pipeline = gl.image_files(paths).map(gl.decode(), gl.random_resized_crop(224)).batch(8)
    first, log, files = logged(pipeline), logged(pipeline), sum(path.stat().st_size for path in paths)
    verdicts, entry_points = (size for kind, size in first if kind == "download")
    assert entry_points < files / 30
    (uploaded,) = (size for kind, size in log if kind == "upload")
    assert 0 < uploaded - files - entry_points < 8 * 512
    assert [size for kind, size in log if kind == "download"] == [verdicts] == [8 * 4]


def test_python_calls_do_not_depend_on_batch_size(small_files):
    def calls(size):
        pipeline = gl.image_files([small_files[0]] * size, range(size)).shuffle()
        pipeline = pipeline.map(gl.decode(), gl.random_resized_crop(4), gl.random_flip()).batch(size).prefetch(1)
        loader, seen = gl.Loader(pipeline, "cuda", threads=1), []
        list(loader)
        threading.setprofile(
            lambda frame, event, _: "gpuloader" in frame.f_globals.get("__name__", "") and seen.append(event)
        )
        try:
            list(loader)
        finally:
            threading.setprofile(None)
        return len(seen)

    calls(1)  # fills the caches that all loaders share
    assert calls(2) == calls(200) > 0


def test_close_frees_the_device_and_the_pinned_memory(small_files):
    gc.collect()
    before = len(cupy._memory.live_allocations())
    with gl.Loader(gl.image_files(small_files).map(gl.decode(), gl.center_crop(8)).batch(2), "cuda") as loader:
        assert sum(1 for _ in loader) == 6
        assert len(cupy._memory.live_allocations()) > before
    assert len(cupy._memory.live_allocations()) == before


def test_close_frees_what_a_function_left_in_cupy_s_pool():
    with gl.Loader(gl.range(4).batch(4).map(lambda batch: batch + 1), "cuda") as loader:
        list(loader)
    assert cupy.emulation.log[-1][0] == "free pool"


def test_a_batch_that_dies_in_a_reference_cycle_is_reused_whole():
    expected = np.arange(40).reshape(20, 2).tolist()
    seen = []
    for batch in gl.Loader(gl.range(40).batch(2), "cuda"):
        seen.append(batch.get().tolist())
        cycle = [batch]
        cycle.append(cycle)
        del batch, cycle
        gc.collect(1)
    assert seen == expected


def test_a_plugin_can_supply_the_memory(small_files):
    class Supplied:
        def __init__(self):
            self.made, self.handed = [], []

        def allocate(self, field, shape, dtype, stream):
            self.made.append(cupy.empty(shape, dtype))
            return self.made[-1], self.made[-1].data.ptr

        def hand_over(self, arrays):
            self.handed.append((threading.current_thread(), arrays))

    allocator = Supplied()

    class PluginLoader(gl.Loader):
        def _allocator(self, gpu, spares):
            return allocator

    pipeline = gl.image_files(small_files, range(11)).map(gl.decode(), gl.center_crop(8)).batch(4)
    for batch, expected in zip(PluginLoader(pipeline, "cuda"), load(pipeline, "cpu"), strict=True):
        assert allocator.handed[-1] == (threading.main_thread(), list(batch.values()))
        for name, array in on_host(batch).items():
            assert batch[name] in allocator.made
            assert_same(array, expected[name])


def test_another_gpu_leaves_no_context_on_gpu_0(small_files):
    cupy.cuda.runtime.setDevice(0)
    cupy.emulation.contexts.clear()
    load(gl.image_files(small_files).map(gl.decode()), "cuda:1")
    assert cupy.emulation.contexts == {1}
    assert cupy.cuda.runtime.getDevice() == 0


@pytest.mark.parametrize("pick", [min, max])
def test_launch_shapes_change_no_byte(monkeypatch, pick):
    monkeypatch.setattr(
        tuning, "TUNING", tuning.Tuning(**{name: pick(values) for name, values in tuning.CANDIDATES.items()})
    )
    assert tour("cuda", damaged=63) == tour("cpu", damaged=63)


def test_tiny_sections_are_joined_rightly(tmp_path, monkeypatch):
    # Seams fall everywhere: in markers, in fill bytes, in scans that never fall into step, and outnumber the threads.
    monkeypatch.setattr(tuning, "TUNING", tuning.Tuning(unstuff_threads=32, huffman_threads=32, piece_bits=32))
    noisy = jpegs.encode(jpegs.noise(60, 70), quality=100, restart_marker_blocks=1)
    padded = noisy.replace(b"\xff\xd2", b"\xff" * 300 + b"\xff\xd2")
    paths = jpegs.write(
        tmp_path, [*jpegs.variety(40, 6, 90), jpegs.encode(np.full((700, 900, 3), 255, "u1")), padded, noisy + noisy]
    )
    for path, element in zip(paths, load(gl.image_files(paths).map(gl.decode()), "cuda"), strict=True):
        assert_same(element["image"], upright(path), path.name)
