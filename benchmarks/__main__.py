"""Compares gpuloader with each installed peer on a folder of JPEGs in class folders."""

import argparse
import dataclasses
import os
import re
import sys
import tempfile
from pathlib import Path

from benchmarks import footprint, streams
from benchmarks.annotations import annotations
from benchmarks.chart import draw_chart
from benchmarks.compare import Result, compare, compare_one_line, table
from benchmarks.containers import containers
from benchmarks.dense import make_dense
from benchmarks.entries import entries
from benchmarks.formats import make_format
from benchmarks.host_work import host_work
from benchmarks.job import DENSE_SIZES, Job
from benchmarks.label_functions import label_functions
from benchmarks.lists import lists
from benchmarks.photos import make_photos
from gpuloader.backends.devices import choose_device

_TITLES = {
    "train": "ImageNet training recipe",
    "eval": "Evaluation recipe",
    "photos": "Training recipe on 12-megapixel photos",
    "progressive": "Training recipe on progressive JPEG",
    "png": "Training recipe on PNG",
    "deit": "DeiT recipe",
    "dino": "DINO recipe, 10 views of each image",
    "resnet": "Training recipe feeding a ResNet-50",
    "ssd": "SSD recipe",
    "ssd-crop": "SSD recipe without the zoom out",
    "segmentation": "Semantic segmentation recipe",
}
_PARTS = (*_TITLES, "one-line", "containers", "streams", "lists", "filter", "annotations", "host", "startup", "memory")


def _machine(gpu: bool, threads: int) -> str:
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    host = f"{threads} threads of {name[1] if name else os.uname().machine}"
    if not gpu:
        return f"CPU only, {host}"
    import cupy

    return f"{cupy.cuda.runtime.getDeviceProperties(0)['name'].decode()}, {host}"


def _checkout(path: str) -> Path:
    if not Path(path, "gpuloader/__init__.py").is_file():
        raise argparse.ArgumentTypeError(f"{path} has no gpuloader/__init__.py")
    return Path(path).resolve()


def _job(part: str, plain: Job, coco: Path, folder: Path) -> Job:
    """If the part has files of its own, they are written into `folder`."""
    if part in ("deit", "dino"):
        return dataclasses.replace(plain, recipe=part, batch=plain.batch // (4 if part == "dino" else 1))
    if part in DENSE_SIZES:
        make_dense(coco, folder)
        return dataclasses.replace(plain, folder=str(folder), recipe=part, batch=plain.batch // 2)
    if part == "photos":
        make_photos(plain.files()[0], folder)
        return dataclasses.replace(plain, folder=str(folder), batch=max(plain.batch // 8, 1))
    if part in ("progressive", "png"):
        make_format(plain.distinct_files()[0], folder, part)
        return dataclasses.replace(plain, folder=str(folder), png=part == "png")
    return dataclasses.replace(plain, train=part != "eval")


def _compare(part: str, plain: Job, options: argparse.Namespace) -> list[Result]:
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as scratch:
        job = dataclasses.replace(_job(part, plain, options.coco, Path(folder)), scratch=scratch)
        loaders = entries(part, job, options.peer_python, options.against)
        return compare(loaders, options.seconds, options.rounds, training=part == "resnet")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("folder", type=os.path.abspath)
    parser.add_argument("--parts", nargs="+", choices=_PARTS, default=_PARTS)
    parser.add_argument(
        "--coco", type=Path, help="holds annotations/ and train2017/; default: dense/coco beside folder"
    )
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--batch", type=int, help="default: 64, or 256 on a GPU; some parts take a share of it")
    parser.add_argument("--seconds", type=float, default=4.0, help="of each run")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--against", type=_checkout, metavar="CHECKOUT", help="its gpuloader is one more peer")
    parser.add_argument(
        "--peer-python", type=os.path.abspath, default=sys.executable, help="the interpreter that has FFCV and SPDL"
    )
    parser.add_argument("--chart", type=Path, default=Path("build/benchmark.png"))
    options = parser.parse_args()
    gpu = choose_device(options.device) is not None
    device, machine, comparisons = "cuda" if gpu else "cpu", _machine(gpu, options.threads), {}

    print(machine)
    options.coco = options.coco or Path(options.folder).parent / "dense/coco"
    instances = options.coco / "annotations/instances_train2017.json"
    if not instances.exists() and (lacking := {*DENSE_SIZES, "annotations"}.intersection(options.parts)):
        print(f"\n{', '.join(sorted(lacking))}: not measured, since there is no {instances}; pass --coco")
        options.parts = set(options.parts) - lacking
    job = Job(options.folder, True, gpu, options.threads, options.batch or (256 if gpu else 64))
    for part in (part for part in _TITLES if part in options.parts):
        if part == "resnet" and not gpu:
            print(f"\n{_TITLES[part]}: not measured, since it needs a GPU")
            continue
        results = comparisons[_TITLES[part]] = _compare(part, job, options)
        print(f"\n{_TITLES[part]}\n\n{table(results, decimals=2 if options.against else 1)}", flush=True)
    if "one-line" in options.parts:
        results = compare_one_line(job, options.seconds, options.rounds)
        print(f"\nOne changed line in a PyTorch script\n\n{table(results, decimals=2)}", flush=True)
    if "containers" in options.parts:
        print(f"\nShards against the folder\n\n{containers(job, options.seconds, options.rounds)}", flush=True)
    if "streams" in options.parts:
        results = streams.compare_streams(job, 4 * options.seconds, options.rounds)
        print(f"\nShards from a server with 100 ms of latency\n\n{table(results, decimals=2)}", flush=True)
        print(f"\nFirst batch of a billion samples. {streams.first_batch(job)}")
        print(f"\nOrdering a step with shuffle(1_000_000) on 1,024 ranks: {streams.ordering()}")
        print(f"\nShards in a global batch\n\n{streams.mixing()}", flush=True)
    if "lists" in options.parts:
        print(f"\nOpening a list\n\n{lists(options.rounds)}", flush=True)
    if "filter" in options.parts:
        print(f"\nA function on labels: {label_functions(options.rounds)}", flush=True)
    if "annotations" in options.parts:
        print(f"\nOpening COCO's annotations\n\n{annotations(min(options.rounds, 3), instances)}", flush=True)
    if "host" in options.parts:
        print(f"\nHost work of the CUDA back end: {host_work(options.folder, options.threads, gpu=gpu)}", flush=True)
    if "startup" in options.parts:
        times = footprint.first_batch(options.folder, device, min(options.rounds, 3), options.against)
        print(f"\nFirst batch in a new process, on {device}\n\n{times}", flush=True)
    if "memory" in options.parts:
        print(f"\nHost memory: {footprint.memory_over_epochs(options.folder, device)}")
        print(f"Host memory: {footprint.memory_with_full_index(options.folder, device)}")
        print(f"Host memory: {footprint.memory_of_progressive_photos(job, device, options.batch or 256)}")
        print(f"Host memory: {footprint.memory_of_listing()}")
    if comparisons:
        options.chart.parent.mkdir(parents=True, exist_ok=True)
        draw_chart(comparisons, machine, options.chart)
        print(f"\nChart: {options.chart}")


main()
