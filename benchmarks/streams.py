"""Streams: their speed from a slow server, their start on a billion samples, and their order."""

import dataclasses
import io
import itertools
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

import gpuloader as gl
from benchmarks.compare import Entry, Result, fastest_setup, in_rounds
from benchmarks.containers import write_tar
from benchmarks.footprint import numbers
from benchmarks.job import SHARD_SAMPLES, Job
from benchmarks.server import serving
from gpuloader.batch.definition import Definition
from gpuloader.batch.schedule import Schedule
from gpuloader.order.base import Lap
from gpuloader.order.lanes import Lanes, ShuffleSettings

_LATENCY, _FILES = 0.1, 8
_FIRST_BATCH = """
import sys, time, gpuloader as gl
source = gl.webdataset(sys.argv[1] + "/{00000..99999}.tar", streaming=True, counts=int(sys.argv[2]))
ops = gl.decode(), gl.random_resized_crop(224), gl.random_flip(), gl.normalize()
pipeline = source.shuffle().map(*ops).batch(256, drop_remainder=True, layout="NCHW")
loader = gl.Loader(pipeline, sys.argv[3], rank=17, world_size=256)
loader.load_state_dict(loader.state_dict() | {"position": int(float(sys.argv[4]) * len(loader)) * 256 * 256})
next(iter(loader))
print(time.time(), 1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]))
"""


def compare_streams(job: Job, seconds: float, rounds: int) -> list[Result]:
    files = ((Path(path).read_bytes(), label) for path, label in zip(*job.files(), strict=True))
    with tempfile.TemporaryDirectory() as folder:
        for number in range(_FILES):
            write_tar(Path(folder, f"{number}.tar"), list(itertools.islice(files, SHARD_SAMPLES)))
        with serving(Path(folder), _LATENCY) as url:
            remote, local = (dataclasses.replace(job, folder=each) for each in (url + "/{0000..9999}.tar", folder))
            peer = Entry("webdataset_loader", remote, None)
            entries = {
                "gpuloader, streaming": Entry("ours_shards", remote, {"streaming": True}),
                "gpuloader on local shards": Entry("ours_shards", local, {"streaming": False}),
                "webdataset": peer._replace(setup=fastest_setup(peer, seconds)),
            }
            return in_rounds(entries, seconds, rounds)


def first_batch(job: Job, samples: int = 10_000) -> str:
    """With images as img2dataset stores them by default."""
    images = []
    for path, label in itertools.islice(zip(*job.files(), strict=True), 200):
        Image.open(path).convert("RGB").resize((256, 256)).save(file := io.BytesIO(), "JPEG", quality=95)
        images.append((file.getvalue(), label))
    with tempfile.TemporaryDirectory() as folder:
        write_tar(shard := Path(folder, "0.tar"), list(itertools.islice(itertools.cycle(images), samples)))
        lines = [f"Shards of {shard.stat().st_size / 1e6:.0f} MB, rank 17 of 256"]
        with serving(Path(folder), _LATENCY) as url:
            for done in 0, 0.9:
                arguments = url, str(samples), "cuda" if job.gpu else "cpu", str(done)
                seconds, peak = np.median([_timed(*arguments) for _ in range(3)], axis=0)
                lines.append(f"{done:.0%} into the epoch: {seconds:.1f} s, {peak / 1e6:.0f} MB")
    return "\n".join(lines)


def _timed(*arguments: str) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as cache:
        began = time.time()
        ended, peak = numbers(_FIRST_BATCH, *arguments, GPULOADER_CACHE=cache)
    return ended - began, peak


def _streamed(shards: int, samples: int, buffer: int | None, batch: int) -> Definition:
    definition = gl.range(shards * samples).batch(batch, drop_remainder=True)._definition
    order = Lanes(np.arange(shards + 1) * samples, ShuffleSettings(buffer, None, True, 0))
    return dataclasses.replace(definition, order=order)


def ordering(ranks: int = 1024, steps: int = 40) -> str:
    table = gl.range(10**9).shuffle(10**6).batch(256, drop_remainder=True)._definition
    times = {}
    for name, definition in ("a stream", _streamed(100_000, 10_000, 10**6, 256)), ("an indexed source", table):
        schedule, lap = Schedule(definition, 17, ranks), Lap(ranks=ranks)
        schedule.step(100, lap)
        began = time.perf_counter()
        for step in range(steps):
            schedule.step(101 + step, lap)
        times[name] = (time.perf_counter() - began) / steps
    return ", ".join(f"{seconds * 1e3:.2f} ms for {name}" for name, seconds in times.items())


def mixing(shards: int = 10_000, samples: int = 10_000, batch: int = 256) -> str:
    """The shards that a global batch draws on, as the inverse of the chance that two of its samples share one."""
    lines = ["| Ranks | `shuffle()` | `shuffle(1_000_000)` | A full shuffle |", "|--:|--:|--:|--:|"]
    for ranks in 1, 8, 64, 256:
        full = gl.range(shards * samples).shuffle().batch(batch, drop_remainder=True)._definition
        cells = []
        for definition in *(_streamed(shards, samples, buffer, batch) for buffer in (None, 10**6)), full:
            positions, lap = np.arange(ranks * batch), Lap(ranks=ranks)
            steps = (definition.order.picks(positions + step * len(positions), lap) for step in range(0, 1000, 50))
            shares = (np.bincount(rows // samples) / len(rows) for rows in steps)
            cells.append(f"{statistics.mean(1 / (each**2).sum() for each in shares):,.0f}")
        lines.append(f"| {ranks} | {' | '.join(cells)} |")
    return "\n".join(lines)
