"""The process that `benchmarks.host_work` starts for each run. It prints the figures of each pass as JSON."""

import itertools
import json
import sys
import time
from unittest import mock

from benchmarks import null_cupy
from benchmarks.job import SIZE, Job


def run(job: Job, batches: int, passes: int) -> list[dict[str, float]]:
    # Imported late, since main() chooses which gpuloader and which CuPy these are.
    import cupy

    import gpuloader as gl
    from benchmarks.gil_clock import GilClock

    clock, figures = GilClock(cupy), []
    # One long epoch, since a short one's start and end would count too much.
    samples = itertools.cycle(zip(*job.files(), strict=True))
    paths, labels = zip(*itertools.islice(samples, batches * job.batch), strict=True)
    ops = gl.decode(), gl.random_resized_crop(SIZE), gl.random_flip(), gl.normalize()
    pipeline = gl.image_files(paths, labels).shuffle().map(*ops).batch(job.batch, drop_remainder=True, layout="NCHW")
    with gl.Loader(pipeline, "cuda", threads=job.threads) as loader:
        for _ in range(1 + passes):
            # Whole passes, so that no batch is under way when the clocks are read.
            began, without = time.process_time(), clock.seconds_without()
            for _batch in loader:
                pass
            host, without = time.process_time() - began, clock.seconds_without() - without
            scale = 1e6 / (batches * job.batch)
            figures.append({"host": host * scale, "gil": (host - without) * scale})
        stats = loader.stats()
    share = stats["host_decoded"] / stats["images"]
    return [each | {"pillow_share": share} for each in figures[1:]]  # the first pass loads code and grows buffers


def main() -> None:
    options = json.loads(sys.argv[1])
    job = Job(**options["job"])
    sys.path.insert(0, options["checkout"])
    if not job.gpu:
        null_cupy.install()
        from gpuloader import Loader

        mock.patch(f"{Loader.__module__}.require_right_pixels").start()  # wherever this release has it
    print(json.dumps(run(job, options["batches"], options["passes"])))


if __name__ == "__main__":
    main()
