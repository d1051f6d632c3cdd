"""Where the time goes: each kernel's, the upload's, the host's and the GIL's."""

import collections
import statistics
from pathlib import Path

import cupy

import gpuloader as gl
from benchmarks import host_work
from benchmarks.peers.ours import pipeline
from gpu_rows.diagnosis.launches import watching


def kernel_microseconds(job, steps):
    """For each kernel, the median over the batches of its time an image. One batch runs at a time."""
    events = collections.defaultdict(list)

    def timed(variant, _, launch):
        start, end = cupy.cuda.Event(), cupy.cuda.Event()
        start.record()
        launch()
        end.record()
        events[variant.name].append((start, end))

    with watching(timed), gl.Loader(pipeline(job).take(1 + steps).prefetch(1), "cuda") as loader:
        collections.deque(loader, 0)
    # The first batch loads the code, and a new card's self-check may come before it.
    return {
        name: statistics.median(cupy.cuda.get_elapsed_time(*pair) for pair in pairs[-steps:]) * 1e3 / job.batch
        for name, pairs in events.items()
    }


def of_kernels(run):
    job = run.job
    times = kernel_microseconds(job, run.size(40, 1))
    total = sum(times.values())
    for name, spent in times.items():
        run.say(f"{name:<15} {spent:9.3f} µs an image {spent / total:4.0%}", **{name: spent})
    size = statistics.mean(path.stat().st_size for path in Path(job.folder).glob("*/*"))
    upload = _upload_milliseconds(int(size * job.batch)) * 1e3 / job.batch
    run.say(f"Uploading as many bytes takes {upload:.3f} µs an image, at {size / upload / 1e3:.1f} GB/s", upload=upload)
    run.say(f"{total:.2f} µs an image in all, or {1e6 / total:,.0f} images/s if no batches overlapped", total=total)


def _upload_milliseconds(size):
    runtime, stream = cupy.cuda.runtime, cupy.cuda.Stream(non_blocking=True)
    source, target, events = cupy.cuda.PinnedMemory(size), cupy.cuda.Memory(size), []
    for _ in range(5):
        start = stream.record(cupy.cuda.Event())
        runtime.memcpyAsync(target.ptr, source.ptr, size, runtime.memcpyHostToDevice, stream.ptr)
        events.append((start, stream.record(cupy.cuda.Event())))
    stream.synchronize()
    return statistics.median(cupy.cuda.get_elapsed_time(*pair) for pair in events)


def of_host(run):
    job = run.job
    figures = host_work.measure(job.folder, job.threads, job.batch, run.size(100, 1))
    host, gil = figures["host"], figures["gil"]
    run.say(
        f"{host:.1f} µs of CPU an image, so {job.threads} threads allow {job.threads * 1e6 / host:,.0f} images/s; "
        f"at most {gil:.2f} µs of it holding the GIL, which allows {1e6 / gil:,.0f}",
        **figures,
    )
