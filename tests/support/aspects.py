"""Images of many aspects, and what `batch_by_aspect` should make of them."""

import json

import numpy as np

from support import jpegs
from support.reference import resized
from support.shards import tar_bytes

SHAPES = [(24, 24), (16, 32), (32, 16), (20, 28)]


def drawn_sizes(count, seed=0):
    return np.random.default_rng(seed).integers(12, 49, (count, 2)).tolist()


def nearest(size, shapes=SHAPES):
    return min(shapes, key=lambda shape: abs(np.log(shape[0] * size[1] / (shape[1] * size[0]))))


def covering(image, shape, interpolation="bilinear"):
    ratio = min(image.height / shape[0], image.width / shape[1])
    return resized(image, (round(image.height / ratio), round(image.width / ratio)), interpolation)


def covered(image, shape, interpolation="bilinear"):
    """Resized, and cropped in the middle."""
    image = covering(image, shape, interpolation)
    top, left = round((image.height - shape[0]) / 2), round((image.width - shape[1]) / 2)
    return np.asarray(image)[top : top + shape[0], left : left + shape[1]]


def write_shards(folder, sizes, per_shard, bad=()):
    """Each sample's label is its number, which its caption repeats."""

    def members(number):
        height, width = sizes[number]
        image = b"junk" if number in bad else jpegs.encode(jpegs.noise(height, width, number))
        meta = json.dumps({"height": height, "width": width}).encode()
        values = {"jpg": image, "cls": b"%d" % number, "txt": b"caption %d" % number, "json": meta}
        return {f"{number:06}.{extension}": value for extension, value in values.items()}

    for first in range(0, len(sizes), per_shard):
        files = {name: data for number in range(first, first + per_shard) for name, data in members(number).items()}
        (folder / f"{first // per_shard:03}.tar").write_bytes(tar_bytes(files))
    return folder
