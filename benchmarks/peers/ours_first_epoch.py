"""gpuloader on files that it has never seen, so that it searches each for its entry points and records them.

It reads a ring of copies, always in one order. Once a copy is delivered, it gets a new comment and so a new checksum.
"""

import os
import random
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import gpuloader as gl
from benchmarks.job import Job
from benchmarks.peers import ours

_RING_BATCHES = 12  # more than are ever in flight
_STAMP_BYTES = 8
_HEAD = b"\xff\xd8\xff\xfe" + (2 + _STAMP_BYTES).to_bytes(2)  # the start of the image, and of a comment

setups = ours.setups


def _ring(job: Job) -> list[str]:
    """Each file of a small folder comes equally often, and a large folder gives evenly spaced ones."""
    paths, least = job.distinct_files()[0], _RING_BATCHES * job.batch
    sources = paths[:: max(len(paths) // least, 1)] * -(-least // len(paths))
    copies = [Path(job.scratch, f"copy{number}.jpg") for number in range(len(sources))]
    for source, copy in zip(sources, copies, strict=True):
        if not copy.exists():
            data = Path(source).read_bytes()
            # A misnamed file of another format has no entry points, so its bytes may stay as they are.
            copy.write_bytes(_HEAD + bytes(_STAMP_BYTES) + data[2:] if data[:2] == _HEAD[:2] else data)
    return list(map(str, copies))


def _is_jpeg(path: str) -> bool:
    with open(path, "rb") as file:
        return file.read(len(_HEAD)) == _HEAD


def stamp(path: str) -> None:
    descriptor = os.open(path, os.O_WRONLY)
    os.pwrite(descriptor, random.randbytes(_STAMP_BYTES), len(_HEAD))
    os.close(descriptor)


def batches(job: Job) -> Iterator[Any]:
    paths = _ring(job)
    jpegs = list(map(_is_jpeg, paths))

    def renew(rows: Iterable[int]) -> None:
        for row in rows:
            if jpegs[row]:
                stamp(paths[row])

    renew(range(len(paths)))  # another process may have kept the last run's entry points alive
    source = gl.image_files(paths, range(len(paths)))
    ordered = source.shuffle(reshuffle_each_iteration=False) if job.train else source
    with ours.loader(ours.recipe(ordered.repeat().map(gl.decode()), job), job) as loader:
        for batch in loader:
            assert loader.stats()["prefetch"] < _RING_BATCHES - 1, "a copy may be read again before it is renewed"
            renew(batch["label"].tolist())
            yield batch["image"]
