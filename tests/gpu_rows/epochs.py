"""The training recipe in its first epoch, which searches for entry points, and in later ones, which remember them."""

import contextlib
import itertools
import statistics
from unittest import mock

import gpuloader as gl
from benchmarks.peers.ours import pipeline
from benchmarks.throughput import rate
from gpu_rows.times import kernel_microseconds
from gpuloader.backends.cuda import staging
from support.reference import assert_same
from support.running import load

_SEARCH = "huffman_sync", "huffman_link"


@contextlib.contextmanager
def first_epoch():
    """Entry points are looked up and recorded as always, but each time under a key that is new."""
    kinds = itertools.count(1 << 32)

    def with_new_key(function):
        return lambda memory, scans, words, _: function(memory, scans, words, next(kinds))

    with mock.patch.multiple(
        staging, recall_all=with_new_key(staging.recall_all), remember_all=with_new_key(staging.remember_all)
    ):
        yield


def compare_epochs(run):
    job, batches = run.job, {}
    load(pipeline(job).take(run.size(40, 3)), "cuda", None)  # nearly every file is then remembered
    for name, epoch in ("later", contextlib.nullcontext), ("first", first_epoch):
        with epoch():
            (batches[name],) = load(pipeline(job).take(1), "cuda", None)
            times = kernel_microseconds(job, run.size(10, 1))
            with gl.Loader(pipeline(job), "cuda") as loader:
                next(own := iter(loader))
                images = statistics.median(rate(own, job, run.size(0.8, 0.3)) for _ in range(run.size(3, 1)))
        total, search = sum(times.values()), sum(times[kernel] for kernel in _SEARCH)
        figures = {"images_a_second": images, "kernels": total, "search": search}
        line = f"{images:,.0f} images/s; kernels {total:.2f} µs an image, of which the search is {search:.2f}"
        run.say(f"{'First epoch' if name == 'first' else 'Later epochs'}: {line}", **{name: figures})
    assert_same(batches["later"]["image"], batches["first"]["image"], "a later epoch against the first")
    run.say("First and later epochs give the same pixels")
