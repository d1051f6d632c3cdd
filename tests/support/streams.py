"""Shards of tiny images, each of which shows its own number, as do its label and its caption."""

import functools
import io
import json

import numpy as np
from PIL import Image

import gpuloader as gl
from support.running import load
from support.shards import tar_bytes


@functools.cache
def image(number):
    Image.new("RGB", (8, 8), (number % 256, number // 256, 7)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def members(number):
    meta = json.dumps({"score": number / 4, "width": number}).encode()
    values = {"png": image(number), "cls": b"%d" % number, "txt": f"caption {number} é".encode(), "json": meta}
    return {f"{number:06}.{extension}": value for extension, value in values.items()}


def shard(numbers):
    return tar_bytes({name: value for number in numbers for name, value in members(number).items()})


def write(folder, counts, first=0):
    folder.mkdir(parents=True, exist_ok=True)
    for index, count in enumerate(counts):
        (folder / f"{index:03}.tar").write_bytes(shard(range(first, first + count)))
        first += count
    return folder


def stream(shards, counts, **options):
    return gl.webdataset(shards, streaming=True, counts=counts, **options)


def decoded(pipeline):
    return pipeline.map(gl.decode(), gl.center_crop(4))


def numbers(batch):
    """Of a batch's samples, once their pixels and captions are seen to agree with their labels."""
    labels, pixels = batch["label"].tolist(), np.asarray(batch["image"])[:, 0, 0].astype(int)
    assert (pixels[:, 0] + 256 * pixels[:, 1]).tolist() == labels
    assert "txt" not in batch or list(batch["txt"]) == [f"caption {label} é" for label in labels]
    return [label for place, label in enumerate(labels) if "valid" not in batch or batch["valid"][place]]


def steps(pipeline, device="cpu", **options):
    return list(map(numbers, load(pipeline, device, host_decoded=None, **options)))


def flat(lists):
    return [number for each in lists for number in each]
