"""The same images from a folder, tar shards and TFRecords, in alternating runs with a warm page cache."""

import functools
import io
import itertools
import os
import statistics
import struct
import tarfile
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import numpy as np

import gpuloader as gl
from benchmarks.job import SIZE, Job
from gpuloader.core.byte_buffer import ByteBuffer
from gpuloader.core.workers import Inline
from gpuloader.sources.reader import Reader
from gpuloader.sources.shards.tfrecord import masked_crc

_IMAGES, _SHARDS = 2000, 8

Sample = tuple[bytes, int]


def write_tar(path: Path, samples: list[Sample]) -> None:
    with tarfile.open(path, "w") as archive:
        for number, (image, label) in enumerate(samples):
            for extension, data in ("jpg", image), ("cls", b"%d" % label):
                info = tarfile.TarInfo(f"{number}.{extension}")
                info.size = len(data)
                archive.addfile(info, io.BytesIO(data))


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _message(number: int, data: bytes) -> bytes:
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def _write_tfrecord(path: Path, samples: list[Sample]) -> None:
    """Without TensorFlow, whose threads would disturb the timing."""
    with path.open("wb") as file:
        for image, label in samples:
            features = (b"image/encoded", 1, image), (b"image/class/label", 3, _varint(label))
            entries = (
                _message(1, name) + _message(2, _message(kind, _message(1, data))) for name, kind, data in features
            )
            example = _message(1, b"".join(_message(1, entry) for entry in entries))
            for part in struct.pack("<Q", len(example)), example:
                file.write(part + struct.pack("<I", masked_crc(part)))


def _sources(job: Job, folder: Path) -> dict[str, gl.Pipeline]:
    """All three are new copies, so that they lie on one disk and take as much of the processor's caches."""
    samples = [
        (Path(path).read_bytes(), label) for path, label in itertools.islice(zip(*job.files(), strict=True), _IMAGES)
    ]
    for number, (image, label) in enumerate(samples):
        (folder / "images" / str(label)).mkdir(parents=True, exist_ok=True)
        (folder / "images" / str(label) / f"{number}.jpg").write_bytes(image)
    for shard in range(_SHARDS):
        write_tar(folder / f"{shard}.tar", samples[shard::_SHARDS])
        _write_tfrecord(folder / f"{shard}.tfrecord", samples[shard::_SHARDS])
    os.sync()
    return {"folder": gl.image_folder(folder / "images"), "tar": gl.webdataset(folder), "TFRecord": gl.tfrecord(folder)}


def _rate(batch: Callable[[], object], size: int, seconds: float) -> float:
    for _ in range(8):  # buffers grow to their size
        batch()
    began, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - began) < seconds:
        batch()
        count += size
    return count / elapsed


def _training(source: gl.Pipeline, job: Job, seconds: float) -> float:
    ops = gl.decode(), gl.random_resized_crop(SIZE), gl.random_flip(), gl.normalize()
    pipeline = source.shuffle().repeat().map(*ops).batch(job.batch, layout="NCHW")
    with gl.Loader(pipeline, "cuda" if job.gpu else "cpu", threads=job.threads) as loader:
        return _rate(functools.partial(next, iter(loader)), job.batch, seconds)


def _reading(source: gl.Pipeline, job: Job, seconds: float) -> float:
    table, reader, buffer, rng = source._definition.source, Reader(), ByteBuffer(), np.random.default_rng(0)

    def batch() -> None:
        reader.read(table.columns(rng.integers(0, table.length, job.batch))["image"], buffer, Inline(), True)

    return _rate(batch, job.batch, seconds / 4)


def containers(job: Job, seconds: float, rounds: int) -> str:
    lines = ["| Work | Source | Images/s | Ratio to the folder (range) |", "|---|---|---|---|"]
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, GPULOADER_CACHE=f"{folder}/cache"):
        sources = _sources(job, Path(folder))
        for work, measure in ("training recipe", _training), ("only reading, one thread", _reading):
            rates: dict[str, list[float]] = {name: [] for name in sources}
            for turn in range(rounds):
                for name in list(sources)[:: -1 if turn % 2 else 1]:
                    rates[name].append(measure(sources[name], job, seconds))
            for name, own in rates.items():
                ratios = np.divide(own, rates["folder"])
                spread = f"{np.median(ratios):.2f} ({ratios.min():.2f} to {ratios.max():.2f})"
                lines.append(f"| {work} | {name} | {statistics.median(own):,.0f} | {spread} |")
    return "\n".join(lines)
