"""The CPU time that the training recipe costs the host with the CUDA back end, and how much of it holds the GIL.

It counts all threads of a real loader, from the order to the hand-over: `python -m benchmarks.host_work FOLDER`.
"""

import argparse
import ctypes
import dataclasses
import json
import logging
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.job import Job
from gpuloader.backends.devices import choose_device

BATCH, _BATCHES, _PASSES = 256, 80, 3
_HERE = Path(__file__).parent.parent


def measure(folder: str, threads: int, batch: int, batches: int) -> dict[str, float]:
    """Microseconds of CPU an image with the importable CuPy: "host" in all, and "gil" at most while holding the GIL."""
    return _run(Job(folder, True, True, threads, batch), batches, 1, _HERE)


def _run(job: Job, batches: int, passes: int, checkout: Path) -> dict[str, float]:
    """The least of the passes, in a new process. Without `job.gpu`, CuPy is one that does nothing."""
    options = {"job": dataclasses.asdict(job), "batches": batches, "passes": passes, "checkout": str(checkout)}
    command = [sys.executable, "-m", "benchmarks.host_run", json.dumps(options)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(_HERE), *sys.path])}
    output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout
    figures = json.loads(output.splitlines()[-1])
    return {key: min(each[key] for each in figures) for key in figures[0]}


def _native_reader() -> Any:
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("read_files.c"), f"{folder}/read_files.so"
        subprocess.run(["gcc", "-O2", "-shared", "-fPIC", source, "-o", library], check=True)
        return ctypes.CDLL(library).read_files


def _only_reading(job: Job, read_files: Any, batches: int) -> float:
    """Microseconds of CPU an image for a C loop that reads batches of the same files."""
    paths = random.Random(0).choices(job.files()[0], k=job.batch)
    names = (ctypes.c_char_p * job.batch)(*map(os.fsencode, paths))
    buffer = ctypes.create_string_buffer(sum(os.path.getsize(path) + 64 for path in paths))
    began = time.thread_time()
    for _ in range(batches):
        if read_files(names, job.batch, buffer) < 0:
            raise OSError(f"cannot read the files in {job.folder}")
    return (time.thread_time() - began) * 1e6 / (batches * job.batch)


def host_work(
    folder: str, threads: int, rounds: int = 5, gpu: bool = False, against: Path | None = None, batches: int = _BATCHES
) -> str:
    """Medians over the rounds. Each round also runs the gpuloader of the checkout `against`."""
    job, read_files = Job(folder, True, gpu, threads, BATCH), _native_reader()
    own, other, reading = [], [], []
    for _ in range(rounds):
        reading.append(_only_reading(job, read_files, batches))
        own.append(_run(job, batches, _PASSES, _HERE))
        other += [_run(job, batches, _PASSES, against)] if against else []

    def median(runs: list[dict[str, float]], key: str) -> float:
        return statistics.median(run[key] for run in runs)

    ratio = statistics.median(run["host"] / least for run, least in zip(own, reading, strict=True))
    report = (
        f"{median(own, 'host'):.1f} µs of CPU an image, {ratio:.2f}x the {statistics.median(reading):.1f} µs of only "
        f"reading; at most {median(own, 'gil'):.2f} µs of it holding the GIL "
        f"(batch {BATCH}, {'on a GPU' if gpu else 'no GPU: with a CuPy that does nothing'})"
    )
    if share := median(own, "pillow_share"):
        report += f"\n{share:.1%} of the images are not baseline JPEG; Pillow's time counts as holding the GIL"
    if against:
        ratios = sorted(ours["gil"] / theirs["gil"] for ours, theirs in zip(own, other, strict=True))
        report += (
            f"\n{against}: {median(other, 'host'):.1f} µs and {median(other, 'gil'):.2f} µs; we hold the GIL "
            f"{statistics.median(ratios):.2f}x as long ({ratios[0]:.2f}x to {ratios[-1]:.2f}x over {rounds} rounds)"
        )
    return report


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.host_work", description=__doc__)
    parser.add_argument("folder", type=os.path.abspath, help="JPEG files in class folders")
    parser.add_argument("--against", type=Path, help="another checkout, which is measured alike and in turns")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--batches", type=int, default=_BATCHES, help="in each pass")
    options = parser.parse_args()
    if options.against and not (options.against / "gpuloader").is_dir():
        parser.error(f"{options.against} is no checkout of gpuloader")
    if min(options.threads, options.rounds, options.batches) < 1:
        parser.error("--threads, --rounds and --batches must be at least 1")
    if not os.path.isdir(options.folder):
        parser.error(f"{options.folder} is no folder")
    logging.disable(logging.WARNING)  # "using the CPU" would be untrue here
    gpu = choose_device("auto") is not None
    print(host_work(options.folder, options.threads, options.rounds, gpu, options.against, options.batches))


if __name__ == "__main__":
    main()
