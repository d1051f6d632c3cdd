"""The CUDA back end's work on the host (order, read, parse, plan, stage), beside only reading the files in C.

It needs no GPU, so the staging buffer is ordinary memory and nothing is launched.
"""

import contextlib
import ctypes
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from benchmarks.job import Job
from benchmarks.peers.ours import pipeline
from gpuloader.backends import arrival
from gpuloader.backends.byte_buffer import ByteBuffer
from gpuloader.backends.cuda.staging import Stager
from gpuloader.backends.cuda.tuning import TUNING
from gpuloader.backends.intake import take_in
from gpuloader.compiler import Program
from gpuloader.order.base import Lap
from gpuloader.schedule import Schedule
from gpuloader.sources import reader
from gpuloader.stopwatch import Stopwatch
from gpuloader.ticket import Ticket
from gpuloader.workers import Workers

BATCH, _BATCHES = 256, 20


@contextlib.contextmanager
def _timing_nogil() -> Iterator[list[float]]:
    """Collects the CPU time of the calls that release the GIL. All the rest is counted as holding it."""
    seconds: list[float] = []

    def timed(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            began = time.thread_time()
            result = function(*arguments)
            seconds.append(time.thread_time() - began)
            return result

        return call

    with contextlib.ExitStack() as stack:
        for module, name in (reader, "_read_pending"), (arrival, "parse_headers"):
            stack.enter_context(mock.patch.object(module, name, timed(getattr(module, name))))
        yield seconds


def _native_reader() -> Any:
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("read_files.c"), f"{folder}/read_files.so"
        subprocess.run(["gcc", "-O2", "-shared", "-fPIC", source, "-o", library], check=True)
        return ctypes.CDLL(library).read_files


def host_work(folder: str, threads: int, rounds: int = 15) -> str:
    definition = pipeline(Job(folder, True, True, threads, BATCH))._definition
    program, schedule, lap, recipe = Program(definition), Schedule(definition), Lap(), definition.recipe
    assert recipe
    files, buffer, native, workers = reader.Reader(), ByteBuffer(), _native_reader(), Workers(threads)
    stager = Stager(recipe, program.batching.layout, TUNING)

    def ours() -> None:
        for index in range(_BATCHES):
            with Stopwatch() as watch:
                columns = program.gather(step := schedule.step(index, lap), Ticket(workers), watch)
                arrived = arrival.arrive(columns["image"], recipe.outline, files, buffer, workers, watch)
                stager.whole(take_in(arrived, recipe, step.draws, buffer), buffer)
                buffer.append(columns["label"])

    ours()
    rows = (schedule.step(index, lap).picks for index in range(_BATCHES))
    paths = [(ctypes.c_char_p * BATCH)(*(os.fsencode(definition.source.name(row)) for row in each)) for each in rows]
    samples = []
    for _ in range(rounds):
        began = time.process_time()
        for batch in paths:
            assert native(batch, BATCH, ctypes.c_void_p(buffer.data.ctypes.data)) > 0
        between = time.process_time()
        with _timing_nogil() as released:
            ours()
        total = time.process_time() - between
        samples.append(np.array([between - began, total, total - sum(released)]) * 1e6 / (_BATCHES * BATCH))
    workers.close()
    reading, whole, held = np.median(samples, axis=0)
    ratio = statistics.median(sample[1] / sample[0] for sample in samples)
    return (
        f"{whole:.1f} µs of CPU an image, {ratio:.2f}x the {reading:.1f} µs of only reading; "
        f"at most {held:.2f} µs of it holding the GIL (batch {BATCH})"
    )
