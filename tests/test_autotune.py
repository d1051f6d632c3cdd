"""Thread budget, prefetch depth, NUMA placement and stats."""

import os
import threading
import time

import cupy
import pytest

import gpuloader as gl
from gpuloader.backends.cuda import device as cuda_device
from gpuloader.core import cgroups
from gpuloader.core.workers import Workers
from gpuloader.loader import autotune, prefetcher
from support.processes import python


@pytest.mark.parametrize(
    ("own", "launcher", "files", "variables", "expected"),
    [
        (64, 64, {}, {}, 64),
        (6, 64, {}, {}, 6),
        (64, 64, {}, {"LOCAL_WORLD_SIZE": "8"}, 8),
        (8, 64, {}, {"OMPI_COMM_WORLD_LOCAL_SIZE": "8"}, 8),
        (16, 16, {}, {"SLURM_NTASKS_PER_NODE": "8"}, 2),
        (2, 2, {}, {"LOCAL_WORLD_SIZE": "8"}, 1),
        (64, 64, {"pod/job/cpu.max": "max 100000\n"}, {"LOCAL_WORLD_SIZE": ""}, 64),
        (64, 64, {"pod/job/cpu.max": "250000 100000\n"}, {}, 3),
        (64, 64, {"pod/job/cpu.max": "max 100000\n", "pod/cpu.max": "800000 100000\n"}, {"LOCAL_WORLD_SIZE": "2"}, 4),
        (64, 64, {"cpu,cpuacct/cpu.cfs_quota_us": "500000\n", "cpu,cpuacct/cpu.cfs_period_us": "100000\n"}, {}, 5),
        (64, 64, {"cpu,cpuacct/cpu.cfs_quota_us": "-1\n", "cpu,cpuacct/cpu.cfs_period_us": "100000\n"}, {}, 64),
    ],
)
def test_the_thread_budget(tmp_path, monkeypatch, own, launcher, files, variables, expected):
    for name, text in (files | {"own": "5:memory:/x\n4:cpu,cpuacct:/docker/abc\n0::/pod/job\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cgroups, "ROOT", tmp_path)
    monkeypatch.setattr(cgroups, "OWN", tmp_path / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: set(range(launcher if process else own)))
    monkeypatch.setattr(os, "environ", variables)
    assert gl.Loader(gl.image_files(["a.jpg"]).map(gl.decode()), "cpu").stats()["threads"] == expected


@pytest.mark.parametrize(
    ("latency", "work", "consumer", "expected"),
    [(10, 2, 0, 5), (10, 0.1, 0, 8), (10, 10, 0, 2), (10, 2, 20, 2), (10, 1, 2.5, 4)],
    ids=["latency-bound", "up to the limit", "work-bound", "slow consumer", "until the consumer is fed"],
)
def test_the_depth_grows_only_while_that_helps(latency, work, consumer, expected):
    tuner, depths = autotune.DepthTuner(range(2, 9)), []
    for _ in range(3000):
        tuner.observe(max(latency / tuner.depth, work, consumer) - consumer, consumer)
        depths.append(tuner.depth)
    assert depths.count(expected) > 0.9 * len(depths)


@pytest.fixture
def pipeline(small_files):
    return gl.image_files(small_files).repeat(4).map(gl.decode(), gl.center_crop(8)).batch(2)


def test_a_given_depth_is_kept(pipeline, device):
    loader = gl.Loader(pipeline.prefetch(4), device)
    assert sum(1 for _ in loader) == 22
    assert loader.stats()["prefetch"] == 4


def test_threads_is_a_budget():
    workers, working, most = Workers(threads=2), [], []
    workers.hire(6)

    def work(item):
        working.append(item)
        time.sleep(0.002)
        most.append(len(working))
        return working.pop()

    for size in 1, 3:
        for batch in [workers.start_batch(workers.map, work, range(size)) for _ in range(12)]:
            batch.result()
    workers.close()
    assert len(most) == 48
    assert max(most) <= 2


@pytest.mark.emulator
def test_numa_keeps_the_loader_s_threads_beside_the_gpu(pipeline, tmp_path, monkeypatch):
    allowed = os.sched_getaffinity(0)
    (tmp_path / "0000:fb:00.0").mkdir()
    (tmp_path / "0000:fb:00.0" / "local_cpus").write_text(f"00000000,{1 << max(allowed):08x}\n")
    monkeypatch.setattr(cuda_device, "PCI_DEVICES", tmp_path)
    for device, expected in ("cuda:1", {max(allowed)}), ("cuda:0", allowed), ("cpu", allowed):
        batches = iter(gl.Loader(pipeline.prefetch(1), device, numa=True))
        next(batches)
        threads = [thread for thread in threading.enumerate() if thread.name.startswith("gpuloader")]
        assert [os.sched_getaffinity(thread.native_id) for thread in threads] == [expected] * max(len(threads), 1)
        assert os.sched_getaffinity(0) == allowed
        del batches


@pytest.mark.parametrize(("consumer", "bottleneck"), [(0, True), (1000, False)])
def test_stats_say_who_waits_for_whom(pipeline, monkeypatch, consumer, bottleneck):
    class Clock:
        now = 0

        def perf_counter(self):
            self.now += 1
            return self.now

    clock = Clock()
    monkeypatch.setattr(prefetcher, "time", clock)
    loader = gl.Loader(pipeline, "cpu")
    for _ in loader:
        clock.now += consumer
    stats = loader.stats()
    assert (stats["batches"], stats["images"], stats["bottleneck"]) == (22, 44, bottleneck)
    assert (stats["wait_seconds"], stats["consumer_seconds"]) == (21, 21 * (consumer + 1))
    assert [stage for stage, seconds in stats["seconds"].items() if seconds] == ["read", "plan", "decode"]


@pytest.mark.emulator
def test_nvtx_ranges_mark_the_stages(small_files):
    cupy.emulation.log.clear()
    list(gl.Loader(gl.image_files(small_files[:1]).map(gl.decode()), "cuda"))
    ranges = [name for kind, name in cupy.emulation.log if kind == "range"]
    assert ranges[::2] == [f"gpuloader {stage}" for stage in ("plan", "read", "plan", "decode")]
    assert ranges[1::2] == [None] * 4


def test_compiling_is_announced_once_and_then_cached(tmp_path):
    code = "import numpy; from gpuloader.plan import plan; plan.Plan(numpy.ones((1, 2), int)).sizes"
    cold, warm = (python("-c", code, NUMBA_CACHE_DIR=str(tmp_path)).stderr for _ in range(2))
    assert (cold, warm) == ("gpuloader: compiling the host kernels; later runs find them cached\n", "")


def test_a_failed_map_returns_only_once_no_item_runs():
    # Its caller reuses the buffer that the items work on.
    workers, began, ended = Workers(threads=2), threading.Event(), []

    def work(item):
        if item == 0:
            began.wait()
            raise KeyError(item)
        began.set()
        time.sleep(0.05)
        ended.append(item)

    with pytest.raises(KeyError):
        workers.map(work, range(100))
    at_return = list(ended)
    workers.close()
    assert 1 in at_return
    assert at_return == ended
    assert len(ended) < 99
