"""Tries each value in `tuning.CANDIDATES` against the shipped tuning, and then the winners together."""

import contextlib
import dataclasses
import math
import time
from concurrent.futures import ThreadPoolExecutor, wait
from typing import NamedTuple
from unittest import mock

import numpy as np

import gpuloader as gl
from benchmarks.peers.ours import pipeline
from benchmarks.throughput import rate
from gpu_rows.epochs import first_epoch
from gpu_rows.times import kernel_microseconds
from gpuloader.backends.cuda import tuning, variants
from gpuloader.backends.cuda.launch import compile_kernel

_DEPTH, _NOISE = 4, 0.02


class Trial(NamedTuple):
    """Speeds are multiples of the shipped tuning's."""

    same_pixels: bool
    rates: list[float]  # of the whole loader, in each of two turns
    kernels: float  # of the kernels, one batch at a time

    @property
    def wins(self):
        """Where the host is the limit, only the kernels' own time can tell."""
        return self.same_pixels and min(self.rates) > (1 - _NOISE if self.kernels > 1 + _NOISE else 1 + _NOISE)

    @property
    def merit(self):
        return math.prod(self.rates) * self.kernels

    def __str__(self):
        speeds = "{:.2f}x and {:.2f}x the shipped images/s in two turns".format(*self.rates)
        speeds += f", kernels {self.kernels:.2f}x as fast"
        return speeds if self.same_pixels else f"{speeds}, but OTHER PIXELS"


@first_epoch()  # or the search would be neither timed nor checked
def sweep(run):
    shipped = tuning.TUNING
    changes = [(name, value) for name, values in tuning.CANDIDATES.items() for value in values]
    changes = [(name, value) for name, value in changes if value != getattr(shipped, name)][: run.size(None, 2)]
    _compile_ahead(run, [dataclasses.replace(shipped, **dict([change])) for change in changes])
    with _started(run, shipped) as (batches, pixels):
        judge, trials, faults = _Judge(run, batches, pixels), {}, []
        for done, (name, value) in enumerate(changes):
            # The last trial, of the winners together, counts as three.
            if run.seconds_left < 3 * judge.last_seconds:
                run.say(f"No time was left for {', '.join(_named(dict([change])) for change in changes[done:])}")
                break
            try:
                trial = trials[name, value] = judge.compare({name: value}, run.seconds_left / (len(changes) - done + 4))
            except Exception as error:
                run.say(f"{name}={value}: {type(error).__name__}: {str(error).strip()[:200]}")
            if (name, value) not in trials or not trial.same_pixels:
                faults.append(f"{name}={value}")
        winners = dict(sorted((each for each in trials if trials[each].wins), key=lambda each: trials[each].merit))
        together = judge.compare(winners, run.seconds_left / 2, "the winners together: ")
    faults += [_named(winners)] * (not together.same_pixels)
    assert not faults, f"these fail or change the pixels: {'; '.join(faults)}"
    best, tried = winners if together.wins else {}, f"{len(trials)} of {len(changes)} values were tried"
    run.say(f"{tried}; " + (f"use {_named(best)}: {together}" if best else "keep the shipped tuning"), best=best)


def _named(changes):
    return ", ".join(f"{name}={value}" for name, value in changes.items()) or "the shipped tuning against itself"


def _compile_ahead(run, tunings):
    """On all cores, before anything is timed. What is not done in a third of the time is compiled when needed."""
    kinds = variants.decoder, lambda each: [variants.resize_taps(each, "bilinear"), variants.resample(each, "NCHW", 4)]
    distinct = dict.fromkeys(variant for each in tunings for kind in kinds for variant in kind(each))
    pool = ThreadPoolExecutor(run.job.threads)
    wait([pool.submit(compile_kernel, variant, 0) for variant in distinct], run.seconds_left / 3)
    pool.shutdown(cancel_futures=True)


@contextlib.contextmanager
def _started(run, chosen):
    """The batches of a running loader with this tuning, and the pixels of its first."""
    with contextlib.ExitStack() as stack:
        with mock.patch.object(tuning, "TUNING", chosen):
            batches = iter(stack.enter_context(gl.Loader(pipeline(run.job).prefetch(run.size(_DEPTH, 1)), "cuda")))
            pixels = next(batches)["image"].get()
        for _ in range(run.size(3 * _DEPTH, 0)):  # buffers grow to their size
            next(batches)
        yield batches, pixels


class _Judge:
    def __init__(self, run, batches, pixels):
        self._run, self._batches, self._pixels = run, batches, pixels
        self._kernels, self.last_seconds = self._kernel_time(tuning.TUNING), 1.0

    def compare(self, changes, seconds, title=""):
        """It aims to take no more than `seconds`, of which half go to starting loaders."""
        began, run, chosen = time.monotonic(), self._run, dataclasses.replace(tuning.TUNING, **changes)
        each = run.size(min(max(seconds / 11, 0.08), 2), 0)
        with _started(run, chosen) as (batches, pixels):
            rates = [rate(batches, run.job, each) / rate(self._batches, run.job, each) for _ in range(2)]
        trial = Trial(np.array_equal(pixels, self._pixels), rates, self._kernels / self._kernel_time(chosen))
        run.say(f"{title}{_named(changes)}: {trial}", **{title + _named(changes): trial._asdict()})
        self.last_seconds = time.monotonic() - began
        return trial

    def _kernel_time(self, chosen):
        with mock.patch.object(tuning, "TUNING", chosen):
            return sum(kernel_microseconds(self._run.job, self._run.size(7, 1)).values())
