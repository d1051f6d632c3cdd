"""How long a COCO file of train2017's size takes to open, and what a process then holds, against pycocotools."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

# A program opens its file once, so each timing has its own process. The sample first loads the reader's code.
_TIMED = """
import contextlib, logging, os, resource, sys, time, psutil
from gpuloader.pipeline.coco import coco
from pycocotools.coco import COCO
logging.disable(logging.WARNING)  # the listed files do not exist
reader, sample, path = sys.argv[1:]
read = COCO if reader == "theirs" else lambda path: coco(path, ".", masks=reader == "masks")
with contextlib.redirect_stdout(None):
    read(sample)
    before, began = psutil.Process().memory_info().rss, time.perf_counter()
    result = read(path)
seconds, held = time.perf_counter() - began, psutil.Process().memory_info().rss - before
maps = [each for each in psutil.Process().memory_maps() if each.path.startswith(os.environ["GPULOADER_CACHE"])]
mapped = sum(each.size - each.rss for each in maps)
print(seconds, held, mapped, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before)
"""
# In this order, since the first run of each leaves its cache to the second.
_CASES = {
    "`pycocotools.COCO`": "theirs",
    "`coco`, the first time": "boxes",
    "`coco`, again": "boxes",
    "`coco(masks=True)`, the first time": "masks",
    "`coco(masks=True)`, again": "masks",
}
_OBJECTS_PER_IMAGE = 860_001 / 118_287


def _write(path: Path, sample: dict[str, Any], images: int) -> None:
    """The sample's entries over and over. As in the real file, an image's objects lie far apart."""
    pictures, objects = sample["images"], sample["annotations"]
    places, copies = {image["id"]: place for place, image in enumerate(pictures)}, max(images // len(pictures), 1)
    listed = [
        pictures[number % len(pictures)] | {"id": number, "file_name": f"{number:012}.jpg"}
        for number in range(copies * len(pictures))
    ]
    with path.open("w") as file:
        file.write(json.dumps({"images": listed, "categories": sample["categories"]})[:-1] + ', "annotations": [')
        for number in range(round(len(listed) * _OBJECTS_PER_IMAGE)):
            entry = objects[number % len(objects)]
            ids = {"id": number, "image_id": places[entry["image_id"]] + number * 7919 % copies * len(pictures)}
            file.write("," * (number > 0) + json.dumps(entry | ids, separators=(",", ":")))
        file.write("]}")


def _round(sample: Path, path: Path) -> list[list[float]]:
    with tempfile.TemporaryDirectory() as cache:
        options: Any = {"cwd": Path(__file__).parents[1], "env": os.environ | {"GPULOADER_CACHE": cache}}
        commands = ([sys.executable, "-c", _TIMED, reader, str(sample), str(path)] for reader in _CASES.values())
        return [list(map(float, subprocess.check_output(command, **options).split())) for command in commands]


def annotations(rounds: int, sample: Path, images: int = 118_287) -> str:
    """`sample` is a small file of COCO's instances."""
    with tempfile.TemporaryDirectory() as folder:
        _write(path := Path(folder, "instances.json"), json.loads(sample.read_bytes()), images)
        size, by_round = path.stat().st_size, [_round(sample.resolve(), path) for _ in range(rounds)]
    results = [list(map(statistics.median, zip(*runs, strict=True))) for runs in zip(*by_round, strict=True)]
    their_seconds, their_bytes = results[0][:2]
    lines = [
        f"| Opening {size / 1e6:,.0f} MB of JSON | Time | Memory held | Mapped, not yet read | Peak |",
        "|---|--:|--:|--:|--:|",
    ]
    for name, (seconds, held, mapped, peak) in zip(_CASES, results, strict=True):
        time = f"{seconds:.2f} s ({seconds / their_seconds:.2f}x)"
        memory = f"{held / 1e6:,.0f} MB ({held / max(their_bytes, 1):.2f}x)"
        lines.append(f"| {name} | {time} | {memory} | {mapped / 1e6:,.0f} MB | {peak / 1e6:,.0f} MB |")
    return "\n".join(lines)
