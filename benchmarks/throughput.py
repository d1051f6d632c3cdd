"""The training recipe on the GPU, and a sweep of the launch shapes: `python -m benchmarks.throughput FOLDER`."""

import argparse
import dataclasses
import time

import gpuloader as gl
from benchmarks.job import Job
from benchmarks.peers.ours import pipeline
from gpuloader.backends.cuda import tuning


def rate(job: Job, shapes: tuning.Tuning, seconds: float) -> tuple[float, dict[str, float]]:
    """Images a second, and the milliseconds that a batch spends in each stage."""
    shipped, tuning.TUNING = tuning.TUNING, shapes
    loader = gl.Loader(pipeline(job).prefetch(6), "cuda")
    tuning.TUNING = shipped
    with loader:
        batches = iter(loader)
        for _ in range(12):  # buffers grow to their size
            next(batches)
        before, began = loader.stats(), time.perf_counter()
        for _ in batches:
            if (elapsed := time.perf_counter() - began) > seconds:
                break
        after = loader.stats()
    count = after["batches"] - before["batches"]
    stages = {name: (spent - before["seconds"][name]) * 1e3 / count for name, spent in after["seconds"].items()}
    return count * job.batch / elapsed, stages


def sweep(job: Job, seconds: float) -> str:
    """One shape at a time. A change must win by more than noise, and twice."""
    best = tuning.TUNING
    for name, values in tuning.CANDIDATES.items():
        for value in values:
            if value != getattr(best, name):
                candidate = dataclasses.replace(best, **{name: value})
                gains = [rate(job, candidate, seconds)[0] / rate(job, best, seconds)[0] for _ in range(2)]
                print(f"{name}={value}: {gains[0]:.2f}x and {gains[1]:.2f}x of {getattr(best, name)}")
                best = candidate if min(gains) > 1.02 else best
    changes = dataclasses.asdict(best).items() - dataclasses.asdict(tuning.TUNING).items()
    verdict = ", ".join(f"{name}={value}" for name, value in sorted(changes)) or "the shipped shapes"
    return f"{rate(job, best, seconds)[0]:,.0f} images/s with {verdict}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--sweep", action="store_true")
    parser.add_argument("--seconds", type=float, default=3.0)
    parser.add_argument("--batch", type=int, default=256)
    options = parser.parse_args()
    job = Job(options.folder, train=True, gpu=True, threads=gl.AUTOTUNE, batch=options.batch)
    if options.sweep:
        print(sweep(job, options.seconds / 6))
    else:
        images, stages = rate(job, tuning.TUNING, options.seconds)
        print(f"{images:,.0f} images/s; ms a batch:", ", ".join(f"{name} {ms:.1f}" for name, ms in stages.items()))


if __name__ == "__main__":
    main()
