"""Running a pipeline to its end, on either back end."""

import threading

import numpy as np

import gpuloader as gl
from gpuloader.core import tree


def on_host(batch):
    return tree.map_leaves(lambda array: array.get() if hasattr(array, "get") else array, batch)


def load(pipeline, device, host_decoded=0, **options):
    """All elements as NumPy arrays. Checks how many images took Pillow instead of our decoder."""
    with gl.Loader(pipeline, device, **options) as loader:
        batches = [on_host(batch) for batch in loader]
        assert host_decoded is None or loader.stats()["host_decoded"] == host_decoded
    return batches


def plain(elements):
    """As nested lists."""
    return [tree.map_leaves(lambda value: np.asarray(value).tolist(), on_host(element)) for element in elements]


def values(pipeline, device="cpu", **options):
    return plain(gl.Loader(pipeline, device, **options))


def samples(pipeline, device, **options):
    """The traced samples of a pipeline of NHWC batches."""
    batches = load(pipeline, device, trace=True, **options)
    return [dict(zip(batch, values, strict=True)) for batch in batches for values in zip(*batch.values(), strict=True)]


def outcome(path, ops, device, **options):
    """One file's pixels, or its SampleError."""
    try:
        return load(gl.image_files([path]).map(*ops), device, host_decoded=None, **options)[0]["image"]
    except gl.SampleError as error:
        return error


def loader_threads():
    return [thread.name for thread in threading.enumerate() if thread.name.startswith("gpuloader")]
